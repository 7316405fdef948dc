package proof

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// race is a call on one plugin, and what another does while the first stands still at one of its steps.
type race struct {
	first  func() error
	second func()
	// check is given the first call's answer, and deletes all that the race has made.
	check func(err error)
}

var races = map[string]func(a, b *plugin) race{
	"CreateAndCreate":         createAndCreate,
	"ExpandAndExpand":         expandAndExpand,
	"SnapshotAndSnapshot":     snapshotAndSnapshot,
	"CloneAndDeleteOfSource":  cloneAndDelete,
	"DeleteAndMount":          deleteAndMount,
	"MountAndDelete":          mountAndDelete,
	"DeleteAndANewNamesake":   deleteAndNamesake,
	"DeleteAndDeleteThenUndo": deleteAndUndo,
}

func TestAnotherPluginCanActAtEveryStepOfACall(t *testing.T) { interleave(t, sharedLocal, 1) }

// interleave tries each race with the second plugin acting before the first one's first step, its second, and so on.
func interleave(t *testing.T, s storage, oneIn uint64) {
	for name, prepare := range races {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, s)
			a, b := w.start("a"), w.start("b")
			for at, reached := 0, true; reached; at++ {
				if !chosen(oneIn, name+fmt.Sprint(at)) {
					continue
				}
				reached = w.interleaveAt(a, prepare(a, b), at)
			}
			w.requireNothingLeft()
		})
	}
}

func (w *world) interleaveAt(a *plugin, r race, at int) (reached bool) {
	paused, resume, answer := make(chan step), make(chan struct{}), make(chan error, 1)
	steps := 0
	stop, err := trace(a.pid(), func(s step) verdict {
		if steps++; steps == at+1 {
			select {
			case paused <- s:
				<-resume
			case <-resume:
			}
		}
		return verdict{}
	})
	require.NoError(w, err)
	finish := sync.OnceValue(func() error {
		close(resume)
		err := <-answer
		assert.NoError(w, stop())
		return err
	})
	defer finish() //nolint:errcheck // for a test that has failed already
	go func() { answer <- r.first() }()
	select {
	case s := <-paused:
		defer func() {
			if w.Failed() {
				w.Logf("the first call stood before %s %s", s.name, s.path)
			}
		}()
		reached = true
	case err := <-answer:
		answer <- err
		_ = finish()
	}
	r.second()
	r.check(finish())
	return reached
}

// requireOr allows one kind of refusal, and reports whether the call worked.
func (w *world) requireOr(err error, code codes.Code) bool {
	w.Helper()
	if status.Code(err) != code {
		require.NoError(w, err)
	}
	return err == nil
}

// deleteSoon waits for the holds that go in the background.
func (p *plugin) deleteSoon(id string) { p.w.eventually(func() error { return p.delete(id) }) }

func createAndCreate(a, b *plugin) race {
	w, o := a.w, order{name: a.w.newName("twice")}
	var first, second volume
	var content []string
	return race{
		first: func() (err error) {
			first, err = a.create(o)
			return err
		},
		second: func() { second, content = b.filled(o) },
		check: func(err error) {
			require.NoError(w, err)
			require.Equal(w, second.id, first.id)
			a.checkAndDelete(first, content)
		},
	}
}

func expandAndExpand(a, b *plugin) race {
	w, v := a.w, a.mustCreate(order{name: a.w.newName("small")})
	return race{
		first:  func() error { return a.expand(v.id, 2*volumeSize, nil) },
		second: func() { require.NoError(w, b.expand(v.id, 4*volumeSize, nil)) },
		check: func(err error) {
			require.NoError(w, err)
			require.EqualValues(w, 4*volumeSize, a.volumes()[v.id], "a volume is smaller than an expand has said")
			require.NoError(w, a.delete(v.id))
		},
	}
}

