package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// mounted is a disk's file system, mounted for the length of one call. Only the binds that are made from it last, so
// the kernel's own count of them decides when the file system is shut down.
type mounted struct {
	contents
	root tree.Dir
}

// withMounted mounts the file system, or joins the mount that other allocations have. The mount may be writable
// although that was not asked for.
func (n *Node) withMounted(d device, c contents, options mount.Options, write bool, do func(mounted) error) error {
	point, err := os.MkdirTemp(n.binder.Scratch, "")
	if err != nil {
		return errDataDir(err)
	}
	defer func() {
		_ = unix.Unmount(point, unix.MNT_DETACH)
		_ = unix.Rmdir(point)
	}()
	if err := mountOn(point, d, c.fs, slices.Concat(c.fs.options, options), write); err != nil {
		return explainMount(d, c.fs, err)
	}
	root, err := tree.Open(point)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(mounted{c, root})
}

func mountOn(point string, d device, fs *fileSystem, options mount.Options, write bool) error {
	try := func(more ...string) error {
		return mount.FileSystem(fs.name, d.path, point, slices.Concat(options, more))
	}
	// EBUSY says that the file system is mounted the other way.
	if write {
		err := try()
		if errors.Is(err, unix.EBUSY) && try("ro") == nil {
			err = unix.Mount("", point, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, "")
		}
		return err
	}
	err := try("ro")
	switch {
	case errors.Is(err, unix.EBUSY):
		return try()
	case errors.Is(err, unix.EROFS): // passing over the journal would hide what was written last
		return volume.Refused.Errorf("the file system was not unmounted, and a reader may not replay its journal; " +
			"once no other node has it, mount it once as single-node-writer")
	}
	return err
}

// checkClean fails if mounting for reading would write to the disk, as replaying a journal does.
func (n *Node) checkClean(d device, c contents, options mount.Options) error {
	if !d.writable() || d.claimed() {
		return nil // the mount itself cannot write, or joins one
	}
	shared := n.Loops.Over(d.number) != ""
	view, err := n.readOnlyView(d)
	if err == nil {
		err = n.withMounted(view, c, options, false, func(mounted) error { return nil })
	}
	if !shared {
		_ = n.Loops.DetachOver(d.number) // the release tries again
	}
	return err
}

func explainMount(d device, fs *fileSystem, err error) error {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case 0:
		return err
	case unix.EBUSY:
		return errClaimed(d)
	case unix.EACCES, unix.EROFS:
		return volume.Refused.Errorf("the disk (%s) takes no writes, or its file system has stopped after an error; stop its other allocations on this node, or mount it read-only", d.path)
	case unix.EINVAL:
		return volume.Invalid.Errorf("the kernel rejects a mount option, or the %s on %s is damaged; check mount_flags and mountOptions, and see `dmesg`", fs.name, d.path)
	default:
		return volume.Refused.Errorf("cannot mount the %s on %s: %v; see `dmesg`, and repair it with fsck or xfs_repair", fs.name, d.path, errno)
	}
}

func (m mounted) ioctl(call func(fd uintptr) error) error {
	f, err := m.root.OpenFile(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return call(f.Fd())
}

// grow makes the file system fill its disk.
func (m mounted) grow() error {
	blocks := uint64(m.size) / m.super.blockSize
	if blocks <= m.super.blocks {
		return nil
	}
	return m.ioctl(func(fd uintptr) error {
		switch errno := m.fs.grow(fd, m.super, blocks); errno {
		case 0:
			return nil
		case unix.EPERM:
			return volume.Refused.Errorf("the kernel will not grow the %s; the plugin needs CAP_SYS_RESOURCE, and the file system must be free of errors", m.fs.name)
		default:
			return fmt.Errorf("cannot grow the %s: %w; see `dmesg`", m.fs.name, errno)
		}
	})
}

// growUnasked spares what lies behind the file system of a disk that is not known to be ours alone. RAID and DRBD
// keep their records at the end.
func (m mounted) growUnasked(d device, history History) error {
	if end := int64(m.super.blocks * m.super.blockSize); history == Unknown && end < m.size {
		p, err := d.probe(os.O_RDONLY)
		if err != nil {
			return err
		}
		defer p.close()
		tail, err := p.read(max(m.size-sampleSize, end&^(block-1)), sampleSize)
		if err != nil || !allZero(tail) {
			return cmp.Or(err, errors.New("the disk has data behind its file system, so that is not grown over it"))
		}
	}
	return m.grow()
}

// lostAndFound makes initdb and others take a new volume for one that is in use. e2fsck makes it again if need be.
const lostAndFound = "lost+found"

// welcome gives a file system that is as mkfs left it to its owner. The mode, by which it knows one, changes last.
func (m mounted) welcome(values config.Values) error {
	info, err := m.root.Stat("")
	if err != nil || info.Mode&0o7777 != 0o755 || info.Nlink > 3 {
		return err
	}
	names, err := m.root.Names()
	if err != nil || slices.ContainsFunc(names, func(name string) bool { return name != lostAndFound }) {
		return err
	}
	if err := m.root.Rmdir(lostAndFound); errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	owner := config.Values{layout.KeyUID.Name: values.Text(layout.KeyUID), layout.KeyGID.Name: values.Text(layout.KeyGID)}
	if err := share.SetOwner(m.root, owner, -1); err != nil {
		return err
	}
	return share.SetOwner(m.root, values, 0o777)
}
