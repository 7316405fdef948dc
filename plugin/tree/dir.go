package tree

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Dir is a handle on a folder. It follows the folder through renames, and nothing reached from it is
// reached through a symbolic link. It opens nothing on a file server, so it keeps no rename from happening.
type Dir struct {
	fd   int
	path string
}

const handleFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC

// Open returns a handle on the folder at path, which is trusted: links in it are followed.
func Open(path string) (Dir, error) {
	fd, err := unix.Open(path, handleFlags, 0)
	if err != nil {
		return Dir{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return Dir{fd, path}, nil
}

// FD returns the O_PATH descriptor, which is valid until Close.
func (d Dir) FD() int { return d.fd }

// Path returns where the folder was when it was opened. It is for messages only.
func (d Dir) Path() string { return filepath.Clean(d.path) }

// Dup returns another handle on the folder, without asking its server.
func (d Dir) Dup() (Dir, error) {
	fd, err := unix.FcntlInt(uintptr(d.fd), unix.F_DUPFD_CLOEXEC, 0)
	return Dir{fd, d.path}, d.fail("open", "", err)
}

// Close releases the handle.
func (d Dir) Close() { _ = unix.Close(d.fd) }

func (d Dir) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.path, name), Err: err}
}

// noOpenat2 is set once the kernel turns out to lack that call, as those before 5.6 do.
var noOpenat2 atomic.Bool

// Sub returns a handle on the folder at the slash-separated path below d. A link on the way gives ENOTDIR.
func (d Dir) Sub(path string) (Dir, error) {
	for step := range strings.SplitSeq(path, "/") {
		if step == ".." {
			return Dir{}, d.fail("open", path, unix.EINVAL)
		}
	}
	path = cmp.Or(strings.Trim(path, "/"), ".")
	fd, err := openBelow(d.fd, path)
	if err != nil {
		return Dir{}, d.fail("open", path, err)
	}
	return Dir{fd, d.path + "/" + path}, nil
}

func openBelow(dir int, path string) (fd int, err error) {
	first, rest, _ := strings.Cut(path, "/")
	if rest != "" && !noOpenat2.Load() {
		err = uninterrupted(func() error {
			fd, err = unix.Openat2(dir, path, &unix.OpenHow{Flags: handleFlags, Resolve: unix.RESOLVE_NO_SYMLINKS})
			return err
		})
		switch {
		case errors.Is(err, unix.ELOOP):
			return -1, unix.ENOTDIR
		case errors.Is(err, unix.ENOSYS):
			noOpenat2.Store(true)
		case !errors.Is(err, unix.EPERM): // which container runtimes answer for system calls that they do not know
			return fd, err
		}
	}
	if fd, err = openat(dir, cmp.Or(first, "."), handleFlags|unix.O_NOFOLLOW, 0); err != nil || rest == "" {
		return fd, err
	}
	defer unix.Close(fd)
	return openBelow(fd, rest)
}

// Mkdir makes the folder name in d.
func (d Dir) Mkdir(name string, mode uint32) error {
	return d.fail("mkdir", name, unix.Mkdirat(d.fd, name, mode))
}

// MkdirOpen makes the folder name in d and returns a handle on it.
func (d Dir) MkdirOpen(name string, mode uint32) (Dir, error) {
	if err := d.Mkdir(name, mode); err != nil {
		return Dir{}, err
	}
	return d.Sub(name)
}

// Rmdir removes the folder name if it is empty.
func (d Dir) Rmdir(name string) error {
	return d.fail("rmdir", name, unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR))
}

// Unlink removes the file name. A missing file is no error.
func (d Dir) Unlink(name string) error {
	if err := unix.Unlinkat(d.fd, name, 0); !errors.Is(err, unix.ENOENT) {
		return d.fail("remove", name, err)
	}
	return nil
}

// Rename moves name to newName in another folder. It uses no flags, because file servers refuse them.
func (d Dir) Rename(name string, to Dir, newName string) error {
	return d.fail("rename", name, unix.Renameat(d.fd, name, to.fd, newName))
}

// Stat describes name, or d itself if name is empty, without following a link.
func (d Dir) Stat(name string) (unix.Stat_t, error) {
	var st unix.Stat_t
	err := unix.Fstatat(d.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	return st, d.fail("stat", name, err)
}

// Lock waits until no other caller on this host has d locked. Closing the result lets go.
func (d Dir) Lock() (*os.File, error) {
	f, err := d.OpenFile(".", unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Refresh makes a network client check d with its server, so that it forgets names that others have changed.
func (d Dir) Refresh() error {
	var st unix.Statx_t
	err := unix.Statx(d.fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
	return d.fail("stat", "", err)
}
