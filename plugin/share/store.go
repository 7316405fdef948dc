package share

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// store is an open store. Its methods may block for as long as its server is dead, so only workers call them.
type store struct {
	*site
	d        *Driver
	monitor  *monitor
	root     tree.Dir // the share's root, or the store's folder
	mountKey string
	retrying bool   // a handle was stale, so what the client has cached is in doubt
	id       string // empty if no store has been made here
}

func (d *Driver) open(ctx context.Context, s *site, m *monitor) (*store, error) {
	st := &store{site: s, d: d, monitor: m}
	var err error
	if s.Remote != nil {
		st.mountKey = d.cache.Key(s.Remote)
		st.root, err = d.cache.Open(ctx, s.Remote)
		return st, err
	}
	st.root, err = tree.Open(s.Path)
	if errors.Is(err, fs.ErrNotExist) && s.Make {
		// Only a folder that is there and empty can be a mount point with nothing on it.
		note, _ := d.state.seen(s)
		_ = os.Remove(note)
		if err = os.MkdirAll(s.Path, 0o755); err == nil {
			st.root, err = tree.Open(s.Path)
		}
	}
	if missing(err) {
		return nil, volume.Refused.Errorf("%s is not a folder on node %s; make or mount it, and give it to the plugin's container if there is one", s.Path, d.NodeID)
	}
	return st, err
}

func (st *store) close() { st.root.Close() }

// missing reports whether err says that no folder is there. A link in a folder's place is no folder.
func missing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// inBase returns the path from the root to a path in the store.
func (st *store) inBase(path string) string {
	if st.Remote != nil || st.mountKey != "" {
		return st.inShare(layout.BaseFolder + "/" + path)
	}
	return path
}

// inShare returns the path from the root to a path in the share.
func (s *site) inShare(path string) string {
	if s.Folder == "" {
		return path
	}
	return s.Folder + "/" + path
}

// dir opens a folder of the store.
func (st *store) dir(path string) (tree.Dir, error) {
	dir, err := st.cachedDir(path)
	if st.doubts(err) {
		return freshSub(st.root, st.inBase(path))
	}
	return dir, err
}

// identify reads store.json, unless it is as it was when last read.
func (st *store) identify() error {
	st.id = ""
	defer st.sighted()
	base, err := st.dir(".")
	if missing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer base.Close()
	info, err := base.Stat(layout.StoreFile)
	if missing(err) && st.Shared && base.Refresh() == nil {
		info, err = base.Stat(layout.StoreFile)
	}
	if missing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	stamp := fileStamp{info.Ino, info.Size, info.Mtim}
	if st.id = st.monitor.identity(stamp); st.id != "" {
		return nil
	}
	data, err := base.ReadFile(layout.StoreFile, layout.MaxRecord)
	if err != nil || len(data) == 0 { // empty: a controller is making the store, or died doing so
		return err
	}
	if st.id, err = layout.StoreIdentity(data); err != nil {
		return err
	}
	st.monitor.identified(stamp, st.id)
	return st.d.state.remember(st)
}

// expect fails unless this is the store that id was made in. Without it an empty mount point, or another node's
// store, would pass for a store from which the volume is gone.
func (st *store) expect(id volume.ID) error {
	if st.id = st.recentID(); st.id == id.StoreID {
		return nil
	}
	return st.confirm(id)
}

// confirm is expect without trust in what was read a moment ago.
func (st *store) confirm(id volume.ID) error {
	err := st.identify()
	if err == nil && st.id == "" && st.appears(layout.StoreFile) {
		err = st.identify()
	}
	if err != nil || st.id == id.StoreID {
		return err
	}
	if !st.Shared {
		return volume.Refused.Errorf("%s %s was not made in this store on node %s; check that the store's disk is mounted, or use the plugin ID of the node that owns it (the job's `nodes` variable gives each node one)",
			id.Noun(), id.Key, st.d.NodeID)
	}
	return layout.ErrOtherStore(st.Address, id)
}

// vanished fails if this plugin has seen a store at this place and now sees none.
func (st *store) vanished() error {
	if path, seen := st.d.state.seen(st.site); seen && st.id == "" {
		return volume.Refused.Errorf("%s held a store and now has no %s; mount its file system, or remove %s to start a new store there", st.Address, layout.StoreFile, path)
	}
	return nil
}

// establish makes the store if there is none.
func (st *store) establish() error {
	if st.id = st.recentID(); st.id != "" {
		return nil
	}
	if err := st.identify(); err != nil || st.id != "" {
		return err
	}
	if err := st.vanished(); err != nil {
		return err
	}
	if st.Lasting != nil {
		if err := st.Lasting(st.root); err != nil {
			return err
		}
	}
	if st.Remote != nil {
		if err := st.makeOutside(st.inShare(layout.BaseFolder)); err != nil {
			return err
		}
	}
	base, err := st.dir(".")
	if err != nil {
		return err
	}
	defer base.Close()
	for start := time.Now(); st.id == ""; {
		names, err := base.Names()
		if err != nil {
			return err
		}
		taken := layout.CheckVacant(st.Address, st.inBase(""), names)
		switch err := st.identify(); {
		case err != nil || st.id != "":
			return err
		case taken != nil:
			return taken
		case time.Since(start) > layout.FoundingTime: // the controller that made the empty file has died
			if err := base.Unlink(layout.StoreFile); err != nil {
				return err
			}
			start = time.Now()
		}
		err = writeRecord(base, layout.StoreFile, layout.NewStoreRecord(), durable)
		if errors.Is(err, fs.ErrExist) {
			time.Sleep(20 * time.Millisecond)
			err = nil
		}
		if err := errors.Join(err, st.identify()); err != nil {
			return err
		}
	}
	return nil
}

// folder opens one of the store's top folders, which it makes on first use.
func (st *store) folder(name string) (tree.Dir, error) {
	dir, err := st.dir(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	base, err := st.dir(".")
	if err != nil {
		return base, err
	}
	defer base.Close()
	mode := uint32(0o700)
	if name == layout.VolumesDir {
		mode = 0o755 // each volume has a closed folder of its own
	}
	if err := base.Mkdir(name, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return tree.Dir{}, err
	}
	return st.dir(name)
}

// list returns the names in a folder of the store, in order. A missing folder is empty.
func (st *store) list(path string) ([]string, error) {
	dir, err := st.dir(path)
	if missing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return sortedNames(dir)
}

func (st *store) space() (volume.Stats, bool, error) {
	var info unix.Statfs_t
	err := unix.Fstatfs(st.root.FD(), &info)
	return StatsOf(&info), info.Flags&unix.ST_RDONLY != 0, err
}

// StatsOf reads what statfs says.
func StatsOf(info *unix.Statfs_t) volume.Stats {
	bytes := func(blocks uint64) int64 { return int64(blocks) * info.Frsize }
	return volume.Stats{
		Bytes: bytes(info.Blocks), BytesUsed: bytes(info.Blocks - info.Bfree), BytesFree: bytes(info.Bavail),
		Inodes: int64(info.Files), InodesUsed: int64(info.Files - info.Ffree), InodesFree: int64(info.Ffree),
	}
}
