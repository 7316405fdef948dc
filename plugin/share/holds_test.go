package share_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// held makes a volume with holds from another boot, which no process on this kernel could write, of the given ages.
func held(t *testing.T, node string, ages ...time.Duration) (*share.Driver, volume.MountRequest) {
	dir := sandbox.TempDir(t)
	d, writer := localDriver(t, dir), volume.Capability{Access: volume.SingleNodeWriter}
	v, err := d.Create(t.Context(), volume.CreateRequest{Name: "db", Capabilities: []volume.Capability{writer}})
	require.NoError(t, err)
	id, err := volume.ParseID(v.ID)
	require.NoError(t, err)
	for _, age := range ages {
		path := filepath.Join(dir, "store", "volumes", id.Key, id.Generation, "holds", node+"@0000000000000000."+volume.Token()+".x1")
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
	return d, volume.MountRequest{Ref: volume.Ref{ID: v.ID}, Capability: writer, Target: filepath.Join(dir, "target")}
}

func TestAnotherMachinesHoldCountsInAStoreThatIsNotDeclaredShared(t *testing.T) {
	for _, node := range []string{"other", "node"} { // node IDs can repeat
		d, req := held(t, node, 0)
		require.ErrorIs(t, d.Delete(t.Context(), req.Ref), volume.Refused)
	}
}

func TestALongDeadNodeWithSeveralHoldsIsTakenOver(t *testing.T) {
	d, req := held(t, "other", 200*time.Hour, 300*time.Hour)
	require.NoError(t, d.Publish(t.Context(), req))
	require.NoError(t, d.Unpublish(t.Context(), req.ID, req.Target))
	require.NoError(t, d.Delete(t.Context(), req.Ref))
}
