package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Attribute returns a file of sysfs without the space around it, or nothing.
func Attribute(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(data))
}

// device is a block device that the kernel has, and whose file in /dev leads to it.
type device struct {
	name, path string
	number     uint64
}

func deviceNamed(name string) (device, error) {
	d := device{name: name, path: "/dev/" + name}
	var info unix.Stat_t
	err := unix.Stat(d.path, &info)
	d.number = info.Rdev
	if err != nil || info.Mode&unix.S_IFMT != unix.S_IFBLK || d.attribute("dev") != fmt.Sprintf("%d:%d", unix.Major(d.number), unix.Minor(d.number)) {
		return d, volume.Unreachable.Errorf("the device %s is missing; if the plugin runs in a container, give it the host's /dev", d.path)
	}
	return d, nil
}

func (d device) attribute(name string) string { return Attribute("/sys/class/block", d.name, name) }

func (d device) writable() bool { return d.attribute("ro") == "0" }

// open passes by the page cache, which may be out of date beside a file system or another node.
func (d device) open(flags int) (f *os.File, size int64, err error) {
	if f, err = os.OpenFile(d.path, flags|unix.O_DIRECT, 0); err != nil {
		return nil, 0, err
	}
	if size, err = f.Seek(0, io.SeekEnd); err != nil {
		_ = f.Close()
	}
	return f, size, err
}

func (d device) size() int64 {
	sectors, _ := strconv.ParseInt(d.attribute("size"), 10, 64)
	return sectors * 512
}

func (d device) flush() error {
	f, _, err := d.open(os.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// claimed reports whether a file system, in any mount namespace, or another device is on top of it.
func (d device) claimed() bool {
	fd, err := unix.Open(d.path, unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EBUSY)
}

// openedBy returns a process that has the device open, or nothing. The user of a raw device lays no claim to it.
func (d device) openedBy() (pid string) {
	descriptors, _ := filepath.Glob(host.Path("/proc") + "/[0-9]*/fd/*")
	for _, path := range descriptors {
		var info unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &info)
		if err == nil && info.Mode&unix.S_IFMT == unix.S_IFBLK && unix.Mkdev(info.Rdev_major, info.Rdev_minor) == d.number {
			return filepath.Base(filepath.Dir(filepath.Dir(path)))
		}
	}
	return ""
}
