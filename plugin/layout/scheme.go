package layout

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/mount"
)

// Scheme is how a back end's keys and IDs name a store. Only Name and Keys are required.
type Scheme struct {
	Name string
	Keys config.Keys
	// Disks says that each volume is a disk, and not a folder.
	Disks bool
	// Tidy rewrites keys that are other ways to give the address.
	Tidy func(config.Values) error
	// Transport matches the mount options that a server may need, and that can hold no secret. A volume's ID
	// carries them, because a delete comes with no mount flags.
	Transport *regexp.Regexp
	// OldID returns the context that another plugin's volume ID stands for, or nil.
	OldID func(id string) map[string]string
	// OldIDIsFirm says that such an ID names its folder even beside a context that gives the address.
	OldIDIsFirm bool
	// Resolve rewrites the keys of a call whose meaning depends on the config.
	Resolve func(config.Values, *config.Config) error
	// DefaultStore names the store of volumes that name none, if the config has no "default".
	DefaultStore func(*config.Config) string
}

// Settings is all that is known about how to reach a store.
type Settings struct {
	config.Values
	// Configured and Given are mount options, from the config file and from the volume.
	Configured, Given mount.Options
	// Secrets are either the volume's or the store's, never a mixture.
	Secrets config.Secrets
	// StoreSecrets says that they are the store's, which the volume's options must not send elsewhere.
	StoreSecrets bool
	// Config is the whole config, for what it says of servers.
	Config *config.Config
	// ControllerOnly says that this plugin mounts nothing for tasks.
	ControllerOnly bool
}

// AllKeys lists the back end's own keys and the common ones.
func (b Scheme) AllKeys() config.Keys {
	return slices.DeleteFunc(slices.Concat(b.Keys, commonKeys), func(key *config.Key) bool {
		return b.Disks && (key == KeySubDir || key == KeyBrowsable)
	})
}

// CheckStores tidies every store of a config, and gives its settings to check.
func (b Scheme) CheckStores(c *config.Config, check func(Settings) error) error {
	for _, name := range c.StoreNames() {
		store := c.Stores[name]
		_, options, err := mount.ParseFlags(StoreFlags(store))
		if err == nil && b.Tidy != nil {
			err = b.Tidy(store.Values)
		}
		if err == nil {
			err = check(Settings{Values: store.Values, Configured: options, Secrets: store.Secrets, StoreSecrets: true, Config: c})
		}
		if err != nil {
			return fmt.Errorf("store %q: %w", name, err)
		}
	}
	return nil
}
