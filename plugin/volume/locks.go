package volume

import (
	"context"
	"sync"
)

// Locks is a set of locks by name, for which a caller waits no longer than its context lasts. The zero value is ready.
type Locks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

// Lock waits for the named lock. Any goroutine may call unlock, once.
func (l *Locks) Lock(ctx context.Context, name string) (unlock func(), err error) {
	for {
		l.mu.Lock()
		released, busy := l.held[name]
		if !busy {
			released = make(chan struct{})
			if l.held == nil {
				l.held = map[string]chan struct{}{}
			}
			l.held[name] = released
		}
		l.mu.Unlock()
		if !busy {
			return func() {
				l.mu.Lock()
				delete(l.held, name)
				l.mu.Unlock()
				close(released)
			}, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
