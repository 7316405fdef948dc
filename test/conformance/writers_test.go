package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// A heartbeat comes every twelfth of this: soon enough to wait for, and no live node on a busy machine looks dead.
const unhurried = "24s"

func (sharedStore) ASecondWriterIsRefusedWhileTheFirstLives(r *rig) {
	r.top["takeoverAfter"] = unhurried
	// Node IDs made from an allocation's index are the same on every node.
	first, second := r.start("--node-id", "twin"), r.start("--node-id", "twin")
	v := first.create(volume{name: "db", mode: oneOfMany})
	writer := first.mount(v)
	writer.write("rows", "rows")

	r.refused(second.mountError(v), codes.FailedPrecondition, "twin")
	first.restart()
	// Nomad lets a job ask for more than the volume was made for.
	r.refused(second.mountError(v.as(manyWriters)), codes.FailedPrecondition, "twin")
	reader := second.mount(v.as(manyReaders))
	require.Equal(r, "rows", reader.read("rows"))
	require.ErrorIs(r, reader.touch(), unix.EROFS)

	writer.unmount()
	require.NoError(r, second.mount(v).touch())
}

func (sharedStore) OfWritersThatRaceOnlyOneWins(r *rig) {
	r.top["takeoverAfter"] = unhurried
	nodes := []*node{r.start(), r.start()}
	var mounts []*mount
	for i := range r.count(10, 2) {
		v := nodes[0].create(volume{name: fmt.Sprint("v", i)})
		mounts = append(mounts, nodes[0].claim(v), nodes[1].claim(v))
	}
	for pair := range slices.Chunk(together(len(mounts), func(i int) error { return mounts[i].attach() }), 2) {
		if pair[0] != nil {
			slices.Reverse(pair)
		}
		require.NoError(r, pair[0])
		r.refused(pair[1], codes.FailedPrecondition)
	}
}

func (sharedStore) AMultiWriterVolumeTakesManyNodes(r *rig) {
	first, second := r.start(), r.start()
	v := first.create(volume{name: "db", mode: manyWriters})
	one, two := first.mount(v), second.mount(v)
	one.write("one", "1")
	two.write("two", "2")
	require.Equal(r, "1", two.read("one"))
	require.Equal(r, "2", one.read("two"))
	one.unmount()
	r.refused(first.tryDelete(v), codes.FailedPrecondition, second.id)
}

func (sharedStore) ADeadNodesVolumeIsTakenOverButNotDeleted(r *rig) {
	r.top["takeoverAfter"] = fmt.Sprint(r.count(3, 15), "s") // quick heartbeats would keep an emulated server busy
	dead, heir := r.start(), r.start()
	taken, forgotten := dead.create(volume{name: "taken"}), dead.create(volume{name: "forgotten"})
	dead.mount(taken).write("rows", "rows")
	dead.mount(forgotten)
	dead.die()

	heir.holds(taken, "rows")
	r.refused(heir.tryDelete(forgotten), codes.FailedPrecondition, "pannier release", dead.id)
	heir.cli("release", dead.id)
	heir.delete(forgotten)
}

func (sharedStore) ReleaseRefusesANodeThatLives(r *rig) {
	r.top["takeoverAfter"] = unhurried
	n := r.start()
	v := n.mount(n.create(volume{name: "db"})).v
	other := r.start()
	_, err := other.tryCLI("release", n.id)
	require.ErrorContains(r, err, "--force")
	r.refused(other.tryDelete(v), codes.FailedPrecondition, n.id)

	n.die()
	other.cli("release", n.id, "--force")
	other.delete(v)
}

func (sharedStore) ARebootedNodeDropsItsOwnHolds(r *rig) {
	n, controller := r.start(), r.start()
	v := n.mount(n.create(volume{name: "db"})).v
	n.die()
	n.start()
	r.eventually(func() error { return controller.tryDelete(v) })
}

func TestDefaultSettingsTakeOverWithin90Seconds(t *testing.T) {
	t.Parallel()
	withRig(t, local(true), func(r *rig) {
		dead, heir := r.start(), r.start()
		v := dead.create(volume{name: "db"})
		dead.mount(v).write("rows", "rows")
		dead.die()

		// The one promise that is a time. The wait is for heartbeats, so a busy machine adds little to it.
		died := time.Now()
		heir.holds(v, "rows")
		require.Less(r, time.Since(died), 90*time.Second)
	})
}
