package share

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// published reports whether data is mounted on the target already. A mount there that has gone stale is removed.
func (d *Driver) published(ctx context.Context, p *publication, u use, data tree.Dir) (bool, error) {
	if mounted, err := mount.IsMounted(p.path); err != nil || !mounted {
		return false, nil // making the target reports what is wrong with it
	}
	var there unix.Statx_t
	var thereFS unix.Statfs_t
	// From its cache, a network client would describe a folder that its server has replaced.
	err := errors.Join(unix.Statfs(p.path, &thereFS), unix.Statx(unix.AT_FDCWD, p.path, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &there))
	if err != nil && (missing(err) || errors.Is(err, unix.EACCES) || volume.KindOf(err) == volume.Unreachable) { // EACCES: a login that has ended
		_, err = mount.Remove(ctx, p.path, true)
		return false, err
	}
	want, wantErr := data.Stat("")
	if err := errors.Join(err, wantErr); err != nil {
		return false, err
	}
	// A rotated secret leads to the same folder on another device, which only the journal can vouch for.
	_, noted := d.journal.get(p.ID, p.Target)
	same := (there.Ino == want.Ino || sameHandle(p.path, data)) && (noted || unix.Mkdev(there.Dev_major, there.Dev_minor) == want.Dev)
	if !same && p.site.ByName {
		var wantFS unix.Statfs_t
		same = unix.Fstatfs(data.FD(), &wantFS) == nil && thereFS.Type == wantFS.Type && d.journal.alone(u)
	}
	if !same {
		return false, volume.Exists.Errorf("something else is mounted on %s; unmount it first", p.Target)
	}
	if readOnly := thereFS.Flags&unix.ST_RDONLY != 0; readOnly != p.ReadOnly {
		return false, volume.Exists.Errorf("the volume is already mounted on %s with read-only set to %t; unpublish it first", p.Target, readOnly)
	}
	return true, nil
}

// sameHandle knows a folder where its number does not: BeeGFS gives the root of every bind the number of its own root.
func sameHandle(path string, dir tree.Dir) bool {
	there, _, thereErr := unix.NameToHandleAt(unix.AT_FDCWD, path, 0)
	want, _, wantErr := unix.NameToHandleAt(dir.FD(), "", unix.AT_EMPTY_PATH)
	return thereErr == nil && wantErr == nil && slices.Equal(there.Bytes(), want.Bytes())
}
