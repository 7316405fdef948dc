package share

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// workersPerStore bounds the threads that a dead server can pin.
const workersPerStore = 16

type outcome[T any] struct {
	value T
	err   error
}

// work runs task on one of a store's workers, under the named lock if there is one. A system call on a dead server
// cannot be interrupted, so the caller may stop waiting, but the worker keeps its place and its lock until it ends.
func work[T any](ctx context.Context, m *monitor, lock string, task func() (T, error)) (T, error) {
	var zero T
	unlock := func() {}
	if lock != "" {
		var err error
		if unlock, err = m.locks.Lock(ctx, lock); err != nil {
			return zero, noAnswer(err)
		}
	}
	select {
	case m.slots <- struct{}{}:
	case <-ctx.Done():
		unlock()
		return zero, noAnswer(context.Cause(ctx))
	}
	m.begin()
	done := make(chan outcome[T], 1)
	go func() {
		var result outcome[T]
		result.value, result.err = pace.Recovered(task)
		m.end()
		<-m.slots
		unlock()
		done <- result
	}()
	select {
	case result := <-done:
		return result.value, result.err
	case <-ctx.Done():
		return zero, noAnswer(context.Cause(ctx))
	}
}

var errStalled = volume.Unreachable.Errorf("the store is unreachable: it has stopped answering; check its server or disk, and the network")

func noAnswer(cause error) error {
	if errors.Is(cause, errStalled) {
		return cause
	}
	return volume.TimedOut.Errorf("the store did not answer in time; check that its server or disk is up and reachable")
}

// visit opens a store on a worker and runs task there.
func visit[T any](ctx context.Context, d *Driver, s *site, lock string, task func(*store) (T, error)) (T, error) {
	m := d.currentMonitor(s.label())
	value, err := work(ctx, m, lock, func() (T, error) {
		return attempt(ctx, d, s, m, func(st *store) (T, error) {
			m.used(s) // before the task, which may set off background work that needs this way in
			return task(st)
		})
	})
	return value, s.wrap(err)
}

// attempt runs task, and again if a handle or the whole mount had gone stale.
func attempt[T any](ctx context.Context, d *Driver, s *site, m *monitor, task func(*store) (T, error)) (value T, err error) {
	for try := range 3 {
		var st *store
		if st, err = d.open(ctx, s, m); err != nil {
			return value, err
		}
		st.retrying = try > 0
		value, err = task(st)
		stale := err != nil && volume.KindOf(err) == volume.Unreachable
		// A hard SMB mount that may not log in again says no more than that. A new one tells why.
		lockedOut := st.NoOwners && errors.Is(err, unix.EACCES)
		if (stale || lockedOut) && st.Remote != nil && st.broken() {
			stale = true
			d.cache.Discard(ctx, st.mountKey, st.root)
		}
		if st.close(); !stale {
			break
		}
	}
	return value, explain(s, err)
}

// broken reports whether the cached mount is to be replaced. One that is only cut off stays while volumes use it,
// since it will reconnect and may be the last way to their holds.
func (st *store) broken() bool {
	err := st.root.Refresh()
	return errors.Is(err, unix.ESTALE) || err != nil && !st.d.journal.mounts()[st.mountKey]
}

// explain adds the mend to an error that came straight from the kernel.
func explain(s *site, err error) error {
	if _, explained := errors.AsType[volume.Kind](err); explained || err == nil {
		return err
	}
	switch kind := volume.KindOf(err); {
	case kind == volume.Full:
		return kind.Errorf("%w; make room, for example with `pannier trash purge`", err)
	case kind == volume.Unreachable:
		return kind.Errorf("the store is unreachable: %w; check its server or disk, and the network", err)
	case kind == volume.Refused && s.NoOwners:
		return kind.Errorf("%w; the account must be allowed to write there, and its password must still be valid", err)
	case kind == volume.Refused && s.Remote != nil:
		return kind.Errorf("%w; the server must let this client write there (on NFS with root_squash, as the anonymous user)", err)
	case kind == volume.Refused:
		return kind.Errorf("%w; the store must be writable, and the plugin must run as root", err)
	}
	return err
}

// unlessStalled runs call until the store stops getting anywhere, however long a store that does takes.
func unlessStalled[T any](ctx context.Context, d *Driver, s *site, call func(context.Context, *monitor) (T, error)) (value T, err error) {
	m, patience := d.currentMonitor(s.label()), d.stallAfter()
	if m.stalledFor() > patience {
		return value, s.wrap(errStalled)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(patience/4, func() {
		for ctx.Err() == nil && m.stalledFor() <= patience {
			pace.Sleep(ctx, patience/8)
		}
		cancel(errStalled)
	})
	defer watch.Stop()
	return call(ctx, m)
}

// control is visit for a controller's call. Nomad queues those behind each other, so one gives up on a stalled
// store early rather than delay the others.
func control[T any](ctx context.Context, d *Driver, s *site, lock string, task func(*store) (T, error)) (T, error) {
	return unlessStalled(ctx, d, s, func(ctx context.Context, _ *monitor) (T, error) { return visit(ctx, d, s, lock, task) })
}

// persist repeats a mount's step while it fails for a reason that may pass, since Nomad never tries again.
func (d *Driver) persist(ctx context.Context, step func() error) error {
	var start time.Time
	next := 20 * time.Millisecond
	return pace.Persist(ctx, func() error {
		start = time.Now()
		return step()
	}, func(err error) (time.Duration, bool) {
		pause := next
		next = min(2*pause, d.beatEvery()/4)
		// Jitter parts two writers that each gave way to the other.
		spread := pause
		_, waiting := errors.AsType[layout.ContestedError](err)
		if waiting {
			spread = max(pause, min(2*time.Since(start), d.beatEvery()))
		}
		return pause/2 + rand.N(spread), waiting || volume.KindOf(err) == volume.Unreachable
	})
}

// none is the result of a task that has none.
type none struct{}
