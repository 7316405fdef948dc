package kubevirt

import (
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

func (cases) AVolumeThatAVMHasIsNotDeleted(r *rig) {
	p := r.controller()
	id := p.create(order("db", "onDelete", "purge"))
	p.attach(id, "a", writer)
	r.fails(p.remove(id), codes.FailedPrecondition, "in use", `VM "a"`)
	r.powerOff("a", "")
	r.fails(p.remove(id), codes.FailedPrecondition, "virtctl removevolume a")
	p.detach(id, "a")
	require.NoError(r, p.remove(id))
	require.Empty(r, mustList[dataVolume](r, dataVolumes))
}

func (cases) ADeleteCanBeUndoneAndNeverHitsASuccessor(r *rig) {
	p := r.controller()
	id := p.create(order("db[0]"))
	snapshot := p.snapshot("daily", id)
	require.NoError(r, p.remove(id))
	require.NoError(r, p.removeSnapshot(snapshot))
	require.Empty(r, p.list())
	r.fails(p.tryAttach(id, "a", writer), codes.NotFound, "pannier trash list")
	r.fails(p.tryCreate(restoreOrder("copy", snapshot)), codes.NotFound)
	require.Regexp(r, `db\[0\] +volume +default +.*(23 hours|1 day) from now +`+id, r.mustCommand("trash", "list"))

	successor := p.create(order("db[0]"))
	require.NoError(r, p.remove(id))
	require.Equal(r, []string{successor}, p.list())
	require.Contains(r, r.mustCommand("trash", "restore", "db[0]"), id)
	r.mustCommand("trash", "restore", snapshot)
	require.ElementsMatch(r, []string{id, successor}, p.list())
	require.Equal(r, successor, p.create(order("db[0]")))
	listed, err := p.ListSnapshots(p.ctx, &csi.ListSnapshotsRequest{SourceVolumeId: id})
	require.NoError(r, err)
	require.Equal(r, snapshot, listed.GetEntries()[0].GetSnapshot().GetSnapshotId())

	require.NoError(r, p.remove(id))
	require.NoError(r, p.remove(successor))
	r.mustCommand("trash", "purge", "--all")
	r.awaitCount(claims, 0)
	third := p.create(order("db[0]"))
	require.Equal(r, objectOf(id), objectOf(third))
	require.NoError(r, p.remove(id))
	require.Equal(r, []string{third}, p.list())
}

func (cases) APurgeEndsInTimeWhileADiskThatWasPluggedInByHandIsStuck(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	r.awaitPhase(id, "Succeeded")
	require.NoError(r, p.remove(id))
	r.with(func() {
		r.noUnplugging = true
		require.NoError(r, r.patch(r.path(instances, "a", "status"), `{"status":{"volumeStatus":[{"name":%q,"phase":"Ready"}]}}`, objectOf(id)))
	})
	config := filepath.Join(r.dir, "config.yaml")
	require.NoError(r, os.WriteFile(config, []byte("callTimeout: 5s"), 0o600))
	out, err := r.command("trash", "purge", id, "--config-path="+config)
	require.Error(r, err)
	require.Contains(r, out, `VM "a" is still letting go`)
	require.Len(r, mustList[object](r, dataVolumes), 1)
}

func (cases) TheTrashIsEmptiedInTimeExceptForWhatIsRetainedOrNeeded(r *rig) {
	p := r.start(launch{args: []string{"--mode=controller"}, config: "takeoverAfter: 2s\nstores: {default: {keepFor: 1s}}"})
	brief, retained, source := p.create(order("brief")), p.create(order("retained", "onDelete", "retain")), p.create(order("source", "onDelete", "purge"))
	r.awaitPhase(retained, "Succeeded")
	snapshot := p.snapshot("daily", brief)
	req := cloneOrder("clone", source)
	req.Parameters["infraStorageClassName"] = lateClass
	clone := p.create(req)
	for _, id := range []string{source, retained, brief} {
		require.NoError(r, p.remove(id))
	}
	require.NoError(r, p.removeSnapshot(snapshot))
	r.awaitCount(snapshots, 0)
	r.awaitCount(dataVolumes, 3)
	out, err := r.command("trash", "purge", source)
	require.Error(r, err)
	require.Contains(r, out, "still needed")

	p.attach(clone, "a", writer)
	r.awaitCount(dataVolumes, 2)
	require.Regexp(r, "retained +volume .* never", r.mustCommand("trash", "list"))
}
