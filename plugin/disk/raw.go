package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// readOnlyView returns a loop device that reads d. A read-only mount of a device's file would not stop a write.
func (n *Node) readOnlyView(d device) (device, error) {
	// A new device shows before it can be opened or has its size, and a view keeps the size that it first sees.
	p, err := d.probe(os.O_RDONLY)
	if err != nil {
		return d, err
	}
	defer p.close()
	f, err := os.Open(d.path) // the probe's file allows only whole sectors
	if err != nil {
		return d, unreadable(d, err)
	}
	defer f.Close()
	name, err := n.Loops.Attach(f)
	if err != nil {
		return d, err
	}
	return deviceNamed(name)
}

// bindDevice puts a device on the file target.
func bindDevice(d device, target string) error {
	f, err := os.OpenFile(target, os.O_CREATE|os.O_RDONLY|unix.O_NOFOLLOW, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = mount.MakeTarget(target) // it names the mend
		return err
	}
	if err != nil {
		return err
	}
	if err := errors.Join(f.Close(), unix.Mount(d.path, target, "", unix.MS_BIND, "")); err != nil {
		_ = unix.Unlink(target)
		return fmt.Errorf("cannot put %s on %s: %w", d.path, target, err)
	}
	return nil
}

// occupant returns the number of the device that is on target, either raw or with its file system.
func occupant(target string) (number uint64, raw, occupied bool) {
	var info unix.Stat_t
	if err := unix.Lstat(target, &info); err == nil && info.Mode&unix.S_IFMT != unix.S_IFDIR {
		raw = info.Mode&unix.S_IFMT == unix.S_IFBLK
		return info.Rdev, raw, raw
	}
	// Any doubt counts as mounted, since a device that is taken for unused is released.
	mounted, err := mount.IsMounted(target)
	return info.Dev, false, mounted || err != nil
}

// vacate unmounts target, and removes the folder or the empty file that was mounted on.
func vacate(ctx context.Context, target string) error {
	if _, err := mount.Remove(ctx, target, false); err != nil {
		return err
	}
	switch info, err := os.Lstat(target); {
	case err != nil:
	case info.Mode()&fs.ModeDevice != 0:
		return volume.Refused.Errorf("cannot unmount %s: %w; end the processes that `fuser -v` lists for it", target, mount.ErrBusy)
	case info.Mode().IsRegular() && info.Size() == 0:
		return os.Remove(target)
	}
	return nil
}
