package share

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// holdPatience is how long an unpublish waits for its hold to go. After that the hold is dropped in the background.
const holdPatience = 3 * time.Second

// Unpublish unmounts the target, whatever is mounted there and whatever state its server is in.
func (d *Driver) Unpublish(ctx context.Context, id, target string) error {
	path := d.Orchestrator.HostPath(target)
	u, noted := d.journal.get(id, target)
	unlock, err := d.targets.Lock(ctx, path)
	if err != nil {
		return err
	}
	wasMounted, err := mount.Remove(ctx, path, false)
	if errors.Is(err, mount.ErrBusy) && noted && d.unresponsive(ctx, u) {
		_, err = mount.Remove(ctx, path, true) // its users are stuck in the kernel, and cannot let go
	}
	if unlock(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, holdPatience)
	defer cancel()
	if noted {
		u.ended = true
		if d.journal.end(u); u.Hold == "" || d.currentMonitor(u.Store).stalledFor() < holdPatience {
			err = d.finish(ctx, u)
		}
	} else if wasMounted && volume.Ours(id) {
		err = d.dropUnnoted(ctx, id, target)
	}
	if err != nil {
		d.Log.Warn("unmounted, but cannot drop the hold yet", "volume", id, "error", err)
	}
	return nil
}

func (d *Driver) unresponsive(ctx context.Context, u use) bool {
	ctx, cancel := context.WithTimeout(ctx, holdPatience)
	defer cancel()
	_, err := d.statfs(ctx, u.Store, d.Orchestrator.HostPath(u.Target))
	return err != nil
}

// dropUnnoted drops the hold of a mount that the journal does not know, because the data folder was lost.
func (d *Driver) dropUnnoted(ctx context.Context, id, target string) error {
	_, err := withVolume(ctx, d, volume.Ref{ID: id}, func(e *entry) (none, error) {
		if _, again := d.journal.get(id, target); again {
			return none{}, nil
		}
		return none{}, e.describeHolds(func(hs holds, h layout.Hold, _ volume.Hold) error {
			if h.Mount != d.mountDigest(target) {
				return nil
			}
			return hs.Unlink(h.String())
		})
	})
	return err
}

// Stats returns the room in a mounted volume: its quota if it has one, and otherwise its whole file system's.
func (d *Driver) Stats(ctx context.Context, id, target string) (volume.Stats, error) {
	path := d.Orchestrator.HostPath(target)
	u, noted := d.journal.get(id, target)
	if mounted, err := mount.IsMounted(path); err != nil || !mounted || !noted {
		return volume.Stats{}, volume.NotFound.Errorf("volume %.200q is not mounted on %s; give the path that it was published on", id, target)
	}
	return d.statfs(ctx, u.Store, path)
}

func (d *Driver) statfs(ctx context.Context, label, path string) (volume.Stats, error) {
	return work(ctx, d.monitor(label), "", func() (volume.Stats, error) {
		var info unix.Statfs_t
		err := unix.Statfs(path, &info)
		return StatsOf(&info), err
	})
}
