package share

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// monitor is what this process knows about one store. All of it can be lost without harm.
type monitor struct {
	label string
	slots chan struct{}
	locks *volume.Locks
	// copySlots bounds the copies that run at once.
	copySlots chan struct{}

	mu       sync.Mutex
	running  int
	moved    time.Time // when work last began on an idle store, or last got anywhere
	asked    time.Time
	lastSite *site // the last way in that worked
	lastUsed time.Time
	unsynced *site // set once a copy has been made that had to be synced
	stamp    fileStamp
	id       string
	sighting sighting
	paged    shelfKeys
	beats    map[string]time.Time // our own, by holder
	watch    layout.Watch         // other nodes'

	address    string
	listFailed time.Time
	way        string // the cached mount that the config leads to, if the back end has a Condition
	condition  volume.Health
	health     volume.Health
	checking   chan struct{} // closed when the running check ends
	checkBegan time.Time
	deniedAt   time.Time
	deniedAs   string
	reclaimAt  time.Time // zero if nothing is known to be waiting
	stuck      error     // why the trash could not be emptied
}

// fileStamp tells one version of a file from another.
type fileStamp struct {
	inode    uint64
	size     int64
	modified unix.Timespec
}

func newMonitor(label string, locks *volume.Locks) *monitor {
	return &monitor{
		label: label, locks: locks, slots: make(chan struct{}, workersPerStore), copySlots: make(chan struct{}, copiesPerStore),
		beats: map[string]time.Time{}, reclaimAt: time.Now(),
	}
}

func (d *Driver) monitor(label string) *monitor {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.monitors[label]
	if m == nil {
		m = newMonitor(label, new(volume.Locks))
		d.monitors[label] = m
	}
	m.locked(func() { m.asked = time.Now() })
	return m
}

// name differs for a monitor and its successor.
func (m *monitor) name() string { return fmt.Sprintf("%s %p", m.label, m) }

func (m *monitor) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *monitor) begin() {
	m.locked(func() {
		if m.running++; m.running == 1 {
			m.moved = time.Now()
		}
	})
}

func (m *monitor) end() { m.locked(func() { m.running, m.moved = m.running-1, time.Now() }) }

func (m *monitor) progress() { m.locked(func() { m.moved = time.Now() }) }

// stalledFor returns how long work has been waiting with none getting anywhere.
func (m *monitor) stalledFor() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running == 0 {
		return 0
	}
	return time.Since(m.moved)
}

func (m *monitor) used(s *site) { m.locked(func() { m.lastSite, m.lastUsed = s, time.Now() }) }

func (m *monitor) identity(stamp fileStamp) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stamp != stamp {
		return ""
	}
	return m.id
}

func (m *monitor) identified(stamp fileStamp, id string) {
	m.locked(func() { m.stamp, m.id = stamp, id })
}

// reclaimBy asks for a look at the trash no later than at.
func (m *monitor) reclaimBy(at time.Time) {
	m.locked(func() {
		if m.reclaimAt.IsZero() || at.Before(m.reclaimAt) {
			m.reclaimAt = at
		}
	})
}
