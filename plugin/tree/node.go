package tree

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrMountPoint is returned when a tree has something mounted inside it.
var ErrMountPoint = errors.New("something is mounted there; unmount it first")

// statMask is a variable so that tests can ask for no more than Linux 4.18 gives.
var statMask = unix.STATX_BASIC_STATS | unix.STATX_BTIME | unix.STATX_MNT_ID

// node is a descriptor on one file and what was known of the file when it was opened.
type node struct {
	fd int
	st unix.Statx_t
}

// pin takes hold of name without opening it, so that it cannot turn into something else between a check and a use.
func pin(dir int, name string) (node, error) {
	fd, err := openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return node{}, err
	}
	n := node{fd: fd}
	if err := n.stat(0); err != nil {
		n.close()
		return node{}, err
	}
	return n, nil
}

func (n *node) stat(flags int) error {
	return uninterrupted(func() error { return unix.Statx(n.fd, "", unix.AT_EMPTY_PATH|flags, statMask, &n.st) })
}

func (n *node) close()       { _ = unix.Close(n.fd) }
func (n *node) kind() uint32 { return uint32(n.st.Mode) & unix.S_IFMT }
func (n *node) perm() uint32 { return uint32(n.st.Mode) &^ unix.S_IFMT }
func (n *node) size() int64  { return int64(n.st.Size) }
func (n *node) used() int64  { return int64(n.st.Blocks) * 512 }

// procPath names the file behind a descriptor, for the calls that do not take O_PATH descriptors.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// mountID tells mounts apart even when they are binds of one device.
func (n *node) mountID() (uint64, error) {
	if int(n.st.Mask)&statMask&unix.STATX_MNT_ID != 0 {
		return n.st.Mnt_id, nil
	}
	// statx has reported the mount only since Linux 5.8.
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(n.fd))
	if err != nil {
		return 0, fmt.Errorf("cannot tell mounts apart without /proc: %s", err.Error())
	}
	_, rest, _ := bytes.Cut(info, []byte("mnt_id:"))
	id, _, _ := bytes.Cut(rest, []byte("\n"))
	return strconv.ParseUint(string(bytes.TrimSpace(id)), 10, 64)
}

// pinWithin is pin, but gives ErrMountPoint for anything that is not on the given mount.
func pinWithin(mount uint64, dir int, name string) (node, error) {
	n, err := pin(dir, name)
	if err != nil {
		return node{}, err
	}
	id, err := n.mountID()
	if err == nil && (id != mount || n.st.Attributes&unix.STATX_ATTR_AUTOMOUNT != 0) {
		err = ErrMountPoint
	}
	if err != nil {
		n.close()
		return node{}, err
	}
	return n, nil
}

func mountOf(d Dir) (uint64, error) {
	n := node{fd: d.fd}
	if err := n.stat(unix.AT_STATX_DONT_SYNC); err != nil {
		return 0, err
	}
	return n.mountID()
}

// gone reports whether err means that someone else has removed the file.
func gone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) }

// removed asks the server whether n itself is gone.
func removed(n *node) bool {
	now := node{fd: n.fd}
	err := now.stat(unix.AT_STATX_FORCE_SYNC)
	return gone(err) || err == nil && now.st.Nlink == 0
}

// uninterrupted repeats a call that a signal cut short. SMB and FUSE let the Go runtime's own signals do that.
func uninterrupted(call func() error) error {
	for {
		if err := call(); err == nil || !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func openat(dir int, name string, flags int, mode uint32) (fd int, err error) {
	err = uninterrupted(func() error {
		fd, err = unix.Openat(dir, name, flags|unix.O_CLOEXEC, mode)
		return err
	})
	return fd, err
}

// openToRead leaves the access time alone where we are allowed to.
func openToRead(dir int, name string, flags int) (int, error) {
	fd, err := openat(dir, name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return openat(dir, name, flags, 0)
	}
	return fd, err
}

// futimens is missing from x/sys, whose forms all take a path or lose the nanoseconds.
func futimens(fd int, times *[2]unix.Timespec) error {
	_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(times)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// fileSystem is what a copy needs to know of where it runs.
type fileSystem struct {
	// remote says that calls are likely to be round trips.
	remote bool
	smb    bool
}

func fileSystemOf(fd int) (fileSystem, error) {
	var fs unix.Statfs_t
	if err := uninterrupted(func() error { return unix.Fstatfs(fd, &fs) }); err != nil {
		return fileSystem{}, err
	}
	const zfsMagic = 0x2fc12fc1
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC,
		unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return fileSystem{}, nil
	case unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return fileSystem{remote: true, smb: true}, nil
	}
	return fileSystem{remote: true}, nil
}
