// Package loop makes files, and read-only views of devices, into block devices.
package loop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// backing is what a loop device reads: a file by its device and inode, or a block device by its number alone.
type backing struct{ device, inode uint64 }

func backingOf(status *unix.LoopInfo64) backing {
	if status.Rdevice != 0 {
		return backing{device: status.Rdevice}
	}
	return backing{status.Device, status.Inode}
}

// Table finds loop devices by what they read. The kernel is its only record: it asks about every device once, and
// about the one that it remembers at each use. The zero value is ready.
type Table struct {
	mu    sync.Mutex
	names map[backing]string
}

func control(name string, flags int, call func(fd int) error) error {
	fd, err := unix.Open("/dev/"+name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return call(fd)
}

func statusOf(name string) (status *unix.LoopInfo64, err error) {
	err = control(name, unix.O_RDONLY, func(fd int) (err error) {
		status, err = unix.IoctlLoopGetStatus64(fd)
		return err
	})
	return status, err
}

func (t *Table) scan() {
	t.names = map[backing]string{}
	bound, _ := filepath.Glob("/sys/block/loop*/loop")
	for _, path := range bound {
		name := filepath.Base(filepath.Dir(path))
		status, err := statusOf(name)
		if err == nil && status.Offset == 0 && status.Sizelimit == 0 && (status.Rdevice != 0) == (status.Flags&unix.LO_FLAGS_READ_ONLY != 0) {
			t.names[backingOf(status)] = name
		}
	}
}

func (t *Table) find(of backing) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.names == nil {
		t.scan()
	}
	if name := t.names[of]; name != "" {
		if status, err := statusOf(name); err == nil && backingOf(status) == of {
			return name
		}
		delete(t.names, of)
	}
	return ""
}

// On returns the name of the writable device that reads the file, or nothing.
func (t *Table) On(file *unix.Stat_t) string { return t.find(backing{file.Dev, file.Ino}) }

// Over returns the name of the read-only device that reads the block device of that number, or nothing.
func (t *Table) Over(number uint64) string { return t.find(backing{device: number}) }

// Attach returns the device that reads f, which it makes if there is none. A file gets a writable device, and a block
// device a read-only one.
func (t *Table) Attach(f *os.File) (string, error) {
	var info unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &info); err != nil {
		return "", err
	}
	of, readOnly := backing{info.Dev, info.Ino}, info.Mode&unix.S_IFMT == unix.S_IFBLK
	if readOnly {
		of = backing{device: info.Rdev}
	}
	if name := t.find(of); name != "" {
		return name, keep(name, of)
	}
	// Two devices on one file would be two file systems on one disk. A device keeps f open, and so keeps this lock.
	if !readOnly && errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.scan()
		return "", volume.Unreachable.Errorf("another program has locked %s; see `lslocks` and `losetup -j`", f.Name())
	}
	return t.attach(f, readOnly)
}

// keep calls off the end of a device that was detached while it was open.
func keep(name string, of backing) error {
	err := control(name, unix.O_RDONLY, func(fd int) error {
		status, err := unix.IoctlLoopGetStatus64(fd)
		if err == nil && backingOf(status) != of {
			err = unix.ENXIO
		}
		if err != nil || status.Flags&unix.LO_FLAGS_AUTOCLEAR == 0 {
			return err
		}
		status.Flags &^= unix.LO_FLAGS_AUTOCLEAR
		return unix.IoctlLoopSetStatus64(fd, status)
	})
	if errors.Is(err, unix.ENXIO) {
		return volume.Unreachable.Errorf("the device /dev/%s has just ended; try again", name)
	}
	return err
}

func (t *Table) attach(f *os.File, readOnly bool) (name string, err error) {
	var status *unix.LoopInfo64
	t.mu.Lock() // two that ask for a free device get the same one
	defer t.mu.Unlock()
	if t.names == nil {
		t.scan()
	}
	err = control("loop-control", unix.O_RDWR, func(fd int) error {
		for range 100 {
			number, err := unix.IoctlRetInt(fd, unix.LOOP_CTL_GET_FREE)
			if err != nil {
				return err
			}
			name = "loop" + strconv.Itoa(number)
			if status, err = configure(name, f, readOnly); !errors.Is(err, unix.EBUSY) {
				return err
			}
		}
		return volume.Unreachable.Errorf("other programs keep taking the free loop device; try again")
	})
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, os.ErrPermission):
		return "", volume.Unsupported.Errorf("cannot get a loop device: %v; run `modprobe loop` on the host, and the plugin as root, in a container with `privileged = true` and the host's /dev", err)
	case err != nil:
		return "", fmt.Errorf("cannot get a loop device: %w", err)
	}
	t.names[backingOf(status)] = name
	return name, nil
}

// configure asks for direct I/O, so that the data is not cached twice. The sector size stays what file systems were made with.
func configure(name string, f *os.File, readOnly bool) (status *unix.LoopInfo64, err error) {
	config := unix.LoopConfig{Fd: uint32(f.Fd()), Size: 512, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_DIRECT_IO}}
	mode := unix.O_RDWR
	if readOnly {
		mode = unix.O_RDONLY
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	err = control(name, mode, func(fd int) error {
		err := unix.IoctlLoopConfigure(fd, &config)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTTY) { // before Linux 5.8
			if err = unix.IoctlSetInt(fd, unix.LOOP_SET_FD, int(f.Fd())); err == nil {
				_ = unix.IoctlSetInt(fd, unix.LOOP_SET_DIRECT_IO, 1)
			}
		}
		if err == nil {
			status, err = unix.IoctlLoopGetStatus64(fd)
		}
		return err
	})
	return status, err
}

// Rescan makes a device take the present size of what it reads.
func Rescan(name string) error {
	return control(name, unix.O_RDONLY, func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) })
}

// DetachFrom is DetachOver for the device that reads a file.
func (t *Table) DetachFrom(file *unix.Stat_t) error { return t.detach(backing{file.Dev, file.Ino}) }

// DetachOver ends the device that Over returns. If that is still open it fails, and the kernel ends it at its last close.
func (t *Table) DetachOver(number uint64) error { return t.detach(backing{device: number}) }

func (t *Table) detach(of backing) error {
	name := t.find(of)
	if name == "" {
		return nil
	}
	err := control(name, unix.O_RDONLY, func(fd int) error {
		// While this is open, the device cannot end and be given to another file.
		if status, err := unix.IoctlLoopGetStatus64(fd); err != nil || backingOf(status) != of {
			return err
		}
		return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
	})
	if err != nil && !errors.Is(err, unix.ENXIO) {
		return fmt.Errorf("cannot detach /dev/%s: %w", name, err)
	}
	if t.find(of) != "" {
		return volume.Unreachable.Errorf("the device /dev/%s is still open, so it stays; end the processes that `fuser -v /dev/%[1]s` lists", name)
	}
	return nil
}
