package share

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// build is an entry that is being made in work/<name>/<generation>. One rename puts it in place, whole, and lets
// the file server pick the winner if two controllers make the same name.
type build struct {
	entry
	work      tree.Dir
	name      string
	committed bool
}

func (st *store) begin(snapshot bool, m meta) (*build, error) {
	id := volume.ID{Snapshot: snapshot, Key: volume.Key(m.Name), Generation: volume.Token(), StoreID: st.id, Store: st.Ref}
	if m.ID, m.Created = id.String(), time.Now().UTC(); len(m.ID) > volume.MaxID {
		return nil, volume.Invalid.Errorf("the address is too long for a volume's ID; declare it as a named store")
	}
	work, err := st.folder(layout.WorkDir)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s.%x.%s", st.d.state.holder, st.d.state.process, id.Generation)
	top, err := work.MkdirOpen(name, st.keyMode(id))
	if err != nil {
		work.Close()
		return nil, err
	}
	defer top.Close()
	b := &build{entry: entry{meta: m, id: id, st: st}, work: work, name: name}
	if b.dir, err = top.MkdirOpen(id.Generation, 0o755); err != nil {
		_ = work.Rmdir(name)
		work.Close()
		return nil, err
	}
	if err = b.dir.Mkdir(layout.HoldsDir, 0o700); err == nil {
		err = b.pickProject()
	}
	if err == nil {
		how := started
		if st.LateWrites {
			how = durable
		} else if st.Remote != nil {
			how = onClose
		}
		err = writeRecord(b.dir, layout.MetaFile, b.meta, how)
	}
	if err == nil {
		err = b.checkEnforced()
	}
	if err != nil {
		b.abandon(st.d.life)
		return nil, err
	}
	return b, nil
}

// keyMode is the mode of a name's folder, which is what keeps the store's other users out of a volume.
func (st *store) keyMode(id volume.ID) uint32 {
	if st.Settings.Bool(layout.KeyBrowsable) && !id.Snapshot {
		return 0o755
	}
	return 0o700
}

func (b *build) pickProject() (err error) {
	if b.id.Snapshot || b.st.d.Backend.Disks {
		return nil
	}
	reason := "this store has no project quotas; use Lustre with them, or a local store on XFS or ext4 mounted with prjquota"
	switch {
	case b.Capacity == 0:
		reason = "the volume has no size; set capacity_min"
	case b.Parameters.Has(layout.KeySubDir):
		reason = "a subDir gets no quota; remove subDir"
	case b.st.Quota != nil:
		b.Project, err = b.st.Quota.Pick(b.dir)
	}
	switch {
	case err != nil || b.Project != 0:
		return err
	case b.st.ProjectKey != nil:
		return volume.Refused.Errorf("key %q: the volume can get no project: %s, or remove %[1]s", b.st.ProjectKey.Name, reason)
	}
	return b.unlessOptional(reason)
}

// unlessOptional refuses a volume whose size will not be enforced, if it asks for that.
func (b *build) unlessOptional(reason string) error {
	if b.Values().Bool(layout.KeyEnforceSize) {
		return volume.Refused.Errorf(`key "enforceSize": the size cannot be enforced: %s, or remove enforceSize`, reason)
	}
	return nil
}

// checkEnforced comes after the record is written, so that a limit which it sets is released whatever happens.
func (b *build) checkEnforced() error {
	if b.Project == 0 || b.st.Enforces == nil {
		return nil
	}
	if enforced, err := b.st.Enforces(b.dir, b.Project); enforced || err != nil {
		return err
	}
	b.Unenforced = true
	if err := b.unlessOptional("the servers let a write pass a project's limit; turn project quota enforcement on there"); err != nil {
		return err
	}
	return b.save()
}

// makeData makes the folder that a job will see.
func (b *build) makeData() error {
	if b.Parameters.Has(layout.KeySubDir) {
		return nil // setOwner makes it, since only a new one is given the default mode
	}
	if err := b.dir.Mkdir(layout.DataDir, 0o777); err != nil || b.Project == 0 {
		return err
	}
	data, err := b.data()
	if err != nil {
		return err
	}
	defer data.Close()
	if err := b.st.Quota.Limit(b.dir, b.Project, b.Capacity); err != nil {
		return err
	}
	return b.st.Quota.Assign(data, b.Project)
}

