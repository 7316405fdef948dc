package share

import (
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
)

// freshSub is Sub with each step checked against the server, for when another node may just have changed the path.
func freshSub(dir tree.Dir, path string) (tree.Dir, error) {
	for range 3 {
		if err := dir.Refresh(); err != nil {
			return tree.Dir{}, err
		}
		if sub, err := freshStep(dir, path); !errors.Is(err, unix.ESTALE) {
			return sub, err
		}
	}
	// dir itself answers, so what stays stale below it is a folder that another node has removed.
	return tree.Dir{}, &fs.PathError{Op: "open", Path: dir.Path() + "/" + path, Err: unix.ENOENT}
}

func freshStep(dir tree.Dir, path string) (tree.Dir, error) {
	first, rest, _ := strings.Cut(path, "/")
	sub, err := dir.Sub(first)
	if err != nil || rest == "" {
		return sub, err
	}
	defer sub.Close()
	if err := sub.Refresh(); err != nil {
		return tree.Dir{}, err
	}
	return freshStep(sub, rest)
}

// appears looks again for a path of the store that an ID says is there, and that seems to be missing. An SMB client
// believes that for a second, and an NFS client until the folder's time changes, which it does not if the name came
// within the same tick of the server's clock, or while the server was answering. So the folder is listed.
func (st *store) appears(path string) bool {
	if !st.Shared {
		return false
	}
	above := "."
	for name := range strings.SplitSeq(st.inBase(path), "/") {
		dir, err := st.root.Sub(above)
		if err != nil {
			return false
		}
		if _, err = modified(dir, name); missing(err) && dir.Relist() == nil {
			_, err = modified(dir, name)
		}
		if dir.Close(); err != nil {
			return false
		}
		above += "/" + name
	}
	return true
}

// stillLists checks a name that seems to be missing from dir. A client may say so from its cache, and an SMB server says
// so of a folder that it has only marked for removal.
func (st *store) stillLists(dir tree.Dir, name string) (bool, error) {
	if !st.Shared {
		return false, nil
	}
	if !st.FreshListings {
		_ = dir.Relist() // the listing tells of any failure
	}
	names, err := sortedNames(dir)
	return slices.Contains(names, name), err
}

// doubts reports whether err is a network client's word that a folder is missing or stale, which is not taken.
func (st *store) doubts(err error) bool {
	return st.Shared && (missing(err) || errors.Is(err, unix.ESTALE))
}

// sub opens a folder below dir.
func (st *store) sub(dir tree.Dir, path string) (tree.Dir, error) {
	sub, err := dir.Sub(path)
	if st.doubts(err) {
		return freshSub(dir, path)
	}
	return sub, err
}

func sortedNames(dir tree.Dir) ([]string, error) {
	names, err := dir.Names()
	if missing(err) {
		return nil, nil
	}
	slices.Sort(names)
	return names, err
}

// flush is how far a record is written out before writeRecord returns.
type flush int

const (
	onClose flush = iota // enough for a file server
	// started puts it on a local disk with the rename that follows, at a fraction of the cost of waiting.
	started
	durable
)

// writeRecord makes a new JSON file.
func writeRecord[R layout.StoreRecord | meta](dir tree.Dir, name string, record R, how flush) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	// The others are in a folder of the caller's own, and on NFS O_EXCL is one more round trip.
	flags, flush := 0, (func(int) error)(nil)
	switch how {
	case durable:
		flags, flush = unix.O_EXCL, unix.Fsync
	case started:
		flush = func(fd int) error {
			_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
			return nil
		}
	case onClose:
	}
	return dir.WriteFile(name, flags, append(data, '\n'), flush)
}

// mark makes an empty file, whose name is the message. That cannot be seen half written, and works on a store with no
// free block. The file may be there already.
func (st *store) mark(dir tree.Dir, name string) error {
	if st.Mknod {
		return unlessExists(dir.Mknod(name))
	}
	return dir.WriteFile(name, 0, nil, nil)
}

// markFirst is mark, but of all who ask for one name only the first succeeds.
func (st *store) markFirst(dir tree.Dir, name string) error {
	if st.Mknod {
		return dir.Mknod(name)
	}
	return dir.WriteFile(name, unix.O_EXCL, nil, nil)
}

func touch(dir tree.Dir, name string) error {
	now := unix.NsecToTimespec(time.Now().UnixNano())
	return unix.UtimesNanoAt(dir.FD(), name, []unix.Timespec{now, now}, unix.AT_SYMLINK_NOFOLLOW)
}

// modified returns the time of a file as its server has it now.
func modified(dir tree.Dir, name string) (time.Time, error) {
	var info unix.Statx_t
	err := unix.Statx(dir.FD(), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_MTIME, &info)
	return time.Unix(info.Mtime.Sec, int64(info.Mtime.Nsec)), err
}
