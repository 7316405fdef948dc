//go:build linux

package main

import (
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

const gib = 1 << 30

var capability = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

type volume struct {
	p               *plugin
	name, id        string
	size            int64
	staging, target string
}

func (p *plugin) create(name string, size int64, source *csi.VolumeContentSource) *volume {
	made := must(p.controller.CreateVolume(p.ctx, &csi.CreateVolumeRequest{
		Name: name, VolumeContentSource: source, CapacityRange: &csi.CapacityRange{RequiredBytes: size},
		Parameters: p.parameters, VolumeCapabilities: []*csi.VolumeCapability{capability},
	}))
	const usage = "rw-file-system-single-node-writer"
	return &volume{
		p, name, made.GetVolume().GetVolumeId(), size,
		p.path("staging", "default", name, usage), p.path("per-alloc", "alloc-"+name, name, usage),
	}
}

// prepare makes the folders that Nomad makes before a mount.
func (v *volume) prepare() {
	check(os.MkdirAll(v.staging, 0o700))
	check(os.MkdirAll(filepath.Dir(v.target), 0o700))
}

func (v *volume) stage() {
	must(v.p.node.NodeStageVolume(v.p.ctx, &csi.NodeStageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging, VolumeCapability: capability}))
}

func (v *volume) publish() {
	v.p.published[v] = true
	must(v.p.node.NodePublishVolume(v.p.ctx, &csi.NodePublishVolumeRequest{
		VolumeId: v.id, StagingTargetPath: v.staging, TargetPath: v.target, VolumeCapability: capability,
	}))
}

func (v *volume) stats() {
	must(v.p.node.NodeGetVolumeStats(v.p.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: v.target}))
}

// expand doubles the volume. A disk's file system then grows on the node, in a call of its own.
func (v *volume) expand() {
	v.size *= 2
	must(v.p.controller.ControllerExpandVolume(v.p.ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: v.id, CapacityRange: &csi.CapacityRange{RequiredBytes: v.size}, VolumeCapability: capability,
	}))
}

func (v *volume) growFileSystem() {
	must(v.p.node.NodeExpandVolume(v.p.ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: v.id, VolumePath: v.target, CapacityRange: &csi.CapacityRange{RequiredBytes: v.size},
	}))
}

func (v *volume) unpublishRequest() *csi.NodeUnpublishVolumeRequest {
	return &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target}
}

func (v *volume) unpublish() {
	must(v.p.node.NodeUnpublishVolume(v.p.ctx, v.unpublishRequest()))
	delete(v.p.published, v)
}

func (v *volume) unstage() {
	must(v.p.node.NodeUnstageVolume(v.p.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging}))
}

func (v *volume) delete() {
	must(v.p.controller.DeleteVolume(v.p.ctx, &csi.DeleteVolumeRequest{VolumeId: v.id}))
}

// snapshot returns the ID once the snapshot is ready.
func (v *volume) snapshot() string {
	for ; ; time.Sleep(10 * time.Millisecond) {
		reply := must(v.p.controller.CreateSnapshot(v.p.ctx, &csi.CreateSnapshotRequest{Name: "of-" + v.name, SourceVolumeId: v.id}))
		if reply.GetSnapshot().GetReadyToUse() {
			return reply.GetSnapshot().GetSnapshotId()
		}
	}
}

func (v *volume) clone() *volume {
	source := &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.id}}
	return v.p.create("clone-"+v.name, v.size, &csi.VolumeContentSource{Type: source})
}

// list goes through all pages, and returns the number of volumes.
func (p *plugin) list(pageSize int32) (count int) {
	for token := ""; ; {
		page := must(p.controller.ListVolumes(p.ctx, &csi.ListVolumesRequest{MaxEntries: pageSize, StartingToken: token}))
		if count, token = count+len(page.GetEntries()), page.GetNextToken(); token == "" {
			return count
		}
	}
}
