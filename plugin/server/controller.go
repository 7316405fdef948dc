package server

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/pannier-csi/pannier/plugin/volume"
)

type controller struct {
	csi.UnimplementedControllerServer
	driver    volume.Controller
	attacher  volume.Attacher
	nodeGrows bool
}

func (s controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	kinds := []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	}
	if s.attacher != nil {
		kinds = append(kinds, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	}
	var all []*csi.ControllerServiceCapability
	for _, kind := range kinds {
		all = append(all, &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: kind}}})
	}
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: all}, nil
}

func (s controller) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	var c checker
	order := volume.CreateRequest{
		Name: c.name(req.GetName()), Size: c.size(req.GetCapacityRange()), Capabilities: c.capabilities(req.GetVolumeCapabilities()),
		Parameters: req.GetParameters(), Secrets: req.GetSecrets(), Nodes: c.nodesOf(req.GetAccessibilityRequirements()),
		Zones:        zonesOf(req.GetAccessibilityRequirements()),
		FromSnapshot: req.GetVolumeContentSource().GetSnapshot().GetSnapshotId(), FromVolume: req.GetVolumeContentSource().GetVolume().GetVolumeId(),
	}
	if req.GetVolumeContentSource().GetType() != nil {
		c.text("source's ID", order.FromSnapshot+order.FromVolume, volume.MaxID)
	}
	if len(req.GetMutableParameters()) > 0 {
		c.fail(volume.Invalid.Errorf("no parameter can be changed later, so there are no mutable parameters; give them as parameters"))
	}
	if c.err != nil {
		return nil, c.err
	}
	v, err := s.driver.Create(ctx, order)
	return &csi.CreateVolumeResponse{Volume: toVolume(v)}, err
}

func (s controller) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, withRef(ctx, req.GetVolumeId(), req.GetSecrets(), s.driver.Delete)
}

func (s controller) DeleteSnapshot(ctx context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return &csi.DeleteSnapshotResponse{}, withRef(ctx, req.GetSnapshotId(), req.GetSecrets(), s.driver.DeleteSnapshot)
}

func (s controller) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if s.attacher == nil {
		return s.UnimplementedControllerServer.ControllerPublishVolume(ctx, req)
	}
	var c checker
	order := volume.AttachRequest{
		Ref:  volume.Ref{ID: c.id(req.GetVolumeId()), Context: req.GetVolumeContext(), Secrets: req.GetSecrets()},
		Node: c.text("node ID", req.GetNodeId(), volume.MaxName), Capability: c.capability(req.GetVolumeCapability()),
	}
	if c.err != nil {
		return nil, c.err
	}
	attachment, err := s.attacher.Attach(ctx, order)
	return &csi.ControllerPublishVolumeResponse{PublishContext: attachment}, err
}

func (s controller) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if s.attacher == nil {
		return s.UnimplementedControllerServer.ControllerUnpublishVolume(ctx, req)
	}
	return &csi.ControllerUnpublishVolumeResponse{}, withRef(ctx, req.GetVolumeId(), req.GetSecrets(), func(ctx context.Context, ref volume.Ref) error {
		return s.attacher.Detach(ctx, ref, req.GetNodeId())
	})
}

func withRef(ctx context.Context, id string, secrets map[string]string, do func(context.Context, volume.Ref) error) error {
	var c checker
	if c.id(id); c.err != nil {
		return c.err
	}
	return do(ctx, volume.Ref{ID: id, Secrets: secrets})
}

// ValidateVolumeCapabilities refuses with an error, because Nomad registers a volume that is merely not confirmed.
func (s controller) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	var c checker
	ref := volume.Ref{ID: c.id(req.GetVolumeId()), Context: req.GetVolumeContext(), Secrets: req.GetSecrets()}
	capabilities := c.capabilities(req.GetVolumeCapabilities())
	if c.err != nil {
		return nil, c.err
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: req.GetVolumeContext(), VolumeCapabilities: req.GetVolumeCapabilities(), Parameters: req.GetParameters(),
	}}, s.driver.Validate(ctx, ref, req.GetParameters(), capabilities)
}

func (s controller) ControllerGetVolume(ctx context.Context, req *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	var v volume.Volume
	err := withRef(ctx, req.GetVolumeId(), nil, func(ctx context.Context, ref volume.Ref) (err error) {
		v, err = s.driver.Get(ctx, ref)
		return err
	})
	return &csi.ControllerGetVolumeResponse{Volume: toVolume(v), Status: &csi.ControllerGetVolumeResponse_VolumeStatus{}}, err
}

func (s controller) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	var c checker
	page := c.page(req.GetStartingToken(), req.GetMaxEntries())
	if c.err != nil {
		return nil, c.err
	}
	volumes, next, err := s.driver.List(ctx, page)
	resp := &csi.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		resp.Entries = append(resp.Entries, &csi.ListVolumesResponse_Entry{Volume: toVolume(v), Status: &csi.ListVolumesResponse_VolumeStatus{}})
	}
	return resp, err
}

func (s controller) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	free, err := s.driver.Capacity(ctx, req.GetParameters(), req.GetAccessibleTopology().GetSegments()[TopologyKey])
	return &csi.GetCapacityResponse{AvailableCapacity: free}, err
}

func (s controller) ControllerExpandVolume(ctx context.Context, req *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	var c checker
	ref, size := volume.Ref{ID: c.id(req.GetVolumeId()), Secrets: req.GetSecrets()}, c.size(req.GetCapacityRange())
	if req.GetCapacityRange() == nil {
		c.fail(volume.Invalid.Errorf("the new size is missing; give capacity_min"))
	}
	if c.err != nil {
		return nil, c.err
	}
	capacity, err := s.driver.Expand(ctx, ref, size)
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: capacity, NodeExpansionRequired: s.nodeGrows}, err
}

func (s controller) CreateSnapshot(ctx context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	var c checker
	order := volume.SnapshotRequest{
		Name: c.name(req.GetName()), Source: volume.Ref{ID: c.id(req.GetSourceVolumeId()), Secrets: req.GetSecrets()}, Parameters: req.GetParameters(),
	}
	if c.err != nil {
		return nil, c.err
	}
	snapshot, err := s.driver.CreateSnapshot(ctx, order)
	return &csi.CreateSnapshotResponse{Snapshot: toSnapshot(snapshot)}, err
}

func (s controller) ListSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	var c checker
	query := volume.SnapshotQuery{
		Page: c.page(req.GetStartingToken(), req.GetMaxEntries()),
		Ref:  volume.Ref{ID: req.GetSnapshotId(), Secrets: req.GetSecrets()}, Source: req.GetSourceVolumeId(),
	}
	if c.err != nil {
		return nil, c.err
	}
	snapshots, next, err := s.driver.ListSnapshots(ctx, query)
	resp := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range snapshots {
		resp.Entries = append(resp.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: toSnapshot(snapshot)})
	}
	return resp, err
}
