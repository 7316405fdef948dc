// Package beegfs keeps volumes in a folder of a BeeGFS file system, and reads beegfs-csi-driver's settings.
package beegfs

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var (
	keyHost = &config.Key{
		Name: "sysMgmtdHost", Places: config.Anywhere, Address: true, Parse: parseHost,
		Help: "The management server's host name or IP address.",
	}
	keyBase = &config.Key{
		Name: "volDirBasePath", Places: config.Anywhere, Address: true, Parse: layout.CleanPath,
		Help: "The folder that holds the volumes, counted from the root of the BeeGFS file system. It is made if it is missing.",
	}
	keyUID = &config.Key{
		Name: "permissions/uid", Places: config.Anywhere, Parse: config.Owner,
		Help: "As `uid`, but the mode stays 0777 unless it is set.",
	}
	keyGID = &config.Key{
		Name: "permissions/gid", Places: config.Anywhere, Parse: config.Owner,
		Help: "As `gid`, but the mode stays 0777 unless it is set.",
	}
	keyMode = &config.Key{Name: "permissions/mode", Places: config.Anywhere, Parse: parseMode, Help: "As `mode`."}
)

// Backend is the BeeGFS back end.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name:        "beegfs",
		Keys:        config.Keys{keyHost, keyBase, keyChunkSize, keyTargets, keyPool, keyUID, keyGID, keyMode, keyConnAuth, keyEncoding},
		Tidy:        renamePermissions,
		OldID:       oldID,
		OldIDIsFirm: true,
	},
	Locate:  locate,
	Dialect: dialect,
	Lacks:   lacksModule,
}

func parseHost(text string) (string, error) {
	host, err := mount.Host(text)
	if err != nil {
		return "", errors.New("is not a host name or an IP address; give it alone, with any port as connMgmtdPort under beegfsClientConf")
	}
	return host, nil
}

// parseMode refuses 0, which beegfs-csi-driver takes at its word and which `mode` takes for "not set".
func parseMode(text string) (string, error) {
	mode, err := config.Mode(text)
	if err == nil && mode == "" {
		return "", errors.New(`would let nobody but root in; write "0700", and set no owner`)
	}
	return mode, err
}

func renamePermissions(values config.Values) error {
	if (values.Has(keyUID) || values.Has(keyGID)) && !values.Has(keyMode) && !values.Has(layout.KeyMode) {
		values[keyMode.Name] = "0777"
	}
	for _, pair := range [][2]*config.Key{{keyUID, layout.KeyUID}, {keyGID, layout.KeyGID}, {keyMode, layout.KeyMode}} {
		theirs, ours := pair[0], pair[1]
		if !values.Has(theirs) {
			continue
		}
		if values.Has(ours) && values.Text(ours) != values.Text(theirs) {
			return fmt.Errorf("keys %q and %q differ; keep one", theirs.Name, ours.Name)
		}
		values[ours.Name] = values.Text(theirs)
		delete(values, theirs.Name)
	}
	return nil
}

// oldID reads beegfs://host/folder. The folder above becomes the base, so that the volume's holds lie beside it.
func oldID(id string) map[string]string {
	parsed, err := url.Parse(id)
	if err != nil || parsed.Scheme != "beegfs" || parsed.Host == "" || parsed.User != nil || strings.ContainsAny(id, "?#") {
		return nil
	}
	folder, err := layout.CleanPath(parsed.Path)
	if err != nil || slices.ContainsFunc(strings.Split(folder, "/"), func(name string) bool { return name != strings.TrimSpace(name) }) {
		return nil // values lose the space around them, and would name another folder
	}
	base, name := path.Split(folder)
	return map[string]string{keyHost.Name: parsed.Host, keyBase.Name: base, layout.KeySubDir.Name: name}
}

// clientOptions are the mount options that are not settings of the conf file. Each set of them takes a client of its own.
var clientOptions = []string{"grpid", "sync", "dirsync", "context", "fscontext", "defcontext", "rootcontext"}

func locate(s layout.Settings) (share.Location, error) {
	for _, key := range []*config.Key{keyHost, keyBase} {
		if !s.Has(key) {
			return share.Location{}, volume.Invalid.Errorf("key %q is missing; give both sysMgmtdHost and volDirBasePath", key.Name)
		}
	}
	options := slices.Concat(s.Configured, s.Given).Settle(nil, nil).Without("cfgfile")
	if len(options.Without(clientOptions...)) > 0 {
		return share.Location{}, volume.Invalid.Errorf("a mount flag is not one that BeeGFS volumes take; keep to those of a bind mount, grpid, sync, dirsync "+
			"and SELinux contexts, and put the client's settings under %s in the plugin's config", fieldConf)
	}
	c, err := newClient(s, options)
	if err != nil {
		return share.Location{}, err
	}
	base := s.Text(keyBase)
	return share.Location{
		Address: "beegfs://" + c.host + base, Remote: c, Folder: strings.TrimPrefix(base, "/"), Shared: true,
		LooseRenames: true, FreshListings: true, Mknod: true,
		Condition: c.condition, Prepare: c.setPattern,
	}, nil
}
