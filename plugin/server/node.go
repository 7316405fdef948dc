package server

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/pannier-csi/pannier/plugin/volume"
)

type node struct {
	csi.UnimplementedNodeServer
	opts Options
}

func (s node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	kinds := []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	}
	if s.opts.Grower != nil {
		kinds = append(kinds, csi.NodeServiceCapability_RPC_EXPAND_VOLUME)
	}
	if s.opts.Groups {
		kinds = append(kinds, csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP)
	}
	var all []*csi.NodeServiceCapability
	for _, kind := range kinds {
		all = append(all, &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}}})
	}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: all}, nil
}

func (s node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	resp := &csi.NodeGetInfoResponse{NodeId: cmp.Or(s.opts.Plugin.NodeID, s.opts.NodeID), MaxVolumesPerNode: s.opts.MaxVolumes}
	if s.opts.Topology {
		resp.AccessibleTopology = topologyOf(s.opts.NodeID)
	} else if s.opts.Zone != "" {
		resp.AccessibleTopology = zoneTopology(s.opts.Zone)
	}
	return resp, nil
}

// mountCall is what a stage and a publish have in common.
type mountCall interface {
	GetVolumeId() string
	GetVolumeContext() map[string]string
	GetSecrets() map[string]string
	GetVolumeCapability() *csi.VolumeCapability
	GetStagingTargetPath() string
	GetPublishContext() map[string]string
}

func (c *checker) mountRequest(req mountCall) volume.MountRequest {
	return volume.MountRequest{
		Ref:        volume.Ref{ID: c.id(req.GetVolumeId()), Context: req.GetVolumeContext(), Secrets: req.GetSecrets()},
		Capability: c.capability(req.GetVolumeCapability()),
		Staging:    c.path("staging path", req.GetStagingTargetPath()),
		Attachment: req.GetPublishContext(),
	}
}

func (s node) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	var c checker
	order := c.mountRequest(req)
	if c.err != nil {
		return nil, c.err
	}
	return &csi.NodeStageVolumeResponse{}, s.opts.Node.Stage(ctx, order)
}

func (s node) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	var c checker
	target := c.path("target path", req.GetTargetPath())
	order := c.mountRequest(req)
	if c.err != nil {
		return nil, c.err
	}
	order.Target, order.ReadOnly = target, req.GetReadonly()
	return &csi.NodePublishVolumeResponse{}, s.opts.Node.Publish(ctx, order)
}

func (s node) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, atPath(ctx, req.GetVolumeId(), "target path", req.GetTargetPath(), s.opts.Node.Unpublish)
}

func (s node) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, atPath(ctx, req.GetVolumeId(), "staging path", req.GetStagingTargetPath(), s.opts.Node.Unstage)
}

func atPath(ctx context.Context, id, field, path string, do func(ctx context.Context, id, path string) error) error {
	var c checker
	if id, path = c.id(id), c.path(field, path); c.err != nil {
		return c.err
	}
	return do(ctx, id, path)
}

func (s node) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	var c checker
	id, path := c.id(req.GetVolumeId()), c.text("volume path", req.GetVolumePath(), maxPath)
	if c.err != nil {
		return nil, c.err
	}
	stats, err := s.opts.Node.Stats(ctx, id, filepath.Clean(path))
	usage := []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: stats.Bytes, Used: stats.BytesUsed, Available: stats.BytesFree}}
	if stats.Inodes > 0 {
		usage = append(usage, &csi.VolumeUsage{Unit: csi.VolumeUsage_INODES, Total: stats.Inodes, Used: stats.InodesUsed, Available: stats.InodesFree})
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, err
}

func (s node) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if s.opts.Grower == nil {
		return s.UnimplementedNodeServer.NodeExpandVolume(ctx, req)
	}
	var c checker
	id, path, size := c.id(req.GetVolumeId()), c.text("volume path", req.GetVolumePath(), maxPath), c.size(req.GetCapacityRange())
	if c.err != nil {
		return nil, c.err
	}
	capacity, err := s.opts.Grower.Grow(ctx, id, filepath.Clean(path), size)
	return &csi.NodeExpandVolumeResponse{CapacityBytes: capacity}, err
}
