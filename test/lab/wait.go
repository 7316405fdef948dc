//go:build linux

package lab

import (
	"errors"
	"fmt"
	"time"
)

// T is the part of testing.T that the helpers need. The demo has one of its own.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Patience bounds every wait. Only a failure takes that long.
const Patience = 150 * time.Second

// Wait polls until the condition returns nil, and fails with its last error if it never does.
func Wait(t T, what string, condition func() error) {
	t.Helper()
	check(t, wait(what, condition))
}

// finalError is an error that more waiting cannot mend.
type finalError struct{ error }

func wait(what string, condition func() error) error {
	start := time.Now()
	for {
		asked := time.Now()
		err := condition()
		if err == nil {
			return nil
		}
		waited := time.Since(start)
		if errors.As(err, new(finalError)) || waited > Patience {
			return fmt.Errorf("gave up after %s waiting for %s: %w", waited.Round(time.Second), what, err)
		}
		// The slower the machine, the rarer the polls, so that they never take much of it.
		time.Sleep(min(50*time.Millisecond+waited/10, 500*time.Millisecond) + min(5*time.Since(asked), 2*time.Second))
	}
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
