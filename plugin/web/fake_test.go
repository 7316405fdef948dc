package web

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// fakeStore stands in for a file server, and counts what it is asked.
type fakeStore struct {
	mu       sync.Mutex
	health   volume.Health
	files    map[string]int64 // by volume name
	leader   *fakeDriver
	until    time.Time
	hang     chan struct{} // if set, listings wait for it
	flaky    atomic.Bool   // fails the next election
	listings atomic.Int64
	visits   atomic.Int64
}

func newStore(name string, shared bool, files map[string]int64) *fakeStore {
	health := volume.Health{Store: name, Named: true, StoreID: name, Shared: shared, State: volume.Passing, Reason: "fine", Bytes: 1000, Free: 400}
	return &fakeStore{health: health, files: files}
}

func (s *fakeStore) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// fakeDriver is one plugin's view of some stores.
type fakeDriver struct {
	volume.Inspector
	stores []*fakeStore
}

func (d *fakeDriver) store(name string) *fakeStore {
	return d.stores[slices.IndexFunc(d.stores, func(s *fakeStore) bool { return s.health.Store == name })]
}

func (d *fakeDriver) Health() (all []volume.Health) {
	for _, s := range d.stores {
		s.change(func() { all = append(all, s.health) })
	}
	return all
}

func (*fakeDriver) Copies() []volume.Copy {
	return []volume.Copy{{Kind: "clone", Name: "payroll-copy"}}
}

func (*fakeDriver) Mounts() []volume.Mount {
	return []volume.Mount{{ID: "payroll", Target: "/payroll"}}
}

func (d *fakeDriver) Elect(_ context.Context, store string, term time.Duration) (won bool, _ error) {
	s := d.store(store)
	if s.flaky.Swap(false) {
		return false, syscall.EIO
	}
	s.change(func() {
		if won = s.leader == d || time.Now().After(s.until); won {
			s.leader, s.until = d, time.Now().Add(term)
		}
	})
	return won, nil
}

func (d *fakeDriver) Volumes(_ context.Context, store string) (details []volume.Detail, _ error) {
	s := d.store(store)
	s.listings.Add(1)
	if s.hang != nil {
		<-s.hang
	}
	s.change(func() {
		for name := range s.files {
			details = append(details, volume.Detail{ID: fmt.Sprintf("%q %q", store, name), Name: name, Store: store, Capacity: 500})
		}
	})
	return details, nil
}

func (d *fakeDriver) Usage(ctx context.Context, id string, pace func(context.Context) error) (usage volume.Usage, _ error) {
	var store, name string
	if _, err := fmt.Sscanf(id, "%q %q", &store, &name); err != nil {
		return usage, err
	}
	if name == "damaged" {
		return usage, syscall.EIO
	}
	s := d.store(store)
	s.change(func() { usage = volume.Usage{Files: s.files[name], Bytes: 10 * s.files[name]} })
	for range usage.Files {
		if err := pace(ctx); err != nil {
			return volume.Usage{}, err
		}
		s.visits.Add(1)
	}
	return usage, nil
}
