// Package lustre keeps volumes in a Lustre or EXAScaler file system. It speaks to the kernel's client itself, and
// starts a program only to tune a mount.
package lustre

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// managementOption is managementIp as a mount option, in which form an ID can carry it. A + stands for a comma.
const managementOption = "management"

// Backend is the Lustre back end.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name:         "lustre",
		Keys:         keys,
		Tidy:         tidy,
		Resolve:      resolve,
		DefaultStore: defaultStore,
		Transport:    regexp.MustCompile(`^(network=[a-z0-9]{1,12}|mgssec=(null|plain|krb5[naip]|sk(n|a|i|pi))|` + managementOption + `=[a-z0-9@.:+_-]+)$`),
		OldID:        staticID,
		OldIDIsFirm:  true,
	},
	SnapshotKeys: snapshotKeys,
	Locate:       locate,
	Dialect:      dialect,
}

func locate(s layout.Settings) (share.Location, error) {
	if !s.Has(keySource) {
		return share.Location{}, volume.Invalid.Errorf(`key "exaFS" is missing; give the file system, such as mgs.example.com@tcp:/fs`)
	}
	at, err := location(s)
	if err != nil {
		return at, volume.Invalid.Errorf("%w", err)
	}
	return at, nil
}

func location(s layout.Settings) (share.Location, error) {
	from, sourceErr := parseSource(s.Text(keySource))
	options, optionsErr := settle(slices.Concat(s.Configured, s.Given))
	tuned, tuningErr := tuningOf(s.Values)
	quota, quotaErr := projectsOf(s.Values, from)
	_, layoutErr := layoutOf(s.Values)
	managed, managedErr := managementSource(s, from, options)
	if err := cmp.Or(sourceErr, optionsErr, tuningErr, quotaErr, layoutErr, managedErr); err != nil {
		return share.Location{}, err
	}
	options = options.Without(managementOption)
	return share.Location{
		Address: from.String(), Folder: managed.folder, Shared: true, LateWrites: true,
		// Without user_xattr a copy would not see the attributes that it has to keep.
		Remote: client{servers: managed.servers, name: managed.name, options: append(options.Without("user_xattr", "nouser_xattr"), "user_xattr")},
		ForTask: func(volumeID string) mount.Remote {
			c := client{servers: from.servers, name: from.name, options: options, tuning: tuned}
			if !options.Has("nouser_xattr") {
				c.options = append(options.Without("user_xattr"), "user_xattr")
			}
			if !s.Bool(keyBindMount) {
				c.onlyFor = volumeID
			}
			return c
		},
		Quota: quota, ProjectKey: quota.askedBy(), Enforces: quota.enforces, Adopt: quota.adopt,
		Prepare: applyLayout, Layouts: &tree.Layouts{Attribute: layoutAttribute, Private: private},
		MakeSubDir: s.Bool(keyCreateStaticDir),
	}, nil
}

// otherTarget matches the options that name another server, or that make a server of this node.
var otherTarget = regexp.MustCompile(`(^|,)(device|mgsnode|mgsname|svname|osd|param|mgs|nomgs|nosvc|writeconf)(=|$)`)

func settle(given mount.Options) (mount.Options, error) {
	// The plugin does its own retries.
	options := slices.Concat(mount.Options{"flock"}, given).Settle(nil, map[string]string{"localflock": "flock"}).Without("retry")
	switch {
	case slices.ContainsFunc(options, otherTarget.MatchString):
		return nil, errors.New("a mount option names another server, or is for a server's own mounts; remove it, and name the file system with the key exaFS")
	case options.Has("skpath"):
		return nil, errors.New("the mount option skpath is for the mount.lustre program, which is not run; load the key on the host with `lgss_sk -l`, and remove the option")
	}
	return options, nil
}

// managementSource returns the file system as a plugin that is only a controller reaches it.
func managementSource(s layout.Settings, from source, options mount.Options) (_ source, err error) {
	if !s.ControllerOnly {
		return from, nil
	}
	if text := s.Secrets.Reveal(keyManagementSource); text != "" {
		return parseSource(text)
	}
	if text, given := options.Get(managementOption); given {
		if from.servers, err = parseServers(strings.ReplaceAll(text, "+", ",")); err != nil {
			return from, fmt.Errorf("key %q %w", keyManagementServers.Name, err)
		}
	}
	return from, nil
}
