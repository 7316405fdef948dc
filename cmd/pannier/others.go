package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// otherNames holds the name of the driver that each back end replaces. Volumes and kubelet's folders go by it, so it
// is the default once one of that driver's flags is given.
var otherNames = map[string]string{
	"nfs": "nfs.csi.k8s.io", "smb": "smb.csi.k8s.io", "beegfs": "beegfs.csi.netapp.com", "lustre": "exa.csi.ddn.com", "kubevirt": "csi.kubevirt.io",
}

// otherEndpoints holds the default socket of a driver that is deployed without naming one.
var otherEndpoints = map[string]string{"csi.kubevirt.io": "unix:/csi/csi.sock"}

// otherFlag is a flag of another driver.
type otherFlag struct {
	name string
	// of lists the back ends that take it. None means all.
	of []string
	// logging marks a flag of klog, which every driver has and which therefore says nothing about the driver.
	logging bool
	// toggle marks a flag that needs no value.
	toggle bool

	// It stands for our flag ours, or for the default of key in every store, with the value that convert gives.
	// Otherwise harmless says why it can be ignored.
	ours, key string
	convert   func(values []string) (string, error)
	harmless  string
}

const (
	toStderr   = "the log goes to standard error in one format"
	noMounts   = "shares are mounted in --data-dir"
	freshStats = "usage is reported whenever it is asked for"
	wholeCopy  = "a snapshot is a plain copy of the folder"
)

var (
	ofNFS, ofSMB, ofBoth = []string{"nfs"}, []string{"smb"}, []string{"nfs", "smb"}
	ofBeeGFS, ofKubeVirt = []string{"beegfs"}, []string{"kubevirt"}
)

// otherFlags is every flag that Pannier takes under another driver's name. The help leaves them out.
var otherFlags = []otherFlag{
	// csi-driver-nfs, csi-driver-smb and DDN's driver
	{name: "nodeid", ours: "node-id"},
	{name: "drivername", ours: "driver-name"},
	{name: "role", of: []string{"lustre"}, ours: "mode"},
	{name: "metrics-address", of: ofBoth, ours: "http-addr"},
	{name: "default-ondelete-policy", of: ofBoth, key: "onDelete"},
	{name: "mount-permissions", of: ofNFS, key: "mode", convert: octal},
	{name: "krb5-cache-directory", of: ofSMB, key: "krb5CacheDirectory"},
	{name: "krb5-prefix", of: ofSMB, convert: only("krb5cc_"), harmless: "it is the prefix that Pannier uses"},
	{name: "enable-windows-host-process", of: ofSMB, toggle: true, ours: "host-process", harmless: "this is not Windows"},
	{name: "working-mount-dir", of: ofBoth, harmless: noMounts},
	{name: "remove-archived-volume-path", of: ofBoth, toggle: true, harmless: "each archive has a name of its own"},
	{name: "vol-stats-cache-expire-in-minutes", of: ofBoth, harmless: freshStats},
	{name: "enable-get-volume-stats", of: ofSMB, toggle: true, harmless: freshStats},
	{name: "use-tar-command-in-snapshot", of: ofNFS, toggle: true, harmless: wholeCopy},
	{name: "enable-snapshot-compression", of: ofNFS, toggle: true, harmless: wholeCopy},
	{name: "remove-smb-mapping-during-unmount", of: ofSMB, toggle: true, harmless: "a mapping goes with its last user"},
	{name: "kubeconfig", of: ofSMB, harmless: "it serves inline volumes, which are refused"},

	// beegfs-csi-driver. Its data folder may be the socket's, which Nomad empties, through any mount, when a plugin stops.
	{name: "cs-data-dir", of: ofBeeGFS, harmless: noMounts},
	{name: "node-unstage-timeout", of: ofBeeGFS, harmless: "a volume in use is never deleted"},

	// democratic-csi
	{name: "csi-name", ours: "driver-name"},
	{name: "csi-mode", ours: "mode", convert: modeOfAll},
	{name: "server-socket", ours: "endpoint"},
	{name: "server-socket-permissions-mode", ours: "socket-mode"},
	{name: "csi-version", convert: versionOne, harmless: "all 1.x versions of CSI are served"},

	// KubeVirt's driver
	{name: "run-node-service", of: ofKubeVirt, toggle: true, ours: "mode", convert: modeWithout(volume.ModeController)},
	{name: "run-controller-service", of: ofKubeVirt, toggle: true, ours: "mode", convert: modeWithout(volume.ModeNode)},

	// klog
	{name: "v", logging: true, ours: "log-level", convert: levelOfVerbosity},
	{name: "vmodule", logging: true, harmless: toStderr},
	{name: "stderrthreshold", logging: true, harmless: toStderr},
	{name: "log_backtrace_at", logging: true, harmless: toStderr},
	{name: "log_dir", logging: true, harmless: toStderr},
	{name: "log_file", logging: true, harmless: toStderr},
	{name: "log_file_max_size", logging: true, harmless: toStderr},
	{name: "logtostderr", logging: true, toggle: true, harmless: toStderr},
	{name: "alsologtostderr", logging: true, toggle: true, harmless: toStderr},
	{name: "add_dir_header", logging: true, toggle: true, harmless: toStderr},
	{name: "one_output", logging: true, toggle: true, harmless: toStderr},
	{name: "skip_headers", logging: true, toggle: true, harmless: toStderr},
	{name: "skip_log_headers", logging: true, toggle: true, harmless: toStderr},
}

// otherVersionFlags print the version wherever they stand.
var otherVersionFlags = []string{"--version", "-version", "--ver", "-ver"}

// otherLevels are democratic-csi's further values of --log-level.
var otherLevels = map[string]string{"verbose": "debug", "silly": "trace"}

func last(values []string) string { return values[len(values)-1] }

// octal refuses a number that a chart may have turned into decimal, as Helm does with an unquoted 0777.
func octal(values []string) (string, error) {
	if !strings.HasPrefix(last(values), "0") {
		return "", errors.New("could be octal or decimal; write it in octal with a leading zero, such as 0777")
	}
	return last(values), nil
}

func only(value string) func([]string) (string, error) {
	return func(values []string) (string, error) {
		if last(values) != "" && last(values) != value {
			return "", errors.New("cannot be honoured; Pannier uses " + value + ", so set the host up for that")
		}
		return value, nil
	}
}

func versionOne(values []string) (string, error) {
	if !strings.HasPrefix(last(values), "1.") {
		return "", errors.New("is not served; use a 1.x version of CSI")
	}
	return last(values), nil
}

func modeOfAll(values []string) (string, error) {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	switch {
	case slices.Equal(values, []string{volume.ModeController, volume.ModeNode}):
		return volume.ModeMonolith, nil
	case len(values) > 1:
		return "", errors.New("is not known; give controller, node or both")
	}
	return values[0], nil
}

// modeWithout gives the mode that is left when a service is turned off.
func modeWithout(left string) func([]string) (string, error) {
	return func(values []string) (string, error) {
		switch on, err := strconv.ParseBool(last(values)); {
		case err != nil:
			return "", errors.New("is not a switch; write true or false")
		case on:
			return "", nil
		}
		return left, nil
	}
}

func levelOfVerbosity(values []string) (string, error) {
	switch n, err := strconv.Atoi(last(values)); {
	case err != nil:
		return "", errors.New("is not a number; write one such as 2, or use --log-level")
	case n >= 3:
		return "debug", nil
	}
	return "", nil
}
