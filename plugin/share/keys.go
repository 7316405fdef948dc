package share

import (
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
)

// The keys and the helpers that back ends use, which every system shares.
var (
	KeyStore   = layout.KeyStore
	KeySubDir  = layout.KeySubDir
	KeyUID     = layout.KeyUID
	KeyGID     = layout.KeyGID
	KeyMode    = layout.KeyMode
	CommonKeys = layout.CommonKeys
	CleanPath  = layout.CleanPath
	StoreFlags = layout.StoreFlags
)

// Settings is all that is known about how to reach a store.
type Settings = layout.Settings

func (b Backend) scheme() layout.Scheme {
	return layout.Scheme{
		Name: b.Name, Keys: b.Keys, Disks: b.Disks, Tidy: b.Tidy, Transport: b.Transport, OldID: b.OldID, OldIDIsFirm: b.OldIDIsFirm,
		Resolve: b.Resolve, DefaultStore: b.DefaultStore,
	}
}

// AllKeys lists the back end's own keys and the common ones.
func (b Backend) AllKeys() config.Keys { return b.scheme().AllKeys() }

// Complete adds the default store to a config, and checks every store.
func (b Backend) Complete(c *config.Config, dataDir string) error {
	if b.Defaults != nil {
		store := c.Stores[layout.DefaultStore]
		store.Values = store.Values.Over(b.Defaults(dataDir))
		c.Stores[layout.DefaultStore] = store
	}
	return b.scheme().CheckStores(c, func(s Settings) (err error) {
		if b.Locate != nil {
			_, err = b.Locate(s)
		}
		return err
	})
}
