package share

import (
	"context"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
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
			d.chores.Once("beat "+key.store+key.holder+way, func() {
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
