package conformance

import (
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

func (everyStore) AVolumeMountsFromItsIDAlone(r *rig) {
	n := r.start()
	info, err := n.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	require.NoError(r, err)
	require.Equal(r, r.kind+".pannier.csi", info.GetName())

	// Nomad asks for ext4 when a job names no type, and replaces the context when a volume file is run again.
	v := n.fill(volume{name: "db", fsType: "ext4", flags: []string{"defaults,_netdev", "intr"}}, "rows")
	v.context = nil
	n.restart()
	require.NoError(r, n.validate(v))
	n.holds(v, "rows")
}

func (everyStore) ListingGivesEachVolumeOnceWhileOthersAreDeleted(r *rig) {
	r.addStore("second")
	n := r.start()
	var want, got []string
	for i := range r.count(35, 5) {
		want = append(want, n.create(volume{name: fmt.Sprint("v", i), params: settings{"store": []string{"default", "second"}[i%2]}}).id)
	}
	require.ElementsMatch(r, want, n.volumes())

	for token := ""; ; {
		page, err := n.ListVolumes(ctx, &csi.ListVolumesRequest{MaxEntries: 2, StartingToken: token})
		require.NoError(r, err)
		require.LessOrEqual(r, len(page.GetEntries()), 2)
		for _, entry := range page.GetEntries() {
			got = append(got, entry.GetVolume().GetVolumeId())
		}
		if token = page.GetNextToken(); token == "" {
			break
		}
		n.delete(volume{id: got[len(got)-1]})
	}
	require.ElementsMatch(r, want, got)

	_, err := n.ListVolumes(ctx, &csi.ListVolumesRequest{StartingToken: "../nonsense"})
	r.refused(err, codes.Aborted, "token")
}

func (everyStore) NamedStoresKeepTheirVolumesApart(r *rig) {
	fast := r.addStore("fast")
	n := r.start()
	v := n.fill(volume{name: "cache", params: settings{"Store": "fast"}}, "hot")
	n.fill(volume{name: "db"}, "rows")
	require.Len(r, r.glob(fast.base, "volumes/*/*/data/*"), 1)
	require.Len(r, r.holding(fast.base, "hot"), 1)
	require.Empty(r, r.copies("hot"))

	n.holds(n.create(volume{name: "moved", cloneOf: v.id, params: settings{"store": "default"}}), "hot")
	require.Len(r, r.copies("hot"), 1)
	r.refused(n.createError(volume{name: "typo", params: settings{"store": "fsat"}}), codes.InvalidArgument, `"fsat"`, `"fast"`)
}

func (folderStore) CapacityAndStatsAreTheFileSystems(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	disk := r.statfs(m.target)
	size := int64(disk.Blocks) * disk.Bsize

	capacity, err := n.GetCapacity(ctx, &csi.GetCapacityRequest{})
	require.NoError(r, err)
	// Others use the disk too, so its free space moves.
	require.InDelta(r, int64(disk.Bavail)*disk.Bsize, capacity.GetAvailableCapacity(), float64(size)/20)

	stats, err := n.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: m.v.id, VolumePath: m.target})
	require.NoError(r, err)
	bytes := stats.GetUsage()[slices.IndexFunc(stats.GetUsage(), func(u *csi.VolumeUsage) bool { return u.GetUnit() == csi.VolumeUsage_BYTES })]
	require.InEpsilon(r, size, bytes.GetTotal(), 0.05)
	require.LessOrEqual(r, bytes.GetUsed()+bytes.GetAvailable(), bytes.GetTotal())

	m.unmount()
	_, err = n.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: m.v.id, VolumePath: m.target})
	r.refused(err, codes.NotFound)
}

func (hostFolder) AnySizeThatPeopleWriteIsMet(r *rig) {
	n := r.start()
	for i, v := range []volume{{}, {least: 1}, {least: 10 * mebibyte, most: 10 * mebibyte}, {least: 1_000_001, most: 1_000_001}, {most: 5_000_003}} {
		v.name = fmt.Sprint("v", i)
		made := n.create(v)
		require.GreaterOrEqual(r, made.capacity, v.least)
		if v.most > 0 {
			require.Positive(r, made.capacity)
			require.LessOrEqual(r, made.capacity, v.most)
		}
		require.Equal(r, made, n.create(v))
	}
	for _, v := range []volume{{name: "upside-down", least: 2 * mebibyte, most: mebibyte}, {name: "negative", least: -1}} {
		require.ErrorContains(r, n.createError(v), "capacity")
	}
	require.Len(r, n.volumes(), 5)
}

