package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	surveyTick = time.Second
	// A round, and the walk of each volume, is followed by a rest of this many times its length.
	restFactor       = 9
	minRest, maxRest = time.Minute, 30 * time.Minute
	quietAfter       = time.Second // calls have stopped when none has ended for this long
	leaseTerm        = 3 * time.Minute
	renewEvery       = time.Minute

	// A walk looks at a batch of files and then pauses: 500 files a second on a shared store, 10,000 on a node's own.
	batch                   = 50
	sharedPause, localPause = 100 * time.Millisecond, 5 * time.Millisecond
	busyPause               = time.Second // the pause while calls are coming
	costOfVolume            = 5           // what reaching a volume costs, in files
)

var errDeposed = errors.New("another plugin measures this store now")

// measured is a volume in the survey.
type measured struct {
	id, name string
	capacity int64
	enforced bool
	took     time.Duration // its last walk; for the store's goroutine alone
	usage    atomic.Pointer[Usage]
}

// results is a store's volumes, in the order of their IDs.
type results []*measured

func (r results) find(id string) *measured {
	if i, ok := slices.BinarySearchFunc(r, id, func(m *measured, id string) int { return cmp.Compare(m.id, id) }); ok {
		return r[i]
	}
	return nil
}

// survey measures volumes in the background. No request waits for it or makes it work harder.
type survey struct {
	inspector volume.Inspector
	calls     *Calls
	log       hclog.Logger
	mu        sync.Mutex
	walkers   map[string]*walker
}

func newSurvey(inspector volume.Inspector, calls *Calls, log hclog.Logger) *survey {
	return &survey{inspector: inspector, calls: calls, log: log, walkers: map[string]*walker{}}
}

func (s *survey) results(store string) results {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.walkers[store]; w != nil {
		return w.current()
	}
	return nil
}

// stores lists the stores that this plugin measures.
func (s *survey) stores() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.walkers)), func(store string) bool {
		return s.walkers[store].results.Load() == nil
	})
}

func (s *survey) run(ctx context.Context) {
	for pace.Sleep(ctx, surveyTick) {
		s.tick(ctx)
	}
}

// tick gives each store a goroutine of its own, so that a dead server holds up no other.
func (s *survey) tick(ctx context.Context) {
	stores := s.inspector.Health()
	s.mu.Lock()
	defer s.mu.Unlock()
	walkers := make(map[string]*walker, len(stores))
	reached := map[string]bool{} // two names may lead to one store
	for _, store := range stores {
		if store.StoreID != "" && reached[store.StoreID] {
			continue
		}
		reached[store.StoreID] = true
		w := s.walkers[store.Store]
		if w == nil {
			w = &walker{survey: s, store: store.Store}
		}
		walkers[store.Store] = w
		// A store gets its identity with its first volume, and the check that shows it may be seconds away.
		known := store.StoreID != "" || !store.Shared && store.Bytes > 0
		if known && store.State != volume.Critical && w.busy.CompareAndSwap(false, true) {
			go w.step(ctx, store.Shared)
		}
	}
	s.walkers = walkers
}

// walker measures one store. All but its atomic fields belong to whoever has set busy.
type walker struct {
	survey  *survey
	store   string
	busy    atomic.Bool
	results atomic.Pointer[results] // nil while another plugin measures

	shared, elected bool
	asked           time.Time // for the lease
	began, ended    time.Time // the last round
	files           int       // since the last pause
}

func (w *walker) current() results {
	if r := w.results.Load(); r != nil {
		return *r
	}
	return nil
}

func (w *walker) step(ctx context.Context, shared bool) {
	defer w.busy.Store(false)
	w.shared = shared
	err := w.lead(ctx)
	if err == nil && w.due(time.Now()) {
		w.began = time.Now()
		err = w.round(ctx)
		w.ended = time.Now()
	}
	if errors.Is(err, errDeposed) {
		w.results.Store(nil)
	} else if err != nil && ctx.Err() == nil {
		w.survey.log.Debug("cannot measure volumes", "store", w.store, "error", err)
	}
}

// lead takes or renews the lease that makes this plugin the only one to measure a shared store.
func (w *walker) lead(ctx context.Context) error {
	if !w.shared {
		return nil
	}
	if time.Since(w.asked) >= renewEvery {
		w.asked = time.Now()
		elected, err := w.survey.inspector.Elect(ctx, w.store, leaseTerm)
		if err != nil {
			return err
		}
		w.elected = elected
	}
	if !w.elected {
		return errDeposed
	}
	return nil
}

// due starts a round early once calls have changed something, and never lets them put one off for long.
func (w *walker) due(now time.Time) bool {
	rest := min(restFactor*w.ended.Sub(w.began), maxRest)
	changed := w.survey.calls.lastChange()
	switch {
	case now.Sub(changed) < quietAfter:
		return now.Sub(w.ended) >= max(rest, 5*minRest) && now.Sub(w.survey.calls.start) >= minRest
	case changed.After(w.began):
		return now.Sub(w.ended) >= rest
	default:
		return now.Sub(w.ended) >= max(rest, minRest)
	}
}

func (w *walker) round(ctx context.Context) error {
	queue, err := w.list(ctx)
	if err != nil {
		return err
	}
	// New and small volumes do not wait behind a huge one.
	slices.SortStableFunc(queue, func(a, b *measured) int { return cmp.Compare(a.took, b.took) })
	for _, m := range queue {
		if old := m.usage.Load(); old != nil && time.Since(old.Measured) < restFactor*m.took {
			continue
		}
		w.files += costOfVolume
		if err := w.pace(ctx); err != nil {
			return err
		}
		began := time.Now()
		usage, err := w.survey.inspector.Usage(ctx, m.id, w.pace)
		m.took = time.Since(began)
		switch kind := volume.KindOf(err); {
		case err == nil:
			m.usage.Store(&Usage{Bytes: usage.Bytes, Files: usage.Files, Measured: time.Now()})
		case errors.Is(err, errDeposed), kind == volume.Unreachable && w.sick(), kind == volume.TimedOut:
			return err
		default:
			w.survey.log.Debug("cannot measure a volume", "volume", m.id, "error", err)
		}
	}
	return nil
}

// sick tells a store that has gone from one volume that cannot be read, which must not keep the others from their turn.
func (w *walker) sick() bool {
	return slices.ContainsFunc(w.survey.inspector.Health(), func(h volume.Health) bool { return h.Store == w.store && h.State == volume.Critical })
}

func (w *walker) list(ctx context.Context) (results, error) {
	details, err := w.survey.inspector.Volumes(ctx, w.store)
	if err != nil {
		return nil, err
	}
	old, next := w.current(), make(results, len(details))
	for i, d := range details {
		next[i] = &measured{id: d.ID, name: d.Name, capacity: d.Capacity, enforced: d.SizeEnforced}
		if m := old.find(d.ID); m != nil {
			next[i].took = m.took
			next[i].usage.Store(m.usage.Load())
		}
	}
	slices.SortFunc(next, func(a, b *measured) int { return cmp.Compare(a.id, b.id) })
	w.results.Store(&next)
	return slices.Clone(next), nil
}

func (w *walker) pace(ctx context.Context) error {
	if w.files++; w.files < batch {
		return nil
	}
	w.files = 0
	pause := localPause
	switch {
	case time.Since(w.survey.calls.lastChange()) < quietAfter:
		pause = busyPause
	case w.shared:
		pause = sharedPause
	}
	if !pace.Sleep(ctx, pause) {
		return ctx.Err()
	}
	return w.lead(ctx)
}
