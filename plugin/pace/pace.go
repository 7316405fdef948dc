// Package pace waits, repeats and runs work in the background, each until a context ends.
package pace

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Every runs chore now and after each interval. It asks for the interval each time, since a reload can change it.
func Every(ctx context.Context, interval func() time.Duration, chore func()) {
	for chore(); Sleep(ctx, interval()); {
		chore()
	}
}

// Persist repeats step for as long as again takes its error to be one that may pass, with the pause that again gives.
func Persist(ctx context.Context, step func() error, again func(error) (time.Duration, bool)) error {
	var last error
	for {
		err := step()
		if last != nil && volume.KindOf(err) == volume.TimedOut {
			return last // it names the cause
		}
		if pause, passing := again(err); !passing || !Sleep(ctx, pause) {
			return err
		}
		last = err
	}
}

// Recovered keeps a fault on a goroutine of its own from ending the process.
func Recovered[T any](task func() (T, error)) (value T, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("internal fault: %v: %q", fault, debug.Stack())
		}
	}()
	return task()
}

// Chores keeps background work that waits for a dead server from piling up. The zero value is ready.
type Chores struct{ running sync.Map }

// Once runs chore in the background, unless the one of that name is still running.
func (c *Chores) Once(name string, chore func()) {
	if _, running := c.running.LoadOrStore(name, true); !running {
		go func() {
			defer c.running.Delete(name)
			chore()
		}()
	}
}
