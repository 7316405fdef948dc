package caller

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// Volume is a volume file, and what the plugin answered to it. By default it is a file system for one writing node.
type Volume struct {
	Name, Namespace     string
	Mode                csi.VolumeCapability_AccessMode_Mode
	FSType              string
	Flags               []string
	Parameters, Secrets map[string]string
	Least, Most         int64
	Snapshot, CloneOf   string
	Raw                 bool

	ID      string
	Context map[string]string
}

// Capability is how the volume is to be used.
func (v Volume) Capability() *csi.VolumeCapability {
	c := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: cmp.Or(v.Mode, csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.FSType, MountFlags: v.Flags}},
	}
	if v.Raw {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return c
}

// Request is the call that creates the volume.
func (v Volume) Request() *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{
		Name: v.Name, Parameters: v.Parameters, Secrets: v.Secrets,
		VolumeCapabilities:        []*csi.VolumeCapability{v.Capability()},
		AccessibilityRequirements: &csi.TopologyRequirement{}, // Nomad always sends an empty one
	}
	if v.Least != 0 || v.Most != 0 {
		req.CapacityRange = &csi.CapacityRange{RequiredBytes: v.Least, LimitBytes: v.Most}
	}
	switch {
	case v.Snapshot != "":
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: v.Snapshot},
		}}
	case v.CloneOf != "":
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.CloneOf},
		}}
	}
	return req
}

// Create returns the volume with its ID and context.
func (p Plugin) Create(ctx context.Context, v Volume) (Volume, error) {
	reply, err := p.CreateVolume(ctx, v.Request())
	v.ID, v.Context = reply.GetVolume().GetVolumeId(), reply.GetVolume().GetVolumeContext()
	return v, err
}

// Delete deletes the volume.
func (p Plugin) Delete(ctx context.Context, v Volume) error {
	_, err := p.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: v.ID, Secrets: v.Secrets})
	return err
}

// Expand is the controller's half of growing the volume.
func (p Plugin) Expand(ctx context.Context, v Volume, least int64) (*csi.ControllerExpandVolumeResponse, error) {
	return p.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: v.ID, Secrets: v.Secrets, CapacityRange: &csi.CapacityRange{RequiredBytes: least},
	})
}
