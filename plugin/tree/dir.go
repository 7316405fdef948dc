package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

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
func (d Dir) Path() string { return d.path }

// Close releases the handle.
func (d Dir) Close() { _ = unix.Close(d.fd) }

func (d Dir) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.path, name), Err: err}
}

// Sub returns a handle on the folder at the slash-separated path below d. A link on the way gives ENOTDIR.
func (d Dir) Sub(path string) (Dir, error) {
	first, rest, _ := strings.Cut(path, "/")
	if first == ".." {
		return Dir{}, d.fail("open", path, unix.EINVAL)
	}
	if first == "" {
		first = "."
	}
	fd, err := unix.Openat(d.fd, first, handleFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return Dir{}, d.fail("open", first, err)
	}
	sub := Dir{fd, filepath.Join(d.path, first)}
	if rest == "" {
		return sub, nil
	}
	defer sub.Close()
	return sub.Sub(rest)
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

// Refresh makes a network client check d with its server, so that it forgets names that others have changed.
func (d Dir) Refresh() error {
	var st unix.Statx_t
	err := unix.Statx(d.fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
	return d.fail("stat", "", err)
}

// OpenFile opens the file name in d. It neither follows a link nor waits on a pipe.
func (d Dir) OpenFile(name string, flags int, mode uint32) (*os.File, error) {
	fd, err := unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK, mode)
	if err != nil {
		return nil, d.fail("open", name, err)
	}
	return os.NewFile(uintptr(fd), filepath.Join(d.path, name)), nil
}

// Names lists d, in no order.
func (d Dir) Names() ([]string, error) {
	f, err := d.OpenFile(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	names, err := f.Readdirnames(-1)
	// The SMB client says "no such file" for any listing that breaks off, which must not pass for an empty folder.
	if errors.Is(err, unix.ENOENT) && d.Refresh() == nil {
		if st, statErr := d.Stat(""); statErr == nil && st.Nlink > 0 {
			return nil, d.fail("list", "", unix.EAGAIN)
		}
	}
	return names, err
}

// ReadFile returns the first limit bytes of the file name.
func (d Dir) ReadFile(name string, limit int64) ([]byte, error) {
	f, err := d.OpenFile(name, unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, limit))
}
