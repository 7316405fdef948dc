package tree

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// The small files of a store are read and written through bare descriptors, since an os.File costs several system
// calls more than the work itself.

// open neither follows a link nor waits on a pipe.
func (d Dir) open(name string, flags int, mode uint32) (int, error) {
	fd, err := openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, mode)
	return fd, d.fail("open", name, err)
}

// OpenFile opens the file name in d. It neither follows a link nor waits on a pipe.
func (d Dir) OpenFile(name string, flags int, mode uint32) (*os.File, error) {
	fd, err := d.open(name, flags, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), filepath.Join(d.path, name)), nil
}

// Names lists d, in no order.
func (d Dir) Names() ([]string, error) {
	fd, err := d.open(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	listing := folder{node: node{fd: fd}}
	defer listing.node.close()
	var names []string
	for !listing.listed {
		if err := listing.list(); err != nil {
			return nil, d.fail("list", "", err)
		}
		names, listing.names = append(names, listing.names...), nil
	}
	return names, d.fail("list", "", listing.lost)
}

// Relist makes a network client read d from its server again, whatever d's times say, and correct the names that it
// has cached.
func (d Dir) Relist() error {
	fd, err := d.open(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // advice, which a file system need not take
	_ = unix.Close(fd)
	_, err = d.Names()
	return err
}

// ReadFile returns the first limit bytes of the file name.
func (d Dir) ReadFile(name string, limit int64) ([]byte, error) {
	fd, err := d.open(name, unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// A read that falls short of a page has met the end, which spares some file systems a round trip to learn that.
	const page = 4096
	var data []byte
	for int64(len(data)) < limit {
		data = slices.Grow(data, page)
		n, err := unix.Read(fd, data[len(data):len(data)+page])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, d.fail("read", name, err)
		}
		if data = data[:len(data)+n]; n < page {
			break
		}
	}
	return data[:min(int64(len(data)), limit)], nil
}

// WriteFile makes or opens the file name, with flags added, and writes data to it. flush may be nil; it is given the
// descriptor before that is closed. A file that could not be filled is removed.
func (d Dir) WriteFile(name string, flags int, data []byte, flush func(fd int) error) error {
	fd, err := d.open(name, flags|unix.O_WRONLY|unix.O_CREAT, 0o600)
	if err != nil {
		return err
	}
	if err = writeAll(fd, data, 0); err == nil && flush != nil {
		err = uninterrupted(func() error { return flush(fd) })
	}
	if closeErr := unix.Close(fd); err == nil {
		err = closeErr
	}
	if err != nil && len(data) > 0 {
		_ = d.Unlink(name)
	}
	return d.fail("write", name, err)
}

// Mknod makes the empty file name without opening it. It fails if the name is taken.
func (d Dir) Mknod(name string) error {
	return d.fail("create", name, unix.Mknodat(d.fd, name, unix.S_IFREG|0o600, 0))
}

// SyncFileSystem writes out all that this host has in memory for the file system that d is on.
func (d Dir) SyncFileSystem() error {
	fd, err := d.open(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return d.fail("sync", "", unix.Syncfs(fd))
}
