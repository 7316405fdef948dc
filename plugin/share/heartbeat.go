package share

import (
	"context"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// beatIfDue writes the heartbeat unless it was written lately, so that no hold is ever seen without one.
func (st *store) beatIfDue(holder string) error {
	var last time.Time
	st.monitor.locked(func() { last = st.monitor.beats[st.id+holder] })
	if time.Since(last) < st.d.beatEvery() {
		return nil
	}
	return st.beat(holder)
}

// beat sets the time of the empty file nodes/<holder>.
func (st *store) beat(holder string) error {
	nodes, err := st.folder(layout.NodesDir)
	if err != nil {
		return err
	}
	defer nodes.Close()
	if err = touch(nodes, holder); err != nil {
		if err = st.mark(nodes, holder); err == nil {
			err = touch(nodes, holder)
		}
	}
	if err == nil {
		st.monitor.locked(func() { st.monitor.beats[st.id+holder] = time.Now() })
	}
	return err
}

// beat writes one heartbeat to each store in which this plugin has holds. It takes no worker, so load delays it by no
// more than the quarter of a beat that it gives the holds which are over: a beat vouches for all of a node's holds.
func (d *Driver) beat() {
	type heart struct{ store, holder string }
	ways := map[heart]map[string]use{} // one use for each way that leads there
	ended := map[string][]use{}
	for _, u := range d.journal.all() {
		if u.ended {
			ended[u.Store] = append(ended[u.Store], u)
		} else if h, ok := layout.ParseHold(u.Hold); ok && strings.HasPrefix(h.Holder, d.state.boot) {
			key := heart{u.Store, h.Holder}
			if ways[key] == nil {
				ways[key] = map[string]use{}
			}
			ways[key][u.way()] = u
		}
	}
	for key, uses := range ways {
		for way, u := range uses {
			d.once("beat "+key.store+key.holder+way, func() {
				brief, cancel := context.WithTimeout(d.life, d.beatEvery()/4)
				defer cancel()
				d.finishAll(brief, ended[key.store])
				if err := d.revisit(d.life, u, func(st *store, _ volume.ID) error { return st.beat(key.holder) }); err != nil {
					d.Log.Warn("cannot write the heartbeat, so other nodes may take over this node's volumes", "store", key.store, "error", err)
				}
			})
		}
	}
}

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
	dir, err := st.dir(lockName(id) + "/" + id.Generation + "/" + layout.HoldsDir)
	if err == nil {
		defer dir.Close()
		err = dir.Unlink(u.Hold)
	}
	if missing(err) {
		err = st.confirm(id)
	}
	if err != nil {
		return err
	}
	st.d.journal.remove(u)
	return nil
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
		d.once("sweep "+d.monitor(label).name(), func() { d.finishAll(d.life, uses) })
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
