package kubevirt

import (
	"os"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

func (cases) NamesThatLookAlikeGetDisksOfTheirOwn(r *rig) {
	p := r.start(launch{args: []string{"--mode=controller", "--volume-prefix=" + strings.Repeat("p", 24)}})
	var ids []string
	for _, name := range []string{"db[0]", "db-0", "DB", "db", "../é \n", strings.Repeat("a", 1023) + "1", strings.Repeat("a", 1023) + "2"} {
		id := p.create(order(name))
		require.NotContains(r, ids, id)
		require.Equal(r, id, p.create(order(name)))
		p.attach(id, "a", writer)
		ids = append(ids, id)
	}
	require.ElementsMatch(r, ids, p.list())
	for _, dv := range mustList[dataVolume](r, dataVolumes) {
		require.Subset(r, dv.Metadata.Labels, map[string]string{"cluster": "prod", "example.com/team": "a"})
		require.Equal(r, "false", dv.Metadata.Annotations["cdi.kubevirt.io/storage.deleteAfterCompletion"])
	}
}

func (cases) TwoClustersInOneNamespaceShareNothing(r *rig) {
	ours, theirs := r.controller(), r.start(launch{args: []string{"--mode=controller", "--infra-cluster-labels=cluster=test"}})
	id, other := ours.create(order("db")), theirs.create(order("db"))
	require.NotEqual(r, objectOf(id), objectOf(other))
	require.Equal(r, other, theirs.create(order("db")))
	require.Equal(r, []string{id}, ours.list())
	r.fails(ours.removeSnapshot(theirs.snapshot("daily", other)), codes.FailedPrecondition, "labels")
}

// addDataVolume makes one as kubevirt-csi-driver does, and returns its UID.
func (r *rig) addDataVolume(name, labels string) string {
	r.post(r.path(dataVolumes), `{"apiVersion":"cdi.kubevirt.io/v1beta1","kind":"DataVolume","metadata":{"name":%q,"labels":%s},
		"spec":{"source":{"blank":{}},"storage":{"resources":{"requests":{"storage":"32Mi"}}}}}`, name, labels)
	r.kick()
	r.awaitPhase(name, "Succeeded")
	return mustList[dataVolume](r, dataVolumes)[name].Metadata.UID
}

const ourLabels = `{"cluster":"prod","example.com/team":"a"}`

func (cases) ADiskWithoutTheLabelsOrThePrefixIsNeverTouched(r *rig) {
	p := r.controller()
	r.addDataVolume("pvc-other", `{"cluster":"prod"}`)
	r.addDataVolume("root-of-a", ourLabels)
	before := asJSON(mustList[claim](r, claims))
	for _, id := range []string{"pvc-other", "root-of-a"} {
		_, expandErr := p.expand(id, 2*usualSize)
		_, snapshotErr := p.trySnapshot("s", id, "")
		for _, err := range []error{p.remove(id), p.tryAttach(id, "a", writer), p.tryDetach(id, "a"), p.tryCreate(cloneOrder("c", id)), expandErr, snapshotErr} {
			r.fails(err, codes.FailedPrecondition, id, "deregister")
		}
	}
	for _, id := range []string{"pvc-none", "../virtualmachines/a", "pvc-other/status", "?labelSelector=x", "pvc-other:0123456789ab"} {
		require.NoError(r, p.remove(id))
		require.NoError(r, p.tryDetach(id, "a"))
		r.fails(p.tryAttach(id, "a", writer), codes.NotFound)
	}
	r.fails(p.remove("p1:v:db-7bdc25d1694ef984782a:ff542987386f:2899617a227b:default"), codes.FailedPrecondition, "another of Pannier's back ends")
	require.Empty(r, p.list())
	require.Equal(r, before, asJSON(mustList[claim](r, claims)))
	require.Len(r, mustList[vm](r, vms), 2)
}

func (cases) ANameIsRefusedForAnotherKindOfVolume(r *rig) {
	p := r.controller()
	id := p.create(order("db", "bus", "virtio"))
	larger, shared := order("db", "bus", "virtio"), order("db", "bus", "virtio")
	larger.CapacityRange.RequiredBytes, shared.VolumeCapabilities = 2*usualSize, []*csi.VolumeCapability{writer, readers}
	for _, req := range []*csi.CreateVolumeRequest{larger, shared, order("db"), order("db", "bus", "virtio", "infraStorageClassName", fileClass), cloneOrder("db", id)} {
		r.fails(p.tryCreate(req), codes.AlreadyExists, id)
	}
	require.Equal(r, id, p.create(order("db", "BUS", " Virtio ", "csi.storage.k8s.io/pvc/name", "db")))
}

func (cases) BadRequestsMakeNothing(r *rig) {
	p := r.start(launch{args: []string{"--mode=controller"}, config: "stores: {elsewhere: {infraClusterNamespace: other}}"})
	shared, narrow, huge := order("db"), order("db"), order("db")
	shared.VolumeCapabilities = []*csi.VolumeCapability{fileWriters}
	narrow.CapacityRange = &csi.CapacityRange{RequiredBytes: usualSize + 1, LimitBytes: usualSize + 2}
	huge.CapacityRange.RequiredBytes = 1<<63 - 1
	r.fails(p.tryCreate(shared), codes.InvalidArgument, "ruin")
	r.fails(p.tryCreate(narrow), codes.OutOfRange, "capacity_max")
	r.fails(p.tryCreate(huge), codes.OutOfRange, "limit")
	r.fails(p.tryCreate(order("db", "bus", "sata")), codes.InvalidArgument, "scsi or virtio")
	r.fails(p.tryCreate(order("db", "infraStorageClass", "x")), codes.InvalidArgument, "infraStorageClassName")
	r.fails(p.tryCreate(order("db", "infraClusterLabels", "a=b")), codes.InvalidArgument, "cannot be set here")
	r.fails(p.tryCreate(order("db", "store", "fast")), codes.InvalidArgument, "not in the config")
	r.fails(p.tryCreate(order("db", "store", "elsewhere")), codes.InvalidArgument, "whole plugin")
	require.Empty(r, mustList[dataVolume](r, dataVolumes))
}

func (cases) ClassesAreEnforced(r *rig) {
	p := r.start(launch{args: []string{"--mode=controller"}, config: "stores: {files: {infraStorageClassName: file}}", env: []string{
		"INFRA_STORAGE_CLASS_ENFORCEMENT=allowList: [file]\r\nstorageSnapshotMapping:\r\n- storageClasses: [file]\r\n  volumeSnapshotClasses: [quick]\r\n",
	}})
	r.fails(p.tryCreate(order("db")), codes.InvalidArgument, "default storage class", "use one of: file")
	r.fails(p.tryCreate(order("db", "infraStorageClassName", blockClass)), codes.InvalidArgument, `"standard"`)
	id := p.create(order("db", "store", "files"))
	for _, class := range []string{"", "slow"} {
		_, err := p.trySnapshot("daily", id, class)
		r.fails(err, codes.InvalidArgument, "use one of: quick")
	}
	s, err := p.trySnapshot("daily", id, "quick")
	require.NoError(r, err)
	require.Equal(r, "quick", mustList[snapshot](r, snapshots)[objectOf(s.GetSnapshotId())].Spec.VolumeSnapshotClassName)
	p.create(restoreOrder("copy", s.GetSnapshotId()))
	r.post(r.path(snapshots), `{"apiVersion":"snapshot.storage.k8s.io/v1","kind":"VolumeSnapshot","metadata":{"name":"old","labels":%s},
		"spec":{"source":{"persistentVolumeClaimName":%q}}}`, ourLabels, objectOf(id))
	r.kick()
	r.fails(p.tryCreate(restoreOrder("of-unknown-class", "old")), codes.InvalidArgument, "default storage class")
	for _, c := range mustList[claim](r, claims) {
		require.Equal(r, fileClass, c.Spec.StorageClassName)
	}
}

// together runs calls at once, and returns their errors.
func together(calls ...func() error) []error {
	var all sync.WaitGroup
	failures := make([]error, len(calls))
	for i, call := range calls {
		all.Go(func() { failures[i] = call() })
	}
	all.Wait()
	return failures
}

func (cases) ControllersThatRaceMakeOneVolume(r *rig) {
	one, two := r.controller(), r.controller()
	for round := range 3 {
		require.Equal(r, []error{nil, nil}, together(func() error { return one.tryCreate(order("db")) }, func() error { return two.tryCreate(order("db")) }))
		ids := one.list()
		require.Len(r, ids, 1)
		r.awaitPhase(ids[0], "Succeeded")
		require.Len(r, mustList[dataVolume](r, dataVolumes), round+1)
		require.NoError(r, two.remove(ids[0]))
	}
}

func (cases) ADiskGrowsToAtLeastWhatIsAskedAndCanStillBeCopied(r *rig) {
	p := r.controller()
	for _, class := range []string{blockClass, fileClass} {
		id := p.create(order(class, "infraStorageClassName", class))
		for _, asked := range []int64{1000*mebibyte + 1, 1000*mebibyte + 1, 2000 * mebibyte, usualSize} {
			size, err := p.expand(id, asked)
			require.NoError(r, err)
			require.GreaterOrEqual(r, size, asked)
			info, err := os.Stat(r.image(objectOf(id)))
			require.NoError(r, err)
			require.Equal(r, info.Size(), size, class)
			require.Less(r, size, int64(2003*mebibyte))
			p.attach(id, "a", writer)
		}
		exact := &csi.CapacityRange{RequiredBytes: 3000 * mebibyte, LimitBytes: 3000 * mebibyte}
		_, err := p.ControllerExpandVolume(p.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: exact})
		require.NoError(r, err)
		for _, req := range []*csi.CreateVolumeRequest{cloneOrder("clone-"+class, id), restoreOrder("restored-"+class, p.snapshot(class, id))} {
			req.CapacityRange.LimitBytes = usualSize
			r.fails(p.tryCreate(req), codes.OutOfRange, "cannot be smaller")
			req.CapacityRange = nil
			copied, err := p.CreateVolume(p.ctx, req)
			require.NoError(r, err)
			require.GreaterOrEqual(r, copied.GetVolume().GetCapacityBytes(), int64(3000*mebibyte))
		}
	}
	_, err := p.expand(p.create(order("fixed", "infraStorageClassName", fixedClass)), 2*usualSize)
	r.fails(err, codes.FailedPrecondition, `"fixed"`, "must support resize")
}

