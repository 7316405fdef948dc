package share_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend/local"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func localDriver(t *testing.T, dir string) *share.Driver {
	live, err := config.Load(config.Source{Complete: func(c *config.Config) error { return local.Backend.Complete(c, dir) }})
	require.NoError(t, err)
	task, err := nomad.NewTask("", "", "")
	require.NoError(t, err)
	d, err := share.New(share.Options{
		Backend: local.Backend, Config: live, NodeID: "node", StateDir: filepath.Join(dir, "run"), Orchestrator: task, Log: hclog.NewNullLogger(),
	})
	require.NoError(t, err)
	return d
}

// A power cut is stood in for by giving the marks another boot's number.
func TestACopyThatAPowerCutMayHaveCutShortIsNotUsed(t *testing.T) {
	dir := sandbox.TempDir(t)
	d, writer := localDriver(t, dir), volume.Capability{Access: volume.SingleNodeWriter}
	create := func(req volume.CreateRequest) (volume.Volume, error) {
		req.Capabilities = []volume.Capability{writer}
		return d.Create(t.Context(), req)
	}
	marks := func() []string {
		found, err := filepath.Glob(filepath.Join(dir, "store", "work", "unsynced.*"))
		require.NoError(t, err)
		return found
	}
	original, err := create(volume.CreateRequest{Name: "original"})
	require.NoError(t, err)
	clone, err := create(volume.CreateRequest{Name: "clone", FromVolume: original.ID})
	require.NoError(t, err)
	var snapshot volume.Snapshot
	for !snapshot.Ready {
		snapshot, err = d.CreateSnapshot(t.Context(), volume.SnapshotRequest{Name: "snapshot", Source: volume.Ref{ID: original.ID}})
		require.NoError(t, err)
	}
	require.Len(t, marks(), 2)
	for _, mark := range marks() {
		require.NoError(t, os.Rename(mark, strings.TrimSuffix(mark, filepath.Ext(mark))+".00000000"))
	}

	err = d.Publish(t.Context(), volume.MountRequest{Ref: volume.Ref{ID: clone.ID}, Capability: writer, Target: filepath.Join(dir, "target")})
	require.ErrorContains(t, err, "the host went down")
	_, err = create(volume.CreateRequest{Name: "restored", FromSnapshot: snapshot.ID})
	require.ErrorContains(t, err, "the host went down")

	_, err = create(volume.CreateRequest{Name: "later", FromVolume: original.ID})
	require.NoError(t, err)
	require.Len(t, marks(), 3)
	d.Close()
	require.Len(t, marks(), 2, "an orderly stop syncs this boot's copy, and no other")
}