// snapshotAndSnapshot has the second controller finish the snapshot, and then delete its source as a user would.
func snapshotAndSnapshot(a, b *plugin) race {
	w, name := a.w, a.w.newName("snapshot")
	source, content := a.filled(order{name: w.newName("source")})
	var first, second string
	return race{
		first: func() (err error) {
			first, err = a.snapshot(source.id, name, purged)
			return err
		},
		second: func() {
			var err error
			second, err = b.snapshot(source.id, name, purged)
			require.NoError(w, err)
			w.requireOr(b.delete(source.id), codes.FailedPrecondition)
		},
		check: func(err error) {
			require.Equal(w, map[string]bool{second: true}, b.snapshots(), "a snapshot that was ready is gone")
			require.NoError(w, err)
			require.Equal(w, second, first)
			require.Equal(w, content, a.contentOfSnapshot(second))
			require.NoError(w, a.deleteSnapshot(second))
			a.deleteSoon(source.id)
		},
	}
}

func cloneAndDelete(a, b *plugin) race {
	w := a.w
	source, content := a.filled(order{name: w.newName("source")})
	o := order{name: w.newName("clone"), cloneOf: source.id}
	var clone volume
	return race{
		first: func() (err error) {
			clone, err = a.create(o)
			return err
		},
		second: func() { w.requireOr(b.delete(source.id), codes.FailedPrecondition) },
		check: func(err error) {
			if w.requireOr(err, codes.NotFound) {
				b.checkAndDelete(clone, content)
			}
			a.deleteSoon(source.id)
		},
	}
}

// eitherDeletedOrMounted checks that exactly one of the two worked.
func (c *claim) eitherDeletedOrMounted(deleteErr, mountErr error, content []string) {
	w := c.node.w
	deleted, mounted := w.requireOr(deleteErr, codes.FailedPrecondition), w.requireOr(mountErr, codes.NotFound)
	require.NotEqual(w, deleted, mounted, "the delete said %v and the mount %v", deleteErr, mountErr)
	if mounted {
		require.Equal(w, content, w.describe(c.target))
	}
	require.NoError(w, c.unmount())
	c.node.deleteSoon(c.id)
}

func deleteAndMount(a, b *plugin) race {
	v, content := a.filled(order{name: a.w.newName("wanted")})
	c := b.claim(v, false)
	var mountErr error
	return race{
		first:  func() error { return a.delete(v.id) },
		second: func() { mountErr = c.mount() },
		check:  func(err error) { c.eitherDeletedOrMounted(err, mountErr, content) },
	}
}

func mountAndDelete(a, b *plugin) race {
	v, content := b.filled(order{name: a.w.newName("wanted")})
	c := a.claim(v, false)
	var deleteErr error
	return race{
		first:  c.mount,
		second: func() { deleteErr = b.delete(v.id) },
		check:  func(err error) { c.eitherDeletedOrMounted(deleteErr, err, content) },
	}
}

func deleteAndNamesake(a, b *plugin) race {
	w, old := a.w, a.mustCreate(order{name: a.w.newName("reused")})
	var successor volume
	var content []string
	return race{
		first: func() error { return a.delete(old.id) },
		second: func() {
			require.NoError(w, b.delete(old.id))
			successor, content = b.filled(old.order)
		},
		check: func(err error) {
			require.NoError(w, err)
			require.NotEqual(w, old.id, successor.id)
			a.checkAndDelete(successor, content)
		},
	}
}

// deleteAndUndo has the first delete come late, after the volume has been deleted, restored and mounted again.
func deleteAndUndo(a, b *plugin) race {
	w := a.w
	v, content := a.filled(order{name: w.newName("undone"), parameters: kept})
	var c *claim
	return race{
		first: func() error { return a.delete(v.id) },
		second: func() {
			require.NoError(w, b.delete(v.id))
			b.run("trash", "restore", v.id)
			c = b.mustMount(v)
		},
		check: func(err error) {
			w.requireOr(err, codes.FailedPrecondition)
			// A late delete can move it to the trash, but nothing may remove it from there while it is mounted.
			_ = b.command("trash", "purge", "--all").Run()
			require.Equal(w, content, w.describe(c.target))
			require.NoError(w, c.unmount())
			if b.inTrash(v.id) {
				b.run("trash", "restore", v.id)
				b.run("release", "--force", b.name)
			}
			b.checkAndDelete(v, content)
			b.run("trash", "purge", "--all")
		},
	}
}
