package proof

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestEveryStepOfEveryCallCanFail(t *testing.T) {
	t.Run("Local", func(t *testing.T) { failEachStep(t, local, 3) })
	t.Run("SharedLocal", func(t *testing.T) { failEachStep(t, sharedLocal, 3) })
	t.Run("Image", func(t *testing.T) { failEachStep(t, image, 8) })
}

// fault is one way for a step to go wrong.
type fault struct {
	name string
	// strike returns the zero verdict for a step that cannot go wrong in this way.
	strike func(*world, step) verdict
	// lasting says that it goes on until the call has ended.
	lasting bool
}

var faults = []fault{
	{name: "a kill", strike: func(*world, step) verdict { return verdict{kill: true} }},
	{name: "an error", strike: func(_ *world, s step) verdict { return when(!s.lazy, verdict{errno: unix.EIO}) }},
	{name: "an error though it worked", strike: func(w *world, s step) verdict {
		return when(w.inStore(s), verdict{errno: unix.EIO, worked: true})
	}},
	{name: "a request sent twice", strike: func(w *world, s step) verdict {
		return when(w.shared && w.inStore(s) && s.resent != 0, verdict{errno: s.resent, worked: true})
	}},
	{name: "a full disk", lasting: true, strike: func(_ *world, s step) verdict {
		return when(s.grows && !strings.Contains(s.path, "/csi/"), verdict{errno: unix.ENOSPC})
	}},
	{name: "a read-only store", lasting: true, strike: func(w *world, s step) verdict {
		return when(w.inStore(s), verdict{errno: unix.EROFS})
	}},
}

func when(applies bool, v verdict) verdict {
	if applies {
		return v
	}
	return verdict{}
}

var cachedShare = regexp.MustCompile(`/mounts/[0-9a-f]+/`)

func (w *world) inStore(s step) bool {
	return !s.kernel && (strings.HasPrefix(s.path, w.base+"/") || cachedShare.MatchString(s.path))
}

// varying matches what differs between two runs of a step: counters, times, digests, random names, and which of
// the two names of a file comes first.
var varying = regexp.MustCompile(`(more|twin)$|[A-Z2-7]{26}(/[0-9a-f-]+$)?|[0-9a-f]{8,}|[0-9]+`)

// background matches the steps of work that no call waits for: reclaiming, syncing and heartbeats.
var background = regexp.MustCompile(`erasing|unsynced|^sync |/nodes/`)

// point names a step by what it does, so that it is found again whatever the threads and the background work do.
type point struct {
	step
	label string
}

// supervise makes the trial's call under a tracer. The fault strikes at the point of that label, if it comes.
func (w *world) supervise(tr trial, f fault, label string) (points []point, struck bool, err error) {
	seen := map[string]int{}
	var stop func() error
	attach := func(pid int) {
		stop, err = trace(pid, func(s step) verdict {
			what := s.name + " " + varying.ReplaceAllString(strings.TrimPrefix(s.path, w.dir), "#")
			seen[what]++
			at := point{s, fmt.Sprintf("%s (%d)", what, seen[what])}
			points = append(points, at)
			if at.label != label && (!struck || !f.lasting) {
				return verdict{}
			}
			struck = true
			return f.strike(w, s)
		})
		require.NoError(w, err)
	}
	err = tr.supervised(attach, func() { require.NoError(w, stop()) })
	return points, struck, err
}

// chosen picks one in oneIn of all labels, by the seed.
func chosen(oneIn uint64, label string) bool {
	h := fnv.New64a()
	fmt.Fprint(h, *seed, label)
	return h.Sum64()>>8%cmp.Or(*fraction, oneIn) == 0
}

// failEachStep learns each call's steps from a run without faults, and then runs it once for each step and fault.
func failEachStep(t *testing.T, s storage, oneIn uint64) {
	struck, missed := 0, 0
	for _, sc := range s.scenarios() {
		t.Run(sc.name, func(t *testing.T) {
			w := newWorld(t, s)
			p := w.start("node")
			neighbour, content := volume{}, []string(nil)
			if !sc.wipes {
				neighbour, content = p.filled(order{name: "neighbour"})
			}

			// The answer is lost after the last step. This run also does whatever only a first one does.
			tr := sc.prepare(p)
			require.NoError(w, tr.supervised(func(int) {}, p.restart))
			require.NoError(w, tr.repeat())
			tr.check()

			tr = sc.prepare(p)
			points, _, err := w.supervise(tr, fault{}, "")
			require.NoError(w, err)
			require.NotEmpty(w, points)
			tr.check()

			tried := 0
			// Where all is slow, the last trial's purge goes on through the next one's call. TrashPurge has those steps.
			points = slices.DeleteFunc(points, func(at point) bool {
				return s.emulated && tr.command == nil && strings.Contains(at.label, "erasing")
			})
			for _, at := range points {
				for _, f := range faults {
					if f.strike(w, at.step) == (verdict{}) || !strings.Contains(f.name, *onlyFault) || !chosen(oneIn, sc.name+f.name+at.label) {
						continue
					}
					// Threads share out a copy differently each time, and background work comes when it likes.
					if slices.ContainsFunc([]int{1, 2, 3}, func(int) bool { return p.survive(sc.prepare(p), f, at) }) {
						tried++
					} else {
						if !background.MatchString(at.label) {
							missed++
						}
						t.Logf("never came again: %s", at.label)
						break
					}
				}
			}
			t.Logf("%d steps, %d faults", len(points), tried)
			struck += tried

			if !sc.wipes {
				require.Equal(w, content, p.contentOf(neighbour))
				require.NoError(w, p.delete(neighbour.id))
			}
			w.requireNothingLeft()
		})
	}
	t.Logf("%d faults struck, and %d steps of calls never came again", struck, missed)
	require.Greater(t, struck, 4*missed)
}

// survive runs one trial with one fault, and reports whether the point came.
func (p *plugin) survive(tr trial, f fault, at point) bool {
	w := p.w
	_, struck, err := w.supervise(tr, f, at.label)
	defer func() {
		if w.Failed() {
			w.Logf("that was after %s at %s; the call had answered: %v", f.name, at.label, err)
		}
	}()
	if struck && f.strike(w, at.step).kill && tr.command == nil {
		p.restart()
	}
	if tr.meanwhile != nil {
		tr.meanwhile()
	}
	// A call that says that it worked is taken at its word.
	if err != nil {
		require.True(w, struck, "the call failed with no fault")
		require.NoError(w, tr.repeat())
	}
	tr.check()
	return struck
}
