package caller

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// Claim is one allocation's use of a volume.
type Claim struct {
	Volume
	ReadOnly        bool
	Staging, Target string
	// Attachment is what the controller told the node, if it attaches volumes.
	Attachment map[string]string
}

// Claim chooses the paths below base that Nomad would, for a volume that it knows as nomadID. It calls nothing.
func (v Volume) Claim(base, alloc, nomadID string, readOnly bool) Claim {
	usage := map[bool]string{false: "rw", true: "ro"}[readOnly] + "-file-system-" +
		strings.ToLower(strings.ReplaceAll(v.Capability().GetAccessMode().GetMode().String(), "_", "-"))
	return Claim{
		Volume: v, ReadOnly: readOnly,
		Staging: filepath.Join(base, "staging", cmp.Or(v.Namespace, "default"), nomadID, usage),
		Target:  filepath.Join(base, "per-alloc", alloc, nomadID, usage),
	}
}

// MakeFolders makes those that Nomad makes before a mount.
func (c Claim) MakeFolders() error {
	return errors.Join(os.MkdirAll(c.Staging, 0o755), os.MkdirAll(filepath.Dir(c.Target), 0o755))
}

// Attach returns the claim's Attachment.
func (p Plugin) Attach(ctx context.Context, c Claim, nodeID string) (map[string]string, error) {
	reply, err := p.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: c.ID, NodeId: nodeID, VolumeCapability: c.Capability(), VolumeContext: c.Context, Secrets: c.Secrets,
	})
	return reply.GetPublishContext(), err
}

// Stage comes before Publish.
func (p Plugin) Stage(ctx context.Context, c Claim) error {
	_, err := p.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: c.ID, VolumeContext: c.Context, Secrets: c.Secrets, VolumeCapability: c.Capability(),
		StagingTargetPath: c.Staging, PublishContext: c.Attachment,
	})
	return err
}

// Publish mounts the volume on the target.
func (p Plugin) Publish(ctx context.Context, c Claim) error {
	_, err := p.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: c.ID, VolumeContext: c.Context, Secrets: c.Secrets, VolumeCapability: c.Capability(),
		StagingTargetPath: c.Staging, TargetPath: c.Target, Readonly: c.ReadOnly, PublishContext: c.Attachment,
	})
	return err
}

// Grow is the node's half of growing the volume.
func (p Plugin) Grow(ctx context.Context, c Claim, least int64) error {
	_, err := p.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: c.ID, CapacityRange: &csi.CapacityRange{RequiredBytes: least}, VolumePath: c.Target, StagingTargetPath: c.Staging,
		VolumeCapability: c.Capability(),
	})
	return err
}

// Unpublish undoes Publish.
func (p Plugin) Unpublish(ctx context.Context, c Claim) error {
	_, err := p.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: c.ID, TargetPath: c.Target})
	return err
}

// Unstage undoes Stage.
func (p Plugin) Unstage(ctx context.Context, c Claim) error {
	_, err := p.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: c.ID, StagingTargetPath: c.Staging})
	return err
}

// Detach undoes Attach.
func (p Plugin) Detach(ctx context.Context, c Claim, nodeID string) error {
	_, err := p.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: c.ID, NodeId: nodeID, Secrets: c.Secrets})
	return err
}