// prepare lets the back end apply values to the volume's folder.
func (b *build) prepare(ctx context.Context, data tree.Dir, values config.Values) error {
	if b.st.Prepare == nil || b.id.Snapshot {
		return nil
	}
	return b.st.Prepare(ctx, data, values)
}

// setOwner gives the data its owner and mode. fallback is the mode if the volume sets none of the three; -1 keeps it.
// Unless the data is a copy, which is prepared as it is filled, it also gets the back end's own settings.
func (b *build) setOwner(ctx context.Context, fallback int) error {
	if b.st.d.Backend.Disks {
		return b.resizeImage(b.Capacity, b.Source == "") // the owner is that of the file system in it
	}
	values, settings := b.Values(), b.st.Settings.Values
	if b.Parameters.Has(layout.KeySubDir) {
		prepare := func(dir tree.Dir) error { return b.prepare(ctx, dir, b.st.Settings.Values) }
		if err := b.st.makeSubDir(b.Parameters.Text(layout.KeySubDir), values, prepare); err != nil {
			return err
		}
		values, settings, fallback = b.Parameters, b.Parameters, -1 // a folder that was there gets only what the volume itself asks for
	}
	data, err := b.data()
	if err != nil {
		return err
	}
	defer data.Close()
	if b.Source == "" {
		if err := b.prepare(ctx, data, settings); err != nil {
			return err
		}
	}
	return b.st.setOwner(data, values, fallback)
}

func (st *store) setOwner(dir tree.Dir, values config.Values, mode int) error {
	if st.NoOwners {
		return nil
	}
	return SetOwner(dir, values, mode)
}

// SetOwner gives a folder the uid, gid and mode that values set. mode stands if they set none of them; -1 keeps it.
func SetOwner(dir tree.Dir, values config.Values, mode int) error {
	uid, gid := values.Number(layout.KeyUID), values.Number(layout.KeyGID)
	if values.Has(layout.KeyMode) {
		mode = values.Number(layout.KeyMode)
	} else if mode >= 0 && (uid >= 0 || gid >= 0) {
		mode = 0o770
	}
	if uid < 0 && gid < 0 && mode < 0 {
		return nil
	}
	info, err := dir.Stat("")
	if err != nil {
		return err
	}
	if mode >= 0 && uint32(mode) != info.Mode&0o7777 {
		err = unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", dir.FD()), uint32(mode))
	}
	if err == nil && (uid >= 0 && uint32(uid) != info.Uid || gid >= 0 && uint32(gid) != info.Gid) {
		err = unix.Fchownat(dir.FD(), "", uid, gid, unix.AT_EMPTY_PATH)
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) {
		return volume.Refused.Errorf("cannot set the folder's uid, gid or mode: %w; remove those keys, or let the plugin act as root (on NFS, export with no_root_squash instead of root_squash)", err)
	}
	return err
}

// commit puts the entry in place. If another of that name got there first, it returns that one.
func (b *build) commit() (winner *entry, err error) {
	shelf, err := b.st.folder(layout.Shelf(b.id.Snapshot))
	if err != nil {
		return nil, err
	}
	defer shelf.Close()
	for range 3 {
		if err = b.work.Rename(b.name, shelf, b.id.Key); err == nil {
			b.committed = true
			b.st.d.records.keep(&b.entry)
			return nil, nil
		}
		// Servers differ in how they say that the name is taken, and a lost answer hides a rename that worked.
		winner, lookErr := b.st.namedFresh(b.id.Snapshot, b.id.Key)
		if winner != nil && winner.id.Generation == b.id.Generation {
			winner.close()
			b.committed = true
			return nil, nil
		}
		if winner != nil || lookErr != nil {
			return winner, lookErr
		}
		_ = shelf.Rmdir(b.id.Key) // left by a delete
	}
	return nil, err
}

// abandon closes the build, and removes it unless it was committed. What it cannot remove is reclaimed later.
func (b *build) abandon(ctx context.Context) {
	defer b.work.Close()
	if b.dir.Close(); b.committed {
		return
	}
	if err := b.st.erase(context.WithoutCancel(ctx), b.work, b.name); err != nil {
		b.st.d.Log.Warn("cannot remove unfinished work yet", "store", b.st.label(), "error", err)
	}
}
