package share

import (
	"fmt"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// renewed returns the way to the same store under the config that is now in force.
func (d *Driver) renewed(s *site) *site {
	current := d.Config.Current()
	if s.Settings.Config == current {
		return s
	}
	fresh := *s
	fresh.Settings.Config = current
	var err error
	if fresh.Location, err = d.Backend.Locate(fresh.Settings); err != nil {
		return s
	}
	return &fresh
}

// sound notes what the kernel's client says of a store's servers, which it knows even while every call to them
// waits. It returns the store's monitor, which is a new one if a reload has moved the store.
func (d *Driver) sound(label string) *monitor {
	m := d.monitor(label)
	s, err := d.siteOf(label)
	if err != nil {
		return m
	}
	var way string
	if s.Condition != nil {
		way = d.cache.Key(s.Remote)
	}
	var fresh *monitor
	m.locked(func() {
		// What is stuck on the store's old server must not hold up its new one.
		if m.address != "" && m.address != s.Address {
			fresh = newMonitor(label, new(volume.Locks))
			return
		}
		// Work that waits on a client with an old secret waits for many minutes, and says nothing about the new one.
		if m.way != "" && m.way != way && m.running > 0 {
			fresh = newMonitor(label, m.locks)
			fresh.lastSite, fresh.lastUsed, fresh.asked = m.lastSite, m.lastUsed, time.Now()
		}
	})
	if fresh != nil {
		m = fresh
		d.mu.Lock()
		d.monitors[label] = m
		d.mu.Unlock()
	}
	if m.locked(func() { m.address = s.Address }); s.Condition == nil {
		return m
	}
	state, reason := s.Condition(d.cache.Point(way))
	m.locked(func() {
		m.way, m.condition = way, volume.Health{State: state, Cause: volume.Unreachable, Reason: fmt.Sprintf("store %q: %s", label, reason)}
	})
	return m
}

// withCondition lets the client's word stand where it is as bad as the check's, since it names the server.
func (m *monitor) withCondition(health volume.Health) volume.Health {
	m.locked(func() {
		if c := m.condition; c.State == volume.Critical || c.State == volume.Warning && health.State == volume.Passing {
			health.State, health.Cause, health.Reason = c.State, c.Cause, c.Reason
		}
	})
	return health
}