func (cases) SlowStorageIsWaitedForAndNeverPassedOffAsDone(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	r.awaitPhase(id, "Succeeded")
	r.with(func() { r.noGrowing, r.noFilling, r.noSnapshots = true, true, true })
	failures := together(
		func() error { _, err := p.briefly().expand(id, 2*usualSize); return err },
		func() error { return p.briefly().tryCreate(cloneOrder("clone", id)) },
		func() error { _, err := p.briefly().trySnapshot("daily", id, ""); return err },
	)
	for i, words := range []string{"not yet grown", "the storage is slow", "not ready"} {
		r.fails(failures[i], codes.DeadlineExceeded, words)
	}
	got, err := p.ControllerGetVolume(p.ctx, &csi.ControllerGetVolumeRequest{VolumeId: id})
	require.NoError(r, err)
	require.EqualValues(r, usualSize, got.GetVolume().GetCapacityBytes())

	for name := range mustList[snapshot](r, snapshots) {
		r.with(func() {
			require.NoError(r, r.patch(r.path(snapshots, name, "status"), `{"status":{"creationTime":"2026-01-01T00:00:00Z"}}`))
		})
	}
	cut, err := p.trySnapshot("daily", id, "")
	require.NoError(r, err)
	require.False(r, cut.GetReadyToUse())

	r.with(func() { r.noGrowing, r.noFilling, r.noSnapshots = false, false, false })
	_, err = p.expand(id, 2*usualSize)
	require.NoError(r, err)
	require.Equal(r, cut.GetSnapshotId(), p.snapshot("daily", id))
}

func (cases) ACreateCanBeRepeatedAfterItsStoreHasChanged(r *rig) {
	under := func(keys string) *plugin {
		return r.start(launch{args: []string{"--mode=controller"}, config: "stores: {default: {" + keys + "}}"})
	}
	id, later := under("fsType: xfs, uid: 7").create(order("db")), under("fsType: ext4")
	require.Equal(r, id, later.create(order("db")))
	require.ErrorContains(r, later.tryCreate(order("db", "uid", "8")), "other parameters")
}
