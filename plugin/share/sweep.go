package share

import (
	"context"
	"errors"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// over reports whether the mount or the copy is gone. The caller has the volume's lock, so no publish is half done.
func (d *Driver) over(u use) bool {
	if d.state.othersRunning(u.Process) && !u.ended {
		return false
	}
	if u.Copy {
		return u.ended || u.Process != d.state.process
	}
	mounted, err := mount.IsMounted(d.Orchestrator.HostPath(u.Target))
	return err == nil && !mounted
}

// finish drops the hold of a use that is over, and then forgets the use.
func (d *Driver) finish(ctx context.Context, u use) error {
	if u.Hold == "" {
		if over := d.over(u); over && (u.ended || u.Process != d.state.process || time.Since(u.noted) > d.stallAfter()) {
			d.journal.remove(u)
		} else if !over {
			d.journal.setEnded(u, false)
		}
		return nil
	}
	id, err := u.entry()
	if err != nil {
		return err
	}
	_, err = work(ctx, d.monitor(u.Store), lockName(id), func() (none, error) {
		u, ok := d.journal.get(u.ID, u.Target)
		over := ok && d.over(u)
		if !u.Copy {
			d.journal.setEnded(u, over) // a publish may have followed the unpublish
		}
		if !over {
			return none{}, nil
		}
		return none{}, d.revisit(d.life, u, func(st *store, id volume.ID) error { return st.unhold(id, u) })
	})
	return err
}

// unhold removes a use's hold and its note.
func (st *store) unhold(id volume.ID, u use) error {
	err := st.whenClosed(func() error { return st.removeHold(id, u.Hold) }, busy)
	if err == nil {
		st.d.journal.remove(u)
	}
	return err
}

// removeHold succeeds only if the hold is gone, or its folder is.
func (st *store) removeHold(id volume.ID, name string) error {
	dir, err := st.dir(layout.EntryPath(id) + "/" + layout.HoldsDir)
	if err == nil {
		defer dir.Close()
		err = dir.Unlink(name)
	}
	if !missing(err) {
		return err
	}
	entry, err := st.entryDir(id, false)
	if errors.Is(err, volume.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer entry.Close()
	return st.checkSealed(entry)
}

// sweep drops the holds of mounts that went without an unpublish: by a reboot, a crash or an operator's umount.
func (d *Driver) sweep() {
	d.journal.load()
	uses := d.journal.all()
	if len(uses) == 0 {
		return
	}
	points, err := mount.Points()
	if err != nil {
		d.Log.Warn("cannot read the mount table", "error", err)
		return
	}
	suspects := map[string][]use{}
	for _, u := range uses {
		if u.ended || !points[d.Orchestrator.HostPath(u.Target)] {
			suspects[u.Store] = append(suspects[u.Store], u)
		}
	}
	for label, uses := range suspects {
		d.chores.Once("sweep "+d.monitor(label).name(), func() { d.finishAll(d.life, uses) })
	}
}

// finishAll finishes those of the uses that are over, for as long as ctx lasts.
func (d *Driver) finishAll(ctx context.Context, uses []use) {
	for _, u := range uses {
		if err := d.finish(ctx, u); ctx.Err() != nil {
			return
		} else if err != nil {
			d.Log.Warn("cannot drop a hold yet", "volume", u.ID, "error", err)
		}
	}
}

func (d *Driver) dropIdle() { d.cache.DropIdle(d.life, d.idleAfter(), d.journal.mounts()) }
