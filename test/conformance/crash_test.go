package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// jitter waits up to so many milliseconds. It varies an interleaving, which no seed could repeat.
func jitter(milliseconds int) { time.Sleep(rand.N(time.Duration(milliseconds) * time.Millisecond)) }

// life returns the steps of a volume's life, each of which must bear repeating.
func (n *node) life(name string) []func() error {
	var (
		v, restored volume
		m           *mount
		snapshot    string
	)
	same := func(kept *string, id string, err error) error {
		if err == nil && *kept != "" && *kept != id {
			return fmt.Errorf("a repeat answered %s after %s", id, *kept)
		}
		if err == nil {
			*kept = id
		}
		return err
	}
	create := func(kept *volume, v volume) error {
		v.params, v.least = settings{"onDelete": "purge"}, n.r.size(1)
		made, err := n.tryCreate(v)
		kept.name = v.name
		return same(&kept.id, made.id, err)
	}
	attach := func(v volume) error {
		if m == nil || m.v.id != v.id {
			m = n.claim(v)
		}
		return m.attach()
	}
	return []func() error{
		func() error { return create(&v, volume{name: name}) },
		func() error { return attach(v) },
		func() error { return os.WriteFile(m.path("rows"), []byte(name), 0o644) },
		func() error { id, err := n.trySnapshot(v, name); return same(&snapshot, id, err) },
		func() error { _, err := n.expand(v, n.r.size(2)); return err },
		func() error { return m.detach() },
		func() error {
			return create(&restored, volume{name: name + "-restored", snapshot: snapshot, most: n.r.size(2)})
		},
		func() error { return n.tryDelete(v) },
		func() error { return n.deleteSnapshot(snapshot) },
		func() error { return attach(restored) },
		func() error {
			if data, err := os.ReadFile(m.path("rows")); string(data) != name {
				return errors.Join(fmt.Errorf("%s was restored with %q", name, data), err)
			}
			return nil
		},
		func() error { return m.detach() },
		func() error { return n.tryDelete(restored) },
	}
}

func (n *node) checkStoreIsEmpty() {
	n.r.Helper()
	require.Empty(n.r, n.volumes())
	snapshots, _ := n.readySnapshots(&csi.ListSnapshotsRequest{})
	require.Empty(n.r, snapshots)
}

func (everyStore) EveryCallCanBeRepeated(r *rig) {
	n := r.start()
	for i, step := range n.life("db") {
		require.NoError(r, step(), "step %d", i)
		require.NoError(r, step(), "step %d again", i)
		require.LessOrEqual(r, len(r.mountsBelow(n.path("csi"))), 1)
	}
	n.checkStoreIsEmpty()
	n.claim(volume{name: "never-mounted", id: "unknown"}).unmount()
}

func (hostFolder) ACreateThatDiffersIsNoRepeat(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", least: mebibyte, params: settings{"uid": "1000"}}, "rows")
	for _, other := range []volume{
		{name: "db", least: 2 * mebibyte, params: v.params},
		{name: "db", least: mebibyte, params: settings{"uid": "1001"}},
		{name: "db", least: mebibyte, params: v.params, cloneOf: n.create(volume{name: "source"}).id},
	} {
		r.refused(n.createError(other), codes.AlreadyExists, `"db"`)
	}
	require.Equal(r, v.id, n.create(volume{name: "db", least: mebibyte, params: settings{"UID": " 1000"}}).id)
	n.holds(v, "rows")
}

func (everyStore) EveryCallSurvivesKillAtAnyMoment(r *rig) {
	n := r.start()
	pending := make([][]func() error, r.count(4, 2))
	for round := range r.count(20, 3) {
		working := background(func() error {
			together(len(pending), func(i int) error {
				for lives := 0; ; pending[i] = pending[i][1:] {
					if len(pending[i]) == 0 {
						lives++
						pending[i] = n.life(fmt.Sprintf("v%d-%d-%d", i, round, lives))
					}
					if err := pending[i][0](); err != nil {
						return err
					}
				}
			})
			return nil
		})
		jitter(r.count(60, 1500))
		n.kill()
		require.NoError(r, working())
		n.start()
		for i, steps := range pending {
			require.NoError(r, steps[0](), "worker %d, with %d steps to go", i, len(steps))
		}
	}
	for _, step := range slices.Concat(pending...) {
		require.NoError(r, step())
	}
	n.checkStoreIsEmpty()
}

func (sharedStore) TwoControllersAgreeOnEveryCall(r *rig) {
	nodes := []*node{r.start(), r.start()}
	both := func(call func(*node) (string, error)) string {
		ids := make([]string, len(nodes))
		require.NoError(r, errors.Join(together(len(nodes), func(i int) (err error) {
			ids[i], err = call(nodes[i])
			return err
		})...))
		require.Equal(r, ids[0], ids[1])
		return ids[0]
	}
	create := func(v volume) volume {
		v.id = both(func(n *node) (string, error) { made, err := n.tryCreate(v); return made.id, err })
		return v
	}
	// The same names each round, so that each controller's caches are out of date.
	for round := range r.count(20, 2) {
		v := create(volume{name: "db"})
		m := nodes[round%2].mount(v)
		require.Empty(r, r.names(m.target))
		m.write("rows", "rows")
		m.unmount()
		snapshot := both(func(n *node) (string, error) { return n.trySnapshot(v, "monday") })
		restored := create(volume{name: "restored", snapshot: snapshot})
		nodes[round%2].holds(restored, "rows")
		require.ElementsMatch(r, nodes[0].volumes(), nodes[1].volumes())

		both(func(n *node) (string, error) { return "", n.deleteSnapshot(snapshot) })
		for _, doomed := range []volume{v, restored} {
			// A node drops its hold after the unmount has been answered.
			r.eventually(func() error {
				return errors.Join(together(len(nodes), func(i int) error { return nodes[i].tryDelete(doomed) })...)
			})
		}
	}
	nodes[0].checkStoreIsEmpty()
	nodes[1].checkStoreIsEmpty()
}

func (everyStore) CallsForABusyVolumeWaitTheirTurn(r *rig) {
	n := r.start()
	count := r.count(20, 4)
	require.NoError(r, errors.Join(together(count, func(i int) error {
		v, err := n.tryCreate(volume{name: "db", least: mebibyte, most: 64 * mebibyte})
		if err != nil {
			return err
		}
		m := n.claim(v)
		_, err = n.expand(v, r.size(i+1))
		return errors.Join(err, m.attach(), m.touch(), m.detach())
	})...))
	ids := n.volumes()
	require.Len(r, ids, 1)
	got, err := n.get(volume{id: ids[0]})
	require.NoError(r, err)
	require.Equal(r, r.size(count), got.GetCapacityBytes())
	n.delete(volume{id: ids[0]})
}
