package layout

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/pannier-csi/pannier/plugin/config"
)

// DefaultStore is the store of volumes that name none.
const DefaultStore = "default"

const inVolume = config.InParameters | config.InContext

// The keys that every folder back end takes.
var (
	KeyStore = &config.Key{
		Name: "store", Places: inVolume, Default: DefaultStore, Parse: config.StoreName,
		Help: "The named store that holds the volume.",
	}
	KeyUID = &config.Key{
		Name: "uid", Places: config.Anywhere, Parse: config.Owner,
		Help: "The user number that owns the volume's folder.",
	}
	KeyGID = &config.Key{
		Name: "gid", Places: config.Anywhere, Parse: config.Owner,
		Help: "The group number of the volume's folder.",
	}
	KeyMode = &config.Key{
		Name: "mode", Aliases: []string{"mountPermissions"}, Places: config.Anywhere, Parse: config.Mode,
		Help: "The folder's permissions, in octal. If absent or 0, a new folder gets 0777, or 0770 when `uid` or `gid` is set.",
	}
	KeyOnDelete = &config.Key{
		Name: "onDelete", Places: config.Anywhere, Default: string(ToTrash), Parse: parsePolicy,
		Help: "What a delete does. `trash` (or `delete`) keeps the data for `keepFor`; `purge` reclaims it at once; " +
			"`retain` and `archive` keep it in the trash until it is purged by hand.",
	}
	KeyKeepFor = &config.Key{
		Name: "keepFor", Places: config.Anywhere, Default: "24h", Parse: config.Duration(time.Second),
		Help: "How long a deleted volume can be restored.",
	}
	KeyEnforceSize = &config.Key{
		Name: "enforceSize", Places: config.Anywhere, Default: "false", Parse: config.Bool,
		Help: "Refuse to make a volume whose size no quota would enforce.",
	}
	KeySubDir = &config.Key{
		Name: "subDir", Places: inVolume, Filled: true, Parse: parseSubDir,
		Help: "Use this folder of the share as the volume. Create makes it if it is missing. Pannier never deletes it. " +
			"On Kubernetes it may hold `${pvc.metadata.name}`, `${pvc.metadata.namespace}` and `${pv.metadata.name}`.",
	}
	KeyMultiWriter = &config.Key{
		Name: "multiWriter", Places: config.InContext, Default: "false", Parse: config.Bool,
		Help: "Allow several writing nodes although the volume was not created as `multi-node-multi-writer`.",
	}
	KeyAnyNamespace = &config.Key{
		Name: "anyNamespace", Places: config.InContext, Default: "false", Parse: config.Bool,
		Help: "Allow mounting from another Nomad namespace than the one that mounted the volume first.",
	}
	KeyBrowsable = &config.Key{
		Name: "browsable", Places: config.InStore, Default: "false", Parse: config.Bool,
		Help: "Let the other users of the host or file server reach new volumes, as far as each volume's `mode` allows.",
	}
	KeyMountOptions = &config.Key{
		Name: "mountOptions", Aliases: []string{"mount_flags"}, Places: config.InStore | config.InContext | config.InSecrets, List: true,
		Help: "Mount flags, as a list or joined by commas. A volume's `mount_flags` come after these and win.",
	}

	OwnerKeys  = config.Keys{KeyUID, KeyGID, KeyMode}
	commonKeys = config.Keys{
		KeyStore, KeyUID, KeyGID, KeyMode, KeyOnDelete, KeyKeepFor, KeyEnforceSize, KeySubDir, KeyMultiWriter, KeyAnyNamespace,
		KeyBrowsable, KeyMountOptions,
		{Name: "sizeEnforced", Ignored: true}, // what Create puts in the context
		{Name: "node_attach_driver", Aliases: []string{"provisioner_driver", "provisioner_driver_instance_id"}, Ignored: true},
	}
)

// CommonKeys lists the keys that every folder back end takes.
func CommonKeys() config.Keys { return commonKeys }

// StoreFlags returns the mount flags that a store has in the config and secrets files.
func StoreFlags(store config.Store) []string {
	return []string{store.Values.Text(KeyMountOptions), store.Secrets.Reveal(KeyMountOptions)}
}

// Policy is what a delete does with the data.
type Policy string

// The policies.
const (
	ToTrash Policy = "trash"
	Purge   Policy = "purge"
	Retain  Policy = "retain"
	Archive Policy = "archive"
)

func parsePolicy(text string) (string, error) {
	known := []string{string(ToTrash), string(Purge), string(Retain), string(Archive)}
	if text = strings.ToLower(text); text == "delete" {
		return string(ToTrash), nil
	}
	if !slices.Contains(known, text) {
		return "", errors.New("is not known; use trash, purge, retain or archive")
	}
	return text, nil
}

// CleanPath checks a path inside a share, and returns it with a leading slash and no trailing one.
func CleanPath(text string) (string, error) {
	switch {
	case slices.Contains(strings.FieldsFunc(text, func(r rune) bool { return r == '/' || r == '\\' }), ".."):
		return "", errors.New("holds `..`; give the folder's own path")
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errors.New("holds a control character; remove it")
	}
	return path.Clean("/" + text), nil
}

func parseSubDir(text string) (string, error) {
	if strings.Contains(text, "${") {
		return "", errors.New("holds a ${...} variable, which Nomad does not fill in, and Kubernetes only with the provisioner's --extra-create-metadata; write the folder's name")
	}
	clean, err := CleanPath(text)
	return strings.TrimPrefix(clean, "/"), err
}
