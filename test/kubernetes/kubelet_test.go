//go:build linux

package kubernetes

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/kube"
)

// These are what Kubernetes sends for ReadWriteOnce and ReadWriteOncePod.
const (
	singleNode = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	singlePod  = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER

	staging = "/var/lib/kubelet/plugins/kubernetes.io/csi/local.pannier.csi/1/globalmount"
)

func capability(mode csi.VolumeCapability_AccessMode_Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	}
}

// createRequest is what the provisioner on the node "worker" sends for the claim shop/db.
func createRequest(name string, mode csi.VolumeCapability_AccessMode_Mode, parameters map[string]string) *csi.CreateVolumeRequest {
	all := map[string]string{"csi.storage.k8s.io/pvc/name": "db", "csi.storage.k8s.io/pvc/namespace": "shop", "csi.storage.k8s.io/pv/name": name}
	maps.Copy(all, parameters)
	here := []*csi.Topology{{Segments: map[string]string{"pannier.csi/node": "worker"}}}
	return &csi.CreateVolumeRequest{
		Name: name, Parameters: all, VolumeCapabilities: []*csi.VolumeCapability{capability(mode)},
		CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 30}, AccessibilityRequirements: &csi.TopologyRequirement{Requisite: here, Preferred: here},
	}
}

// claim is a volume that was made and staged as Kubernetes does it.
type claim struct {
	*testing.T
	*kube.Container
	plugin caller.Plugin
	volume *csi.Volume
	mode   csi.VolumeCapability_AccessMode_Mode
}

func newClaim(t *testing.T, mode csi.VolumeCapability_AccessMode_Mode, parameters map[string]string) claim {
	c, plugin := startPod(t, render(t, "local", "config: {stores: {default: {path: /srv/store}}}"), "node")
	made, err := plugin.CreateVolume(t.Context(), createRequest("pvc-1", mode, parameters))
	require.NoError(t, err)
	v := made.GetVolume()
	v.VolumeContext["storage.kubernetes.io/csiProvisionerIdentity"] = "1-local.pannier.csi"
	require.NoError(t, os.MkdirAll(c.Path(staging), 0o750))
	_, err = plugin.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: v.GetVolumeId(), VolumeContext: v.GetVolumeContext(), VolumeCapability: capability(mode), StagingTargetPath: staging,
	})
	require.NoError(t, err)
	return claim{t, c, plugin, v, mode}
}

func target(pod string) string {
	return "/var/lib/kubelet/pods/" + pod + "/volumes/kubernetes.io~csi/pvc-1/mount"
}

func (c claim) publish(pod string) error {
	require.NoError(c, os.MkdirAll(c.Path(filepath.Dir(target(pod))), 0o750))
	context := map[string]string{"csi.storage.k8s.io/pod.name": pod, "csi.storage.k8s.io/ephemeral": "false"}
	maps.Copy(context, c.volume.GetVolumeContext())
	_, err := c.plugin.NodePublishVolume(c.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: c.volume.GetVolumeId(), VolumeContext: context, VolumeCapability: capability(c.mode), StagingTargetPath: staging, TargetPath: target(pod),
	})
	return err
}

func (c claim) unpublish(pod string) {
	_, err := c.plugin.NodeUnpublishVolume(c.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: c.volume.GetVolumeId(), TargetPath: target(pod)})
	require.NoError(c, err)
}

func TestSubDirTakesTheNamesOfTheClaim(t *testing.T) {
	c := newClaim(t, singleNode, map[string]string{"subDir": "${pvc.metadata.namespace}/${pvc.metadata.name}-${pv.metadata.name}"})
	require.NoError(t, c.publish("a"))
	c.Write(target("a")+"/file", "text")
	require.FileExists(t, c.Path("/srv/store/shop/db-pvc-1/file"))
}

func TestReadWriteOnceLetsInEveryPodOfTheNode(t *testing.T) {
	c := newClaim(t, singleNode, nil)
	require.NoError(t, c.publish("a"))
	require.NoError(t, c.publish("b"))
	c.Write(target("a")+"/file", "text")
	require.FileExists(t, c.Path(target("b")+"/file"))
}

func TestReadWriteOncePodLetsInOnePodAtATime(t *testing.T) {
	c := newClaim(t, singlePod, nil)
	require.NoError(t, c.publish("a"))
	require.Equal(t, codes.FailedPrecondition, status.Code(c.publish("b")))
	c.unpublish("a")
	require.NoError(t, c.publish("b"))
}

// Kubelet does not unstage while any other mount shows the folder that is at the staging path.
func TestNoMountRefersToTheStagingPathOnceThePodsAreGone(t *testing.T) {
	c := newClaim(t, singleNode, nil)
	require.NoError(t, c.publish("a"))
	c.unpublish("a")
	staged, err := os.Stat(c.Path(staging))
	require.NoError(t, err)
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(c.Path("/")))
	require.NoError(t, err)
	require.NotEmpty(t, mounts)
	for _, m := range mounts {
		shown, err := os.Stat(m.Mountpoint)
		require.NoError(t, err)
		require.False(t, os.SameFile(staged, shown), m.Mountpoint)
	}
	require.NoDirExists(t, c.Path(target("a")), "kubelet leaves that to the plugin")
}
