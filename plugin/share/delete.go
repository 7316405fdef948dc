package share

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Delete moves a volume to the trash, unless it is in use.
func (d *Driver) Delete(ctx context.Context, ref volume.Ref) error { return d.delete(ctx, ref, false) }

func (d *Driver) delete(ctx context.Context, ref volume.Ref, snapshot bool) error {
	if !volume.Ours(ref.ID) {
		return d.deleteRegistered(ctx, ref)
	}
	id, err := volume.ParseID(ref.ID)
	if err != nil {
		return err
	}
	if id.Snapshot != snapshot {
		return volume.Invalid.Errorf("ID %q is a %s's; use the command that deletes a %[2]s", ref.ID, id.Noun())
	}
	if id.Generation == layout.RegisteredGeneration {
		return nil
	}
	s, err := d.follow(id.Store, nil, ref.Secrets, nil)
	if err != nil {
		return err
	}
	_, err = control(ctx, d, s, lockName(id), func(st *store) (none, error) { return none{}, st.delete(id) })
	return err
}

func (st *store) delete(id volume.ID) error {
	e, err := st.unsizedEntry(id)
	if errors.Is(err, volume.NotFound) {
		st.dropKey(id) // an earlier delete may have been cut short of this
		return nil
	}
	if err != nil {
		return err
	}
	defer e.close()
	if err := e.seal(); err != nil {
		return err
	}
	if err = e.discard(); err != nil {
		_ = e.dir.Mkdir(layout.HoldsDir, 0o700) // the volume stays, so it must stay usable
	}
	return err
}

// discard renames a sealed entry into the trash.
func (e *entry) discard() error {
	item := trashed{id: e.id, deleted: e.deletedAt(), policy: layout.Policy(e.Values().Text(layout.KeyOnDelete))}
	if e.id.Snapshot && e.unfinished() {
		item.policy = layout.Purge
	}
	switch item.policy {
	case layout.Purge:
		item.expires = item.deleted
	case layout.ToTrash:
		item.expires = item.deleted.Add(e.Values().Duration(layout.KeyKeepFor))
	}
	trash, err := e.st.folder(layout.TrashDir)
	if err != nil {
		return err
	}
	defer trash.Close()
	parent, err := e.st.dir(lockName(e.id))
	if err == nil {
		defer parent.Close()
		waited := false
		err = e.st.whenClosed(func() error {
			if waited { // another controller may have given up meanwhile, and opened the volume to mounts again
				if err := e.st.checkSealed(e.dir); err != nil {
					return err
				}
			}
			waited = true
			return parent.Rename(e.id.Generation, trash, item.String())
		}, stillOpen)
	}
	switch {
	case e.st.NoOwners && stillOpen(err):
		return volume.Refused.Errorf("%s is in use: the server will not move it, as happens while one of its files is open; close them on all clients, and delete it again", e)
	case e.st.LooseRenames && errors.Is(err, unix.EEXIST): // another controller is moving it there
	case err != nil && !missing(err): // missing: another controller was quicker
		return err
	}
	e.st.dropKey(e.id)
	if !item.expires.IsZero() {
		e.st.monitor.reclaimBy(item.expires)
	}
	return nil
}

// deletedAt names the entry in the trash. Where two renames could both succeed, it is the server's time of the seal,
// so that two controllers ask for one name and the server refuses the second.
func (e *entry) deletedAt() time.Time {
	if e.st.LooseRenames {
		if sealed, err := modified(e.dir, "."); err == nil && time.Since(sealed).Abs() < time.Minute {
			return sealed
		}
	}
	return time.Now()
}

// whenClosed repeats a step for a few seconds. An SMB server refuses a rename, and puts off a removal, while a file that
// it concerns is open, and a client closes files a moment after its program does.
func (st *store) whenClosed(step func() error, open func(error) bool) error {
	err := step()
	for pause := 10 * time.Millisecond; st.NoOwners && open(err) && pause < 4*time.Second; pause *= 2 {
		time.Sleep(pause)
		st.monitor.progress()
		err = step()
	}
	return err
}

func stillOpen(err error) bool { return errors.Is(err, fs.ErrPermission) || busy(err) }

// dropKey removes a name's folder, which fails harmlessly if a successor is in it.
func (st *store) dropKey(id volume.ID) {
	if shelf, err := st.dir(layout.Shelf(id.Snapshot)); err == nil {
		_ = shelf.Rmdir(id.Key)
		shelf.Close()
	}
}