func (folderStore) ExpandGrowsAndNeverShrinks(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db", least: 10 * mebibyte})
	m := n.mount(v)
	m.write("rows", "kept")
	for _, size := range []int64{30 * mebibyte, 30 * mebibyte, 20 * mebibyte} {
		grown, err := n.expand(v, size)
		require.NoError(r, err)
		require.EqualValues(r, 30*mebibyte, grown.GetCapacityBytes())
		require.False(r, grown.GetNodeExpansionRequired())
	}
	n.restart()
	got, err := n.get(v)
	require.NoError(r, err)
	require.Equal(r, v.id, got.GetVolumeId())
	require.EqualValues(r, 30*mebibyte, got.GetCapacityBytes())
	require.Equal(r, "kept", m.read("rows"))

	m.unmount()
	n.delete(v)
	_, err = n.get(v)
	r.refused(err, codes.NotFound)
	_, err = n.expand(v, 40*mebibyte)
	r.refused(err, codes.NotFound)
}

func (unlimited) ASizeThatIsNotEnforcedSaysSo(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db", least: mebibyte, most: mebibyte})
	require.Equal(r, "false", v.context["sizeEnforced"])
	r.refused(n.createError(volume{name: "strict", least: mebibyte, params: settings{"enforceSize": "true"}}), codes.FailedPrecondition, "enforceSize")
	require.Equal(r, []string{v.id}, n.volumes())
}

func (everyStore) SnapshotsAreListedAndOutliveTheirSource(r *rig) {
	n := r.start()
	v, other := n.fill(volume{name: "db", least: mebibyte}, "rows"), n.create(volume{name: "other"})
	monday := n.snapshot(v, "monday")
	m := n.mount(v)
	m.write("rows", "overwritten")
	m.write("more", "")
	m.unmount()
	tuesday, unrelated := n.snapshot(v, "tuesday"), n.snapshot(other, "unrelated")
	_, err := n.askSnapshot(other, "monday")
	r.refused(err, codes.AlreadyExists, "monday")

	first, token := n.readySnapshots(&csi.ListSnapshotsRequest{MaxEntries: 2})
	rest, end := n.readySnapshots(&csi.ListSnapshotsRequest{MaxEntries: 2, StartingToken: token})
	require.ElementsMatch(r, []string{monday, tuesday, unrelated}, slices.Concat(first, rest))
	require.Empty(r, end)
	ofSource, _ := n.readySnapshots(&csi.ListSnapshotsRequest{SourceVolumeId: v.id})
	require.ElementsMatch(r, []string{monday, tuesday}, ofSource)

	n.delete(v)
	restored := n.create(volume{name: "restored", snapshot: monday})
	require.Equal(r, v.capacity, restored.capacity)
	require.NoError(r, n.deleteSnapshot(monday))
	n.holds(restored, "rows")
	r.refused(n.createError(volume{name: "late", snapshot: monday}), codes.NotFound)
}

func (hostFolder) ACloneGoesItsOwnWay(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", least: 4 * mebibyte}, "rows")
	m := n.mount(n.create(volume{name: "clone", cloneOf: v.id}))
	require.Equal(r, "rows", m.read("rows"))
	m.write("rows", "changed")
	n.holds(v, "rows")
	r.refused(n.createError(volume{name: "small", cloneOf: v.id, most: mebibyte}), codes.OutOfRange)
	n.delete(v)
	require.Equal(r, "changed", m.read("rows"))
}

func (sharedStore) AControllerAndANodeEachDoTheirHalf(r *rig) {
	controller, n := r.start("--mode", "controller"), r.start("--mode", "node")
	r.refused(n.createError(volume{name: "db"}), codes.Unimplemented)
	v := controller.create(volume{name: "db"})
	require.Empty(r, v.topology)
	_, err := controller.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{VolumeId: v.id, TargetPath: controller.path("target"), VolumeCapability: v.capability()})
	r.refused(err, codes.Unimplemented)

	m := n.mount(v)
	m.write("rows", "rows")
	r.refused(controller.tryDelete(v), codes.FailedPrecondition, n.id)
	n.holds(controller.create(volume{name: "clone", cloneOf: v.id}), "rows")
	m.unmount()
	r.eventually(func() error { return controller.tryDelete(v) })
}
