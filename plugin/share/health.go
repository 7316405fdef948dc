package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// nearlyFull is the share of a store's bytes or inodes, in percent, below which its free room is worth a warning.
const nearlyFull = 5

func (d *Driver) allMonitors() []*monitor {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.monitors))
}

// watched returns the labels of the stores that have a health: the named ones, and the inline ones in use.
func (d *Driver) watched() []string {
	labels := map[string]bool{}
	for name := range d.Config.Current().Stores {
		labels[name] = true
	}
	inUse := d.journal.stores()
	for _, m := range d.allMonitors() {
		m.locked(func() {
			if m.lastSite != nil && m.lastSite.Name == "" && (inUse[m.label] || time.Since(m.lastUsed) < d.idleAfter()) {
				labels[m.label] = true
			}
		})
	}
	return slices.Sorted(maps.Keys(labels))
}

// recall goes to each inline store that an earlier process used, whose trash and health would be forgotten.
func (d *Driver) recall(controller bool) {
	inUse := d.journal.stores()
	for _, s := range d.sites(nil) {
		if s.Name == "" && inUse[s.label()] {
			d.monitor(s.label()).used(s)
		} else if s.Name == "" && controller {
			// If this fails, the server may be retired or its secrets may come with the next call. Neither is a fault.
			d.chores.Once("recall "+s.label(), func() {
				_, _ = observe(d.life, d, s, func(st *store) (none, error) { return none{}, st.identify() })
			})
		}
	}
}

// patrol starts a check of each watched store, and forgets the stores that nothing has asked for in a long while.
func (d *Driver) patrol() {
	for _, label := range d.watched() {
		d.examine(label, false)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.monitors, func(_ string, m *monitor) (idle bool) {
		m.locked(func() { idle = m.running == 0 && m.lastSite == nil && time.Since(m.asked) > time.Hour })
		return idle
	})
}

// examine takes the client's word on a store, and starts its check.
func (d *Driver) examine(label string, force bool) <-chan struct{} {
	m := d.monitor(label)
	if s, err := d.siteOf(label); err == nil { // else the check says why
		m = d.track(s)
		d.sound(m, s)
	}
	return d.startCheck(m, force)
}

// startCheck returns a channel that is closed when the store's check ends. There is one check at a time.
func (d *Driver) startCheck(m *monitor, force bool) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checking != nil {
		return m.checking
	}
	done := make(chan struct{})
	m.checking, m.checkBegan = done, time.Now()
	go func() {
		defer close(done)
		health, checked := d.checkStore(m, force)
		m.locked(func() {
			if m.checking = nil; checked {
				if health.State != cmp.Or(m.health.State, volume.Passing) {
					d.Log.Warn("a store's health changed", "store", m.label, "state", health.State, "reason", health.Reason)
				}
				m.health = health
			}
		})
	}()
	return done
}

func (d *Driver) checkStore(m *monitor, force bool) (health volume.Health, checked bool) {
	s, err := d.siteOf(m.label)
	if err != nil {
		return volume.Health{State: volume.Critical, Cause: volume.KindOf(err), Reason: err.Error()}, true
	}
	var identity string
	var resting bool
	if s.Remote != nil {
		identity = d.cache.Key(s.Remote)
	}
	// Trying a rejected password every few seconds would lock the account.
	m.locked(func() {
		resting = !force && m.deniedAs != "" && m.deniedAs == identity && time.Since(m.deniedAt) < d.idleAfter()
	})
	if resting {
		if root, mounted := d.cache.Find(identity); mounted {
			root.Close()
		} else {
			return health, false
		}
	}
	m.begin()
	if st, ok := d.borrow(s, m); ok {
		health, err = st.health()
		st.close()
	} else {
		health, err = attempt(d.life, d, s, m, (*store).health)
	}
	m.end()
	m.locked(func() {
		if m.deniedAs = ""; errors.Is(err, volume.Denied) {
			m.deniedAs, m.deniedAt = identity, time.Now()
		}
	})
	if health.Shared = s.Shared; err != nil {
		health.State, health.Cause, health.Reason = volume.Critical, volume.KindOf(err), s.wrap(err).Error()
	}
	return health, true
}

func (st *store) health() (volume.Health, error) {
	stats, readOnly, err := st.space()
	if err == nil {
		err = cmp.Or(st.root.Refresh(), st.identify(), st.vanished())
	}
	if err == nil && st.Lasting != nil {
		err = st.Lasting(st.root)
	}
	if err == nil && readOnly {
		err = volume.Refused.Errorf("%s is read-only; check the disk, and mount it for writing", st.Address)
	}
	room := fmt.Sprintf("%s free of %s", humanize.IBytes(uint64(stats.BytesFree)), humanize.IBytes(uint64(stats.Bytes)))
	health := volume.Health{StoreID: st.id, Bytes: stats.Bytes, Free: stats.BytesFree, State: volume.Warning, Cause: volume.Full}
	var stuck error
	st.monitor.locked(func() { stuck = st.monitor.stuck })
	switch {
	case stats.BytesFree < stats.Bytes/100*nearlyFull:
		health.Reason = "nearly full: " + room + "; make room, for example with `pannier trash purge`"
	case stats.InodesFree < stats.Inodes/100*nearlyFull:
		health.Reason = fmt.Sprintf("nearly full: %d of %d inodes free; make room, for example with `pannier trash purge`", stats.InodesFree, stats.Inodes)
	case stuck != nil:
		health.Cause, health.Reason = volume.Refused, "stuck trash: "+stuck.Error()
	default:
		health.State, health.Cause, health.Reason = volume.Passing, "", room
	}
	return health, err
}

// Health returns the result of each store's last check.
func (d *Driver) Health() []volume.Health {
	var all []volume.Health
	for _, label := range d.watched() {
		m := d.monitor(label)
		var health volume.Health
		m.locked(func() {
			health = m.health
			if waited := time.Since(m.checkBegan); m.checking != nil && waited > d.stallAfter() {
				health.State, health.Cause = volume.Critical, volume.Unreachable
				health.Reason = fmt.Sprintf("store %q is unreachable: it has not answered for %s; check its server or disk, and the network", label, waited.Round(time.Second))
			}
		})
		if health.State == "" {
			health.State, health.Reason = volume.Warning, "not checked yet"
		}
		health = m.withCondition(health)
		health.Store = label
		_, health.Named = d.Config.Current().Stores[label]
		all = append(all, health)
	}
	return all
}

// Check checks every store now. One that has not answered when ctx ends is critical.
func (d *Driver) Check(ctx context.Context) []volume.Health {
	pending := map[string]<-chan struct{}{}
	for _, label := range d.watched() {
		pending[label] = d.examine(label, true)
	}
	ctx, cancel := context.WithTimeout(ctx, d.stallAfter())
	defer cancel()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	all := d.Health()
	for i, health := range all {
		select {
		case <-pending[health.Store]:
		default:
			all[i].State, all[i].Cause = volume.Critical, volume.Unreachable
			all[i].Reason = fmt.Sprintf("store %q: %v", health.Store, errStalled)
			all[i] = d.monitor(health.Store).withCondition(all[i])
		}
	}
	return all
}
