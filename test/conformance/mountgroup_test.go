//go:build guest

package conformance

import (
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func (smbServer) EachPodSeesTheFilesInItsOwnGroup(r *rig) {
	n := r.start()
	v := n.create(volume{name: "shared", mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER})
	for group, gid := range map[string]uint32{"4321": 4321, "5432": 5432} {
		m, capability := n.claim(v), v.capability()
		capability.GetMount().VolumeMountGroup = group
		require.NoError(r, m.stage())
		require.NoError(r, os.MkdirAll(filepath.Dir(m.target), 0o755))
		_, err := n.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
			VolumeId: v.id, VolumeContext: v.context, VolumeCapability: capability, StagingTargetPath: m.staging, TargetPath: m.target,
		})
		require.NoError(r, err)
		require.NoError(r, m.touch())
		var file unix.Stat_t
		require.NoError(r, unix.Stat(m.path("touched"), &file))
		require.Equal(r, gid, file.Gid)
		require.EqualValues(r, 0o060, file.Mode&0o060)
	}
}
