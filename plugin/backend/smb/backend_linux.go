package smb

import (
	"fmt"
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
)

// Backend is the SMB back end.
var Backend = share.Backend{Scheme: Scheme, Groups: true, Locate: locate}

func locate(s layout.Settings) (share.Location, error) {
	// A login of its own keeps the kernel from lending one volume's session to another's credentials. Deferred closes
	// crash some kernels when mounts go in parallel, and keep the server from renaming a folder.
	// A soft mount, which is the kernel's default, loses the writes that meet an outage.
	defaults := append(mount.Options{"nosharesock", "closetimeo=0", "hard"}, ownerOptions(s.Values)...)
	// Every file shows as root's, and only a file's owner may set its mode or times, as git and tar do.
	owned := slices.ContainsFunc(layout.OwnerKeys, s.Has) || slices.Concat(s.Configured, s.Given).Has("uid", "gid", "file_mode", "dir_mode", "dirmode", "mode",
		"cifsacl", "modefromsid", "idsfromsid", "posix", "unix", "linux")
	if !owned {
		defaults = append(defaults, "noperm")
	}
	settled, err := Settle(s, defaults...)
	if err != nil {
		return share.Location{}, err
	}
	r := remote{settled.Source, settled.Options, settled.login, s.Text(keyCacheDir)}
	return share.Location{Address: r.source, Remote: r, Shared: true, NoOwners: true, FreshListings: true, Forgetful: true, ByName: true, LateRemovals: true}, nil
}

// ownerOptions stand in for chown and chmod, which an SMB server would not keep.
func ownerOptions(values config.Values) mount.Options {
	mode := 0o777
	var options mount.Options
	for _, key := range []*config.Key{layout.KeyUID, layout.KeyGID} {
		if values.Has(key) {
			options, mode = append(options, key.Name+"="+values.Text(key), "force"+key.Name), 0o770
		}
	}
	if values.Has(layout.KeyMode) {
		mode = values.Number(layout.KeyMode)
	}
	return append(options, fmt.Sprintf("dir_mode=0%o", mode), fmt.Sprintf("file_mode=0%o", mode&0o777))
}
