package lustre

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// tuning is what lctl sets on one mount: its parameters, and its persistent client cache.
type tuning struct{ parameters, cache, rule string }

var (
	// parameterPattern admits only what belongs to one mount, so that a volume cannot tune the node or its neighbours.
	parameterPattern = regexp.MustCompile(`^(llite|osc|mdc|lov|lmv|ldlm\.namespaces)\.\*\.[a-z0-9_]+=[a-zA-Z0-9_.:+-]+$`)
	cachePattern     = regexp.MustCompile(`^(/[a-zA-Z0-9_.@+-]+)+$`)
	rulePattern      = regexp.MustCompile(`^[a-z]+[=<>]\{[^{}\x00-\x1f]+\}([&,][a-z]+[=<>]\{[^{}\x00-\x1f]+\})*$`)
)

func parseParameters(text string) (string, error) {
	settings := strings.Fields(text)
	for _, setting := range settings {
		if !parameterPattern.MatchString(setting) || strings.HasPrefix(setting, "llite.*.pcc=") {
			return "", errors.New("is not a list of one mount's settings; write each as osc.*.checksums=0, starting with llite, osc, mdc, lov, lmv or ldlm.namespaces")
		}
	}
	return strings.Join(settings, " "), nil
}

func parseCache(text string) (string, error) {
	if text = filepath.Clean(text); !cachePattern.MatchString(text) {
		return "", errors.New("is not an absolute path without spaces or punctuation; write one such as /var/cache/lustre")
	}
	return text, nil
}

func parseRule(text string) (string, error) {
	if !rulePattern.MatchString(text) {
		return "", errors.New("is not a caching rule; write one such as projid={500} or fname={*.h5}&uid={1000}")
	}
	return text, nil
}

func tuningOf(values config.Values) (tuning, error) {
	t := tuning{parameters: values.Text(keyTuning)}
	if values.Bool(keyHotNodes) {
		if t.cache, t.rule = values.Text(keyCache), values.Text(keyCacheRule); t.cache == "" {
			return t, errors.New(`key "hotNodes" needs pccCache; give a folder on each node's fast disk`)
		}
	}
	return t, nil
}

// apply tunes the mount on point. name is the same for every mount that may share a cache.
func (t tuning) apply(ctx context.Context, point, name string) error {
	instance, err := instanceOf(point)
	if err != nil {
		return err
	}
	for setting := range strings.FieldsSeq(t.parameters) {
		if err := setParameter(ctx, strings.Replace(setting, "*", instance, 1)); err != nil {
			return fmt.Errorf("key %q: %w", keyTuning.Name, err)
		}
	}
	if t.cache == "" {
		return nil
	}
	// Cached files are named by numbers that repeat between file systems, so each has a folder of its own.
	cache := filepath.Join(t.cache, "pannier-"+name)
	if err := os.Mkdir(host.Path(cache), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return volume.Unsupported.Errorf("key %q: %w; make the folder %s on this node's fast disk, and let the plugin write there", keyCache.Name, err, t.cache)
	}
	// A cache that took writes would hold the only copy of them on this node.
	if err := setParameter(ctx, fmt.Sprintf("llite.%s.pcc=add %s %s roid=1 ropcc=1", instance, cache, t.rule)); err != nil {
		return fmt.Errorf("key %q, which needs Lustre 2.16 or EXAScaler and a valid pccAutocache: %w", keyHotNodes.Name, err)
	}
	return nil
}

func setParameter(ctx context.Context, setting string) error {
	_, err := host.Tool{Name: "lctl", Args: []string{"set_param", setting}}.Run(ctx)
	if _, failed := errors.AsType[*host.ExitError](err); failed {
		return volume.Refused.Errorf("%w; correct the key, or check that debugfs is mounted", err)
	}
	return err
}

// instanceOf returns a pattern for the names of the devices of the mount on point, and of no other.
func instanceOf(point string) (string, error) {
	root, err := tree.Open(point)
	if err != nil {
		return "", err
	}
	defer root.Close()
	var name [128]byte
	if err := control(root, getDeviceName, &name); err != nil && control(root, getOldName, &name) != nil {
		return "", fmt.Errorf("cannot ask the Lustre client for its name: %w", err)
	}
	text, _, _ := bytes.Cut(name[:], []byte{0})
	fileSystem, instance, found := strings.Cut(string(text), "-clilov-")
	if !found {
		return "", fmt.Errorf("the Lustre client calls itself %q, which is not of the form <name>-clilov-<instance>", text)
	}
	return fileSystem + "-*" + instance, nil
}
