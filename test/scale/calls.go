//go:build linux

package main

import (
	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/pannier-csi/pannier/test/caller"
)

const gib = 1 << 30

// volume has one step for each row of a table.
type volume struct {
	caller.Claim
	p *plugin
}

func (p *plugin) create(name string, size int64, cloneOf string) *volume {
	made := must(p.csi.Create(p.ctx, caller.Volume{Name: name, Least: size, CloneOf: cloneOf, Parameters: p.parameters}))
	return &volume{made.Claim(p.home, "alloc-"+name, name, false), p}
}

func (v *volume) prepare() { check(v.MakeFolders()) }
func (v *volume) attach()  { v.Attachment = must(v.p.csi.Attach(v.p.ctx, v.Claim, v.p.nodeID)) }
func (v *volume) stage()   { check(v.p.csi.Stage(v.p.ctx, v.Claim)) }
func (v *volume) unstage() { check(v.p.csi.Unstage(v.p.ctx, v.Claim)) }
func (v *volume) detach()  { check(v.p.csi.Detach(v.p.ctx, v.Claim, v.p.nodeID)) }
func (v *volume) delete()  { check(v.p.csi.Delete(v.p.ctx, v.Volume)) }

func (v *volume) publish() {
	v.p.published[v] = true
	check(v.p.csi.Publish(v.p.ctx, v.Claim))
}

func (v *volume) unpublish() {
	check(v.p.csi.Unpublish(v.p.ctx, v.Claim))
	delete(v.p.published, v)
}

func (v *volume) stats() {
	must(v.p.csi.NodeGetVolumeStats(v.p.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.ID, VolumePath: v.Target}))
}

// expand doubles the volume. A disk's file system then grows on the node, in a call of its own.
func (v *volume) expand() {
	v.Least *= 2
	must(v.p.csi.Expand(v.p.ctx, v.Volume, v.Least))
}

func (v *volume) growFileSystem() { check(v.p.csi.Grow(v.p.ctx, v.Claim, v.Least)) }

func (v *volume) snapshot() string {
	return must(v.p.csi.AwaitSnapshot(v.p.ctx, &csi.CreateSnapshotRequest{Name: "of-" + v.Name, SourceVolumeId: v.ID}))
}

func (v *volume) clone() *volume { return v.p.create("clone-"+v.Name, v.Least, v.ID) }

// list returns the number of volumes.
func (p *plugin) list(pageSize int32) int { return len(must(p.csi.AllVolumes(p.ctx, pageSize))) }
