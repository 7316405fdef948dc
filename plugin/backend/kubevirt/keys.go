package kubevirt

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
)

const (
	busSCSI   = "scsi"
	busVirtio = "virtio"
	inCreate  = config.InStore | config.InParameters
)

// The keys that hold for the whole plugin. They stand in the store "default", or come from flags.
var (
	KeyNamespace = &config.Key{
		Name: "infraClusterNamespace", Places: config.InStore, Parse: parseName,
		Help: "The namespace of the VMs and their disks. The default is that of the kubeconfig's context or of the pod.",
	}
	KeyLabels = &config.Key{
		Name: "infraClusterLabels", Places: config.InStore, List: true, Parse: parseLabels,
		Help: "The labels of this cluster's disks and snapshots, as `key=value,key=value`. A controller needs them, and touches nothing without them.",
	}
	KeyKubeconfig = &config.Key{
		Name: "infraClusterKubeconfig", Places: config.InStore,
		Help: "The controller's kubeconfig for the cluster that runs KubeVirt. The default is the pod's service account.",
	}
	KeyPrefix = &config.Key{
		Name: "volumePrefix", Places: config.InStore, Default: "pvc", Parse: parsePrefix,
		Help: "How the name of each DataVolume starts, before a dash. One that starts otherwise is never touched.",
	}
	KeyVMName = &config.Key{
		Name: "vmName", Places: config.InStore, Parse: parseVM,
		Help: "The VM that this node is, as `name` or `namespace/name`. The default is `$" + vmVariable + "`, then what `nodeName` leads to, then `--node-id` unless that is a UUID, then the host's name.",
	}
	KeyNodeName = &config.Key{
		Name: "nodeName", Places: config.InStore, Parse: parseName,
		Help: "On Kubernetes: the Node whose provider ID or annotations name this VM.",
	}
	KeyTenantKubeconfig = &config.Key{
		Name: "tenantClusterKubeconfig", Places: config.InStore,
		Help: "The kubeconfig with which `nodeName` is read. The default is the pod's service account.",
	}
	keyMaxVolumes = &config.Key{
		Name: "maxVolumes", Places: config.InStore, Default: "250", Parse: parseCount,
		Help: "How many hot-plugged disks one VM may have.",
	}
	keyOverhead = &config.Key{
		Name: "filesystemOverhead", Places: config.InStore, Default: "0.06", Parse: parseOverhead,
		Help: "CDI's setting of that name, which is allowed for when a disk in a `Filesystem` claim grows or is copied.",
	}
	pluginKeys = config.Keys{KeyNamespace, KeyLabels, KeyKubeconfig, KeyPrefix, KeyVMName, KeyNodeName, KeyTenantKubeconfig, keyMaxVolumes, keyOverhead}
)

var (
	keyClass = &config.Key{
		Name: "infraStorageClassName", Places: inCreate, Parse: parseName,
		Help: "The storage class of the disk. The default is the infrastructure cluster's, or for a copy its source's.",
	}
	keySnapshotClass = &config.Key{
		Name: "infraSnapshotClassName", Places: inCreate, Parse: parseName,
		Help: "The class of a snapshot, in the snapshot's parameters. The default is the infrastructure cluster's.",
	}
	keyBus = &config.Key{
		Name: "bus", Places: config.Anywhere, Default: busSCSI, Parse: parseBus,
		Help: "`scsi` or `virtio`: how the disk is plugged into a VM.",
	}
	keySerial = &config.Key{
		Name: "serial", Places: config.InContext, Parse: parseSerial,
		Help: "The disk's serial number. Only a disk that kubevirt-csi-driver plugged in is looked up by it.",
	}

	keyOnDelete, keyKeepFor = commonKey("onDelete"), commonKey("keepFor")
)

func commonKey(name string) *config.Key {
	keys := layout.CommonKeys()
	return keys[slices.IndexFunc(keys, func(k *config.Key) bool { return k.Name == name })]
}

const (
	dnsName   = `[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?`
	labelWord = `[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?`
	maxName   = 253
	// maxLabel is the limit of a label's value, and of a disk's name in a VM.
	maxLabel = 63
)

var (
	namePattern   = lazyPattern(`^` + dnsName + `$`)
	labelPattern  = lazyPattern(`^(?:` + dnsName + `/)?(` + labelWord + `)=(` + labelWord + `)?$`)
	serialPattern = lazyPattern(`^[A-Za-z0-9_.+-]+$`)
)

// lazyPattern spares the other back ends the memory of a compiled pattern.
func lazyPattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

func isName(text string) bool { return len(text) <= maxName && namePattern().MatchString(text) }

func parseName(text string) (string, error) {
	if !isName(text) {
		return "", errors.New("is not a Kubernetes name; use small letters, digits, dashes and dots")
	}
	return text, nil
}

func parsePrefix(text string) (string, error) {
	if !isName(text) || len(text) > 24 || strings.Contains(text, ".") {
		return "", errors.New("cannot start a disk's name; use up to 24 small letters, digits and dashes, and end with no dash")
	}
	return text, nil
}

func parseVM(text string) (string, error) {
	if parts := strings.Split(text, "/"); len(parts) > 2 || !isName(parts[0]) || !isName(parts[len(parts)-1]) {
		return "", errors.New("is not the name of a VM; write it as `kubectl get vm` shows it, alone or as namespace/name")
	}
	return text, nil
}

func parseBus(text string) (string, error) {
	if text = strings.ToLower(text); text != busSCSI && text != busVirtio {
		return "", errors.New("is not a bus that KubeVirt can hot-plug; use scsi or virtio")
	}
	return text, nil
}

func parseSerial(text string) (string, error) {
	if !serialPattern().MatchString(text) {
		return "", errors.New("is not a serial number; remove it, since the controller tells the node")
	}
	return text, nil
}

func parseCount(text string) (string, error) {
	n, err := strconv.ParseUint(text, 10, 15)
	if err != nil || n == 0 {
		return "", errors.New("is not a number from 1 to 32767; write one such as 100")
	}
	return strconv.FormatUint(n, 10), nil
}

func parseOverhead(text string) (string, error) {
	if part, err := strconv.ParseFloat(text, 64); err != nil || !(part >= 0 && part <= 0.9) {
		return "", errors.New("is not a number from 0 to 0.9; write one such as 0.06")
	}
	return text, nil
}

// parseLabels returns the labels in order, which is also their selector.
func parseLabels(text string) (string, error) {
	pairs := map[string]string{}
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		name, value, found := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if pair = name + "=" + strings.TrimSpace(value); !found && name == "" {
			continue
		}
		m := labelPattern().FindStringSubmatch(pair)
		if !found || m == nil || len(m[1]) > maxLabel || len(m[2]) > maxLabel {
			return "", fmt.Errorf("has %.80q, which is no Kubernetes label; write key=value,key=value", pair)
		}
		if old, twice := pairs[name]; twice && old != pair {
			return "", fmt.Errorf("has two values for %q; keep one", name)
		}
		pairs[name] = pair
	}
	return strings.Join(slices.Sorted(maps.Values(pairs)), ","), nil
}
