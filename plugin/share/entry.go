package share

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

type meta = layout.Meta

// lockName is the same for all generations of a name, so that a create waits for a delete.
func lockName(id volume.ID) string { return layout.KeyPath(id) }

// entry is an open volume or snapshot.
type entry struct {
	meta
	id  volume.ID
	st  *store
	dir tree.Dir
	// damaged says that the record could not be read. The data can still be mounted, on the strictest terms.
	damaged bool
}

func (e *entry) enforced() bool { return e.Project != 0 && !e.Unenforced || e.st.d.Backend.Disks }

func (e *entry) close() { e.dir.Close() }

func (e *entry) String() string { return e.id.Noun() + ` "` + e.Name + `"` }

// entry opens the volume or snapshot of that ID.
func (st *store) entry(id volume.ID) (*entry, error) {
	return st.openEntry(id, st.retrying)
}

// freshEntry is entry for a call that changes nothing, and so would not notice that another node has deleted it.
func (st *store) freshEntry(id volume.ID) (*entry, error) { return st.openEntry(id, st.Shared) }

func (st *store) openEntry(id volume.ID, fresh bool) (*entry, error) {
	dir, err := st.entryDir(id, fresh)
	if err != nil {
		return nil, err
	}
	return st.read(id, dir)
}

func (st *store) entryDir(id volume.ID, fresh bool) (tree.Dir, error) {
	if err := st.expect(id); err != nil {
		return tree.Dir{}, err
	}
	open := st.dir
	if fresh {
		open = func(path string) (tree.Dir, error) { return freshSub(st.root, st.inBase(path)) }
	}
	dir, err := open(layout.EntryPath(id))
	if missing(err) && st.appears(layout.EntryPath(id)) {
		dir, err = open(layout.EntryPath(id))
	}
	if missing(err) {
		return dir, cmp.Or(st.confirm(id), layout.NotFound(id))
	}
	return dir, err
}

// read takes over dir, the folder of an entry.
func (st *store) read(id volume.ID, dir tree.Dir) (*entry, error) {
	e := &entry{id: id, st: st, dir: dir}
	data, err := dir.ReadFile(layout.MetaFile, layout.MaxRecord)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		dir.Close()
		return nil, err
	}
	e.meta, e.damaged = layout.ReadMeta(id, data)
	return e, nil
}

// save replaces the record.
func (e *entry) save() error {
	if e.damaged {
		return volume.Refused.Errorf("the %s of %s is damaged; clone it into a new volume", layout.MetaFile, e)
	}
	temp := layout.MetaFile + "." + volume.Token()
	if err := writeRecord(e.dir, temp, e.meta, durable); err != nil {
		return err
	}
	// An SMB client that is refused removes the old record first, whose name then stays taken until its readers are done.
	return e.st.whenClosed(func() error { return e.dir.Rename(temp, e.dir, layout.MetaFile) },
		func(err error) bool { return stillOpen(err) || missing(err) })
}

// generations lists the IDs under a key. There is one, unless the trash gave back a name that was in use again.
func (st *store) generations(shelf, key string) ([]volume.ID, error) {
	names, err := st.list(shelf + "/" + key)
	var ids []volume.ID
	for _, name := range names {
		if layout.TokenPattern.MatchString(name) {
			ids = append(ids, volume.ID{Snapshot: shelf == layout.SnapshotsDir, Key: key, Generation: name, StoreID: st.id, Store: st.Ref})
		}
	}
	return ids, err
}

// named opens the newest entry of that name, or returns nil. One whose delete was cut short is deleted first.
func (st *store) named(snapshot bool, name string) (*entry, error) {
	key := volume.Key(name)
	// A client's belief that the name is free is checked later, by the rename into place.
	dir, err := st.cachedDir(layout.Shelf(snapshot) + "/" + key)
	if missing(err) {
		return nil, nil
	}
	if err == nil {
		dir.Close()
	}
	return st.namedFresh(snapshot, key)
}

func (st *store) namedFresh(snapshot bool, key string) (*entry, error) {
	if dir, err := freshSub(st.root, st.inBase(layout.Shelf(snapshot)+"/"+key)); err == nil {
		dir.Close()
	}
	ids, err := st.generations(layout.Shelf(snapshot), key)
	var newest *entry
	for _, id := range ids {
		var e *entry
		if e, err = st.whole(id); err != nil {
			break
		}
		if e != nil && (newest == nil || e.Created.After(newest.Created)) {
			e, newest = newest, e
		}
		if e != nil {
			e.close()
		}
	}
	if err != nil && newest != nil {
		newest.close()
		newest = nil
	}
	return newest, err
}

// whole opens an entry, or returns nil if it is gone or was on its way to the trash.
func (st *store) whole(id volume.ID) (*entry, error) {
	e, err := st.entry(id)
	if errors.Is(err, volume.NotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if _, err = e.dir.Stat(layout.HoldsDir); err == nil {
		return e, nil
	}
	if missing(err) {
		if err = st.checkSealed(e.dir); busy(err) {
			return e, nil
		}
	}
	defer e.close()
	if err == nil {
		err = e.discard()
	}
	return nil, err
}

// data opens the folder that a job sees.
func (e *entry) data() (tree.Dir, error) {
	if e.Parameters.Has(layout.KeySubDir) {
		return e.st.outside(e.Parameters.Text(layout.KeySubDir))
	}
	dir, err := e.st.sub(e.dir, layout.DataDir)
	if missing(err) && !e.id.Snapshot {
		return dir, layout.ErrNoData(e.dir.Path()+"/"+layout.DataDir, e.String())
	}
	return dir, err
}

// describe returns the entry as a volume.
func (e *entry) describe() volume.Volume {
	v := volume.Volume{ID: e.ID, Capacity: e.Capacity, SizeEnforced: e.enforced(), Zone: e.Zone}
	if e.st.pinned() {
		v.Node = e.st.d.NodeID
	}
	if source, err := volume.ParseID(e.Source); err == nil && source.Snapshot {
		v.FromSnapshot = e.Source
	} else {
		v.FromVolume = e.Source
	}
	return v
}
