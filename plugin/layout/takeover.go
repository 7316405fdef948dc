package layout

import (
	"fmt"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// ContestedError is a claim that has to wait, to see whether the other writer is alive.
type ContestedError struct {
	what  string
	rival Hold
}

func (c ContestedError) Error() string {
	return fmt.Sprintf("%s is held for writing by node %s, which has not been silent for its %s yet; try again", c.what, c.rival.Node, c.rival.Silence)
}

func (ContestedError) Unwrap() error { return volume.Refused }

// Sign is a holder's last sign of life.
type Sign struct {
	// File is its heartbeat, or its hold if that has been reclaimed.
	File string
	// Seen is the file's time, by the holder's clock.
	Seen time.Time
}

// Watch remembers how long other nodes' heartbeats have stood still. The zero value is ready.
type Watch struct {
	mu   sync.Mutex
	last map[string]sighting
}

type sighting struct{ beat, since time.Time }

func (w *Watch) unchangedFor(sign Sign) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last == nil {
		w.last = map[string]sighting{}
	}
	if last, ok := w.last[sign.File]; !ok || !last.beat.Equal(sign.Seen) {
		w.last[sign.File] = sighting{sign.Seen, time.Now()}
	}
	return time.Since(w.last[sign.File].since)
}

// MayTakeOver fails unless the rival is dead. firstSeen is one call's memory of its rivals' heartbeats.
func (w *Watch) MayTakeOver(what string, rival Hold, sign Sign, firstSeen map[string]time.Time) error {
	if first, ok := firstSeen[sign.File]; ok && !first.Equal(sign.Seen) {
		return volume.Refused.Errorf("%s allows one writing node, and node %s has it and is alive; stop the allocation there first, or mount it read-only",
			what, rival.Node)
	}
	firstSeen[sign.File] = sign.Seen
	// Clocks differ, so an old heartbeat counts only after we have watched three beats fail to come.
	watched := w.unchangedFor(sign)
	if watched < rival.Silence && (time.Since(sign.Seen) < rival.Silence || watched < rival.Silence/4) {
		return ContestedError{what, rival}
	}
	return nil
}
