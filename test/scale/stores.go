//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/dustin/go-humanize/english"

	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/sandbox"
)

const (
	// copied is how many volumes of a store get a snapshot and a clone.
	copied = 20
	prefix = "volume-"
)

var local, image = []string{"--backend", "local"}, []string{"--backend", "image"}

func (r *run) localStore() {
	r.twice("Volumes in a local store, all mounted", local, r.volumes, func(p *plugin, size int) { p.store(size, size) })
}

func (r *run) imageStore() { r.partlyMounted("an image store", image) }
func (r *run) givenStore() { r.partlyMounted("the given store", r.storeFlags) }

func (r *run) partlyMounted(store string, flags []string) {
	title := fmt.Sprintf("Volumes in %s, %d and %d of them mounted", store, r.mounted, growth*r.mounted)
	r.twice(title, flags, r.volumes, func(p *plugin, size int) { p.store(size, size/r.volumes*r.mounted) })
}

// attaches reports whether the controller exports volumes to nodes.
func (p *plugin) attaches() bool {
	offered := must(p.csi.ControllerGetCapabilities(p.ctx, &csi.ControllerGetCapabilitiesRequest{})).GetCapabilities()
	return slices.ContainsFunc(offered, func(c *csi.ControllerServiceCapability) bool {
		return c.GetRpc().GetType() == csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME
	})
}

// store leaves the store as empty as it must find it.
func (p *plugin) store(count, mounts int) {
	expect("volumes in the store before the run", p.list(0), 0)
	all := make([]*volume, count)
	p.each("create", count, func(i int) { all[i] = p.create(fmt.Sprint(prefix, i), gib, "") })
	mounted, few := all[:mounts], all[:min(mounts, copied)]
	for _, v := range mounted {
		v.prepare()
	}
	if p.attaches() {
		p.onAll("attach", mounted, (*volume).attach)
	}
	p.onAll("stage", mounted, (*volume).stage)
	p.onAll("publish", mounted, (*volume).publish)
	p.expectMounts(mounts)
	p.onAll("stats", mounted, (*volume).stats)
	p.repeat("list", p.rounds, func() { expect("listed volumes", p.list(0), count) })
	p.once("list, in pages", func() { expect("listed volumes", p.list(caller.NomadsPage), count) })
	p.operate(p.column, count, nil, "--addr", httpAddr, "--token-path", p.path("token"))
	p.onAll("expand", mounted, (*volume).expand)
	var snapshots []string
	var clones []*volume
	p.onAll("snapshot", few, func(v *volume) { snapshots = append(snapshots, v.snapshot()) })
	p.onAll("clone", few, func(v *volume) { clones = append(clones, v.clone()) })
	p.repeat("reload", p.rounds, p.reload)
	for range p.rounds {
		p.stop()
		p.once("start-up", p.start)
	}
	p.onAll("unpublish", mounted, (*volume).unpublish)
	p.onAll("unstage", mounted, (*volume).unstage)
	p.expectMounts(0)
	if p.attaches() {
		p.onAll("detach", mounted, (*volume).detach)
	}
	p.onAll("delete", all, (*volume).delete)

	p.repeat("trash list", p.rounds, func() { expect("items in the trash", p.trashed(), count) })
	p.once("trash restore", func() { p.trash("restore", all[0].Name) })
	all[0].delete()
	p.once("trash purge, one", func() { p.trash("purge", all[0].Name) })
	p.each("delete a snapshot", len(snapshots), func(i int) {
		must(p.csi.DeleteSnapshot(p.ctx, &csi.DeleteSnapshotRequest{SnapshotId: snapshots[i]}))
	})
	for _, v := range clones {
		v.delete()
	}
	p.once("trash purge, all", func() { p.trash("purge", "--all") })
	expect("items in the trash", p.trashed(), 0)
}

func (p *plugin) onAll(row string, volumes []*volume, call func(*volume)) {
	p.each(row, len(volumes), func(i int) { call(volumes[i]) })
}

func (p *plugin) expectMounts(want int) {
	expect("mounts", len(must(sandbox.Mounts(p.path("per-alloc")))), want)
}

func (p *plugin) trashed() int {
	var items []share.TrashItem
	check(json.Unmarshal(p.trash("list", "--json"), &items))
	return len(items)
}

// operate times `status` and `doctor`, which must see every volume.
func (r *run) operate(times *column, volumes int, env []string, flags ...string) {
	times.repeat("status", r.rounds, func() {
		out := r.command(env, append([]string{"status"}, flags...)...)
		expect("volumes in the status", bytes.Count(out, []byte("\n"+prefix)), volumes)
	})
	times.repeat("doctor", r.rounds, func() {
		out := r.command(env, append([]string{"doctor"}, flags...)...)
		expect("verdicts on all volumes", bytes.Count(out, []byte(" and "+english.Plural(volumes, "volume", ""))), 1)
	})
}
