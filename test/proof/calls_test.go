package proof

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	domain "github.com/pannier-csi/pannier/plugin/volume"
)

// purged makes a delete final, so that whatever stays in the store is a leak.
var purged = map[string]string{"onDelete": "purge"}

// order is a volume file.
type order struct {
	name              string
	size              int64
	parameters        map[string]string
	secrets           map[string]string
	flags             []string
	manyWriters       bool
	snapshot, cloneOf string
}

func (o order) capability() *csi.VolumeCapability {
	mode := csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	if o.manyWriters {
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	}
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{MountFlags: o.flags}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
	}
}

// volume is a volume file and the ID that it was given.
type volume struct {
	order
	id string
}

func (p *plugin) create(o order) (volume, error) {
	req := &csi.CreateVolumeRequest{
		Name: o.name, Parameters: o.parameters, Secrets: o.secrets, VolumeCapabilities: []*csi.VolumeCapability{o.capability()},
		CapacityRange: &csi.CapacityRange{RequiredBytes: cmp.Or(o.size, volumeSize)},
	}
	if o.parameters == nil {
		req.Parameters = purged
	}
	if o.snapshot != "" {
		source := &csi.VolumeContentSource_SnapshotSource{SnapshotId: o.snapshot}
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: source}}
	} else if o.cloneOf != "" {
		source := &csi.VolumeContentSource_VolumeSource{VolumeId: o.cloneOf}
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: source}}
	}
	reply, err := p.CreateVolume(ctx, req)
	return volume{o, reply.GetVolume().GetVolumeId()}, err
}

func (p *plugin) mustCreate(o order) volume {
	p.w.Helper()
	v, err := p.create(o)
	require.NoError(p.w, err)
	return v
}

func (p *plugin) delete(id string) error {
	_, err := p.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

// expand grows the volume, and its file system too if it is mounted and the controller asks for that.
func (p *plugin) expand(id string, size int64, mounted *claim) error {
	wanted := &csi.CapacityRange{RequiredBytes: size}
	reply, err := p.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: wanted})
	if reply.GetNodeExpansionRequired() && mounted != nil {
		_, err = p.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
			VolumeId: id, CapacityRange: wanted, VolumePath: mounted.target, StagingTargetPath: mounted.staging, VolumeCapability: mounted.capability(),
		})
	}
	return err
}

// snapshot asks until the snapshot is ready. Each call waits a while before it says "not yet".
func (p *plugin) snapshot(source, name string, parameters map[string]string) (id string, err error) {
	for range 100 {
		reply, err := p.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: source, Parameters: parameters})
		if err != nil || reply.GetSnapshot().GetReadyToUse() {
			return reply.GetSnapshot().GetSnapshotId(), err
		}
	}
	return "", errors.New("the snapshot never became ready")
}

func (p *plugin) deleteSnapshot(id string) error {
	_, err := p.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

// volumes returns the size of each volume by its ID.
func (p *plugin) volumes() map[string]int64 {
	p.w.Helper()
	reply, err := p.ListVolumes(ctx, &csi.ListVolumesRequest{})
	require.NoError(p.w, err)
	sizes := map[string]int64{}
	for _, entry := range reply.GetEntries() {
		sizes[entry.GetVolume().GetVolumeId()] = entry.GetVolume().GetCapacityBytes()
	}
	return sizes
}

// snapshots returns whether each snapshot is ready, by its ID.
func (p *plugin) snapshots() map[string]bool {
	p.w.Helper()
	reply, err := p.ListSnapshots(ctx, &csi.ListSnapshotsRequest{})
	require.NoError(p.w, err)
	ready := map[string]bool{}
	for _, entry := range reply.GetEntries() {
		ready[entry.GetSnapshot().GetSnapshotId()] = entry.GetSnapshot().GetReadyToUse()
	}
	return ready
}

// claim is one allocation's use of a volume, at the paths that Nomad would choose.
type claim struct {
	volume
	node            *plugin
	readOnly        bool
	staging, target string
}

func (p *plugin) claim(v volume, readOnly bool) *claim {
	p.w.Helper()
	usage := "rw-file-system-single-node-writer"
	if readOnly {
		usage = "ro-file-system-single-node-writer"
	}
	// A name may come back with another ID while Nomad has yet to unstage the old one.
	nomadID := filepath.Join(domain.Digest(v.id), usage)
	c := &claim{v, p, readOnly, p.path("csi/staging/default/" + nomadID), p.path("csi/per-alloc/" + p.w.newName("alloc") + "/" + nomadID)}
	require.NoError(p.w, errors.Join(os.MkdirAll(c.staging, 0o755), os.MkdirAll(filepath.Dir(c.target), 0o755)))
	return c
}

func (c *claim) mount() error {
	_, err := c.node.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: c.id, StagingTargetPath: c.staging, VolumeCapability: c.capability(), Secrets: c.secrets,
	})
	if err == nil {
		_, err = c.node.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
			VolumeId: c.id, StagingTargetPath: c.staging, VolumeCapability: c.capability(), Secrets: c.secrets, TargetPath: c.target, Readonly: c.readOnly,
		})
	}
	return err
}

func (c *claim) unmount() error {
	_, err := c.node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: c.id, TargetPath: c.target})
	if err == nil {
		_, err = c.node.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: c.id, StagingTargetPath: c.staging})
	}
	return err
}

func (p *plugin) mustMount(v volume) *claim {
	p.w.Helper()
	c := p.claim(v, false)
	require.NoError(p.w, c.mount())
	return c
}

// filled makes a volume with the sample in it, and returns the sample's description.
func (p *plugin) filled(o order) (volume, []string) {
	p.w.Helper()
	c := p.mustMount(p.mustCreate(o))
	p.w.fillSample(c.target, o.name)
	content := p.w.describe(c.target)
	require.NoError(p.w, c.unmount())
	return c.volume, content
}

func (p *plugin) contentOf(v volume) []string {
	p.w.Helper()
	c := p.mustMount(v)
	content := p.w.describe(c.target)
	require.NoError(p.w, c.unmount())
	return content
}

// contentOfSnapshot restores the snapshot to look at it.
func (p *plugin) contentOfSnapshot(id string) []string {
	p.w.Helper()
	v := p.mustCreate(order{name: p.w.newName("look"), snapshot: id})
	content := p.contentOf(v)
	require.NoError(p.w, p.delete(v.id))
	return content
}
