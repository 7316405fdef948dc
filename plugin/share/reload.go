package share

import (
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// reloads remembers the config that the monitors were last brought in line with.
type reloads struct {
	mu   sync.Mutex
	seen *config.Config
}

// currentMonitor returns a store's monitor as the config in force has it, so that a reload counts from the next call.
func (d *Driver) currentMonitor(label string) *monitor {
	d.reloads.mu.Lock()
	defer d.reloads.mu.Unlock()
	if current := d.Config.Current(); d.reloads.seen != current {
		d.reloads.seen = current
		for _, watched := range d.watched() {
			if s, err := d.siteOf(watched); err == nil {
				d.track(s)
			}
		}
	}
	return d.monitor(label)
}

// track notes where a store is now, and returns its monitor. That is a new one if the old one's work leads elsewhere.
func (d *Driver) track(s *site) *monitor {
	var way string
	if s.Condition != nil {
		way = d.cache.Key(s.Remote)
	}
	old := d.monitor(s.label())
	m := old
	old.locked(func() {
		switch {
		// What is stuck on the store's old server must not hold up its new one.
		case old.address != "" && old.address != s.Address:
			m = newMonitor(old.label, new(volume.Locks))
		// Work that waits on a client with an old secret waits for many minutes, and says nothing about the new one.
		case old.way != "" && old.way != way && old.running > 0:
			m = newMonitor(old.label, old.locks)
			m.lastSite, m.lastUsed = old.lastSite, old.lastUsed
		}
		m.address, m.way, m.asked = s.Address, way, time.Now()
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.monitors[m.label] == old {
		d.monitors[m.label] = m
	}
	return m
}
