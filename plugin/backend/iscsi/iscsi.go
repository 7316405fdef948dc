// Package iscsi mounts the LUNs of any target, and exports sparse files of a storage host through the kernel's target.
package iscsi

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/pannier-csi/pannier/plugin/backend/local"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const inVolume = config.InParameters | config.InContext

var (
	keyPortal = &config.Key{
		Name: "portal", Aliases: []string{"targetPortal"}, Places: config.Anywhere, Parse: parsePortals,
		Help: "The target's address, with the port if it is not 3260. In a store it is an IP address of the storage host, on which the controller exports.",
	}
	keyPortals = &config.Key{
		Name: "portals", Aliases: []string{"targetPortals"}, Places: config.Anywhere, List: true, Parse: parsePortals,
		Help: "More addresses of the same target, as a list or joined by commas. With more than one, nodes need multipath-tools.",
	}
	keyIQN = &config.Key{
		Name: "iqn", Places: inVolume, Parse: parseIQN,
		Help: "The name of an existing target. Pannier never deletes its LUNs.",
	}
	keyLUN = &config.Key{
		Name: "lun", Places: inVolume, Default: "0", Parse: parseLUN,
		Help: "The number of the LUN on that target.",
	}
	keyWWID = &config.Key{
		Name: "wwid", Places: config.InContext,
		Help: "The LUN's identity, as in `/sys/block/<device>/device/wwid`. If given, a LUN with another is refused.",
	}
	keyUsername       = chapKey("username", "username", "The CHAP name with which nodes log in.")
	keyPassword       = chapKey("password", "password", "Its secret.")
	keyMutualUsername = chapKey("mutualUsername", "username_in", "The CHAP name with which the target must answer.")
	keyMutualPassword = chapKey("mutualPassword", "password_in", "Its secret, which must differ from `password`.")
	chapKeys          = config.Keys{keyUsername, keyPassword, keyMutualUsername, keyMutualPassword}
)

const (
	authPrefix = "node.session.auth."
	// settingPrefix starts the secrets in which democratic-csi's volumes give iscsiadm's settings.
	settingPrefix = "node-db."
)

func chapKey(name, setting, help string) *config.Key {
	return &config.Key{
		Name: name, Aliases: []string{authPrefix + setting, settingPrefix + authPrefix + setting}, Places: config.InSecrets, Parse: parseSetting, Help: help,
	}
}

// Backend is the iSCSI back end.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name: "iscsi",
		Keys: append(config.Keys{
			keyPortal, keyPortals, keyIQN, keyLUN, keyWWID, local.KeyPath, disk.KeyFSType,
			{Name: "interface", Ignored: true}, // democratic-csi's controller sends it, and its node does not use it
		}, chapKeys...),
		Disks: true,
	},
	Defaults: local.InDataDir("iscsi"),
	Locate: func(s layout.Settings) (share.Location, error) {
		at, err := local.Folder(s)
		at.Exported = true
		return at, errors.Join(err, checkCHAP(s.Secrets))
	},
}

// Open returns the plugin.
func Open(opts share.Options) (volume.Plugin, error) {
	node := &initiator{config: opts.Config, log: opts.Log}
	files, err := disk.NewFiles(opts, node)
	if err != nil {
		return volume.Plugin{}, err
	}
	plugin := files.Plugin()
	plugin.NodeID = opts.NodeID + "@" + files.Holder()
	life, end := context.WithCancel(context.Background())
	start, stop := plugin.Start, plugin.Close
	if opts.NodeOnly { // the stores are folders of another host
		plugin.Inspector, start = nodeHealth{files}, files.Node.Start
	} else {
		c := newController(life, files)
		plugin.Controller, plugin.Attacher, plugin.Inspector = c, c, c
		both := start
		start = func() { both(); go c.watch() }
	}
	plugin.Start, plugin.Close = func() { start(); go node.keepPaths(life, files.Node) }, func() { end(); stop() }
	return plugin, nil
}

var iqnPattern = regexp.MustCompile(`^(?i:iqn|eui|naa)\.[\w.:-]{1,219}$`)

func parseIQN(text string) (string, error) {
	if !iqnPattern.MatchString(text) {
		return "", errors.New("is not a target's name; write one such as iqn.2003-01.com.example:db, of up to 223 letters, digits, dots, colons and dashes")
	}
	return text, nil
}

func parseLUN(text string) (string, error) {
	n, err := strconv.ParseUint(text, 10, 14)
	if err != nil {
		return "", errors.New("is not a LUN's number; write one from 0 to 16383")
	}
	return strconv.FormatUint(n, 10), nil
}

// parseSetting takes what a line of open-iscsi's files can carry whole.
func parseSetting(text string) (string, error) {
	if len(text) > 255 || strings.ContainsFunc(text, unicode.IsControl) || text != strings.TrimSpace(text) || text == "<empty>" {
		return "", errors.New("cannot be given to open-iscsi; use up to 255 bytes, with no line break and no space at either end")
	}
	return text, nil
}

func checkCHAP(secrets config.Secrets) error {
	has := func(key *config.Key) bool { return secrets.Reveal(key) != "" }
	switch {
	case has(keyUsername) != has(keyPassword), has(keyMutualUsername) != has(keyMutualPassword), has(keyMutualUsername) && !has(keyUsername):
		return volume.Invalid.Errorf("the CHAP secrets are incomplete; give username and password, and for mutual CHAP also mutualUsername and mutualPassword")
	case has(keyMutualPassword) && secrets.Reveal(keyMutualPassword) == secrets.Reveal(keyPassword):
		return volume.Invalid.Errorf("mutualPassword is the same as password, which CHAP forbids; choose another")
	}
	return nil
}
