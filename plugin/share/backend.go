// Package share keeps volumes that are folders: it creates, holds, binds, copies and trashes them for every back end
// whose storage is a file system.
package share

import (
	"context"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Backend is what is particular to one kind of storage. Only Name, Keys and Locate are required.
type Backend struct {
	layout.Scheme
	// Locate checks settings and says where they lead. It touches no storage.
	Locate func(layout.Settings) (Location, error)
	// Defaults is the store called "default", as far as the config is silent about it.
	Defaults func(dataDir string) config.Values
	// NodeLocal says that a store may belong to one node.
	NodeLocal bool
	// Groups says that a mount can be given a group, whatever group its files have.
	Groups bool
	// Lacks says what this host lacks for the back end, as a warning at the start.
	Lacks func() error
	// Dialect lets it run in the place of another plugin.
	Dialect *config.Dialect
	// SnapshotKeys are the back end's own parameters of a snapshot. An address among them must be the volume's.
	SnapshotKeys config.Keys
}

// Complete adds the default store to a config, and checks every store.
func (b Backend) Complete(c *config.Config, dataDir string) error {
	if b.Defaults != nil {
		store := c.Stores[layout.DefaultStore]
		store.Values = store.Values.Over(b.Defaults(dataDir))
		c.Stores[layout.DefaultStore] = store
	}
	return b.CheckStores(c, func(s layout.Settings) (err error) {
		if b.Locate != nil {
			_, err = b.Locate(s)
		}
		return err
	})
}

// Location is where a store is.
type Location struct {
	// Address names it in messages.
	Address string
	// Path is the store's folder, if the host has it already. Make allows creating it.
	Path string
	Make bool
	// Remote is the share to mount otherwise. The store is its folder "pannier".
	Remote mount.Remote
	// Folder is the folder of Remote that stands for the share, if one mount serves several. It has no leading slash.
	Folder string
	// Condition returns what the kernel's client, if it is mounted on point, knows to be wrong with its servers. It
	// must not wait for them. Such a client is taken to stay dead once its settings are out of date.
	Condition func(point string) (state volume.State, reason string)
	// Shared says that other nodes reach the same store.
	Shared bool
	// Exported says that the store is this node's own, and that other nodes reach its volumes all the same.
	Exported bool
	// LooseRenames says that two clients can move one folder to two places at once, and leave it in both.
	LooseRenames bool
	// LateRemovals says that rmdir only marks a folder, which goes at its last close if it is still empty then.
	LateRemovals bool
	// LateWrites says that a file of a shared store may still be in this host's memory alone after it is closed.
	LateWrites bool
	// FreshListings says that the client trusts what it knows of a folder for a second at most.
	FreshListings bool
	// Forgetful says that the client looks a folder up again after each change that it makes in it.
	Forgetful bool
	// ByName says that a mount leads to whatever folder has its name, and that the client may make up inode numbers.
	ByName bool
	// Mknod says that an empty file is made quicker by mknod than by opening and closing it.
	Mknod bool
	// NoOwners says that owners and modes come from mount options.
	NoOwners bool
	// Lasting refuses a folder whose contents will not outlive the plugin. It may be nil, like Quota.
	Lasting func(tree.Dir) error
	Quota   Quota
	// ProjectKey is the key by which the volume asks for a particular project, if it does. It is refused without one.
	ProjectKey *config.Key
	// Enforces finds out whether the new, empty project's limit would stop a write. If it is nil, all limits do.
	Enforces func(home tree.Dir, project uint32) (bool, error)
	// Prepare applies the back end's own keys to a new volume's folder. It may be nil, like all that follows.
	Prepare func(ctx context.Context, data tree.Dir, values config.Values) error
	// Layouts lets a copy keep its source's layouts, which Prepare then changes only as the copy's own parameters ask.
	Layouts *tree.Layouts
	// ForTask returns the mount from which that volume is bound, in place of Remote.
	ForTask func(volumeID string) mount.Remote
	// Adopt checks the folder that is to be mounted against its context.
	Adopt func(data tree.Dir) error
	// MakeSubDir lets a registered folder be made if it is missing.
	MakeSubDir bool
}

// Quota limits the size of folders by project. Each method but Assign takes the folder of the volume's record, in
// which it may keep files of its own.
type Quota interface {
	// Pick returns a project number that is not in use, or 0 if the file system enforces no limits.
	Pick(home tree.Dir) (uint32, error)
	// Assign puts the empty folder dir, and all that will be made in it, in the project.
	Assign(dir tree.Dir, project uint32) error
	// Limit sets the project's size. Zero removes the limit.
	Limit(home tree.Dir, project uint32, bytes int64) error
	Usage(home tree.Dir, project uint32) (volume.Usage, error)
}

// Images looks after the disk image in each volume's folder.
type Images interface {
	// Resize grows the image, which it makes only if the volume is new.
	Resize(data tree.Dir, bytes int64, isNew bool) error
	// Copy fills the empty folder to with the image of the volume or snapshot of that ID, as it was at one instant.
	Copy(ctx context.Context, id string, from, to tree.Dir, progress *tree.Progress) error
}
