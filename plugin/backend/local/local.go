// Package local keeps volumes in a folder that the host has already: on its own disk, or on a cluster file system.
package local

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var (
	// KeyPath stands only in the config: in a volume file it would let whoever may create volumes mount any host folder.
	KeyPath = &config.Key{
		Name: "path", Places: config.InStore, Parse: parsePath,
		Help: "The store's folder, which must exist. Unless set, the store `default` is in `--data-dir`.",
	}
	keyShared = &config.Key{
		Name: "shared", Places: config.InStore, Default: "false", Parse: config.Bool,
		Help: "Every node has the same file system mounted at `path`, so volumes are not tied to a node.",
	}
)

// ownFolder marks the store in the data folder, which is the only one that the plugin may create.
const ownFolder = "own folder"

// Backend is the local back end.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name: "local",
		Keys: config.Keys{KeyPath, keyShared},
	},
	NodeLocal: true,
	Defaults:  InDataDir("store"),
	Locate:    locate,
}

func parsePath(text string) (string, error) {
	if !filepath.IsAbs(text) || filepath.Clean(text) == "/" {
		return "", errors.New("is not an absolute path below /; write one such as /srv/pannier")
	}
	return filepath.Clean(text), nil
}

// InDataDir returns the Defaults of a back end whose default store is that folder of the data folder.
func InDataDir(name string) func(string) config.Values {
	return func(dataDir string) config.Values { return config.Values{ownFolder: filepath.Join(dataDir, name)} }
}

var errNoPath = volume.Invalid.Errorf(`key "path" is missing; give the store's folder`)

// Folder locates a store that is a folder of this node's own.
func Folder(s layout.Settings) (share.Location, error) {
	at := share.Location{Path: s.Text(KeyPath), Lasting: lasting}
	if at.Path == "" {
		at.Path, at.Make = s.Values[ownFolder], true
	}
	if at.Address = at.Path; at.Path == "" {
		return at, errNoPath
	}
	return at, nil
}

func locate(s layout.Settings) (share.Location, error) {
	at, err := Folder(s)
	switch at.Shared, at.Quota = s.Bool(keyShared), (projects{}); {
	case err != nil || at.Make && at.Shared:
		return at, errNoPath
	case len(s.Configured)+len(s.Given) > 0:
		return at, volume.Invalid.Errorf("a mount flag (not shown, since flags may hold secrets) means nothing to a local volume; " +
			"keep mount_flags and mountOptions to ro, suid, dev, noexec, noatime, nodiratime, strictatime and their opposites")
	}
	at.LateWrites = at.Shared
	return at, nil
}

func lasting(dir tree.Dir) error {
	var info unix.Statfs_t
	if err := unix.Fstatfs(dir.FD(), &info); err != nil {
		return err
	}
	if info.Type == unix.OVERLAYFS_SUPER_MAGIC || nomad.Disposable(dir.Path()) {
		return volume.Refused.Errorf("%s is in a container's overlay or an allocation's folder, so its volumes would be lost with the plugin; "+
			"mount a host folder there, or name one with --data-dir or the store's path", dir.Path())
	}
	return nil
}
