package sandbox

import (
	"fmt"
	"time"
)

// Await calls try until it works, and gives its last error if that takes longer than patience. It polls quickly at
// first, since most waits are over in a millisecond.
func Await(patience time.Duration, try func() error) error {
	for start := time.Now(); ; time.Sleep(min(time.Millisecond+time.Since(start)/2, 500*time.Millisecond)) {
		late := time.Since(start) > patience
		if err := try(); err == nil {
			return nil
		} else if late {
			return fmt.Errorf("still so after %s: %w", patience, err)
		}
	}
}
