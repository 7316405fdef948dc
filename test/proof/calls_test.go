package proof

import (
	"cmp"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	domain "github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/caller"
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

func (o order) spec() caller.Volume {
	v := caller.Volume{
		Name: o.name, Least: cmp.Or(o.size, volumeSize), Parameters: o.parameters, Secrets: o.secrets, Flags: o.flags, Snapshot: o.snapshot, CloneOf: o.cloneOf,
	}
	if o.parameters == nil {
		v.Parameters = purged
	}
	if o.manyWriters {
		v.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	}
	return v
}

func (o order) capability() *csi.VolumeCapability { return o.spec().Capability() }

// volume is a volume file and the ID that it was given.
type volume struct {
	order
	id string
}

func (p *plugin) create(o order) (volume, error) {
	made, err := p.Create(ctx, o.spec())
	return volume{o, made.ID}, err
}

func (p *plugin) mustCreate(o order) volume {
	p.w.Helper()
	v, err := p.create(o)
	require.NoError(p.w, err)
	return v
}

func (p *plugin) delete(id string) error { return p.Delete(ctx, caller.Volume{ID: id}) }

// expand grows the volume, and its file system too if it is mounted and the controller asks for that.
func (p *plugin) expand(id string, size int64, mounted *claim) error {
	reply, err := p.Expand(ctx, caller.Volume{ID: id}, size)
	if reply.GetNodeExpansionRequired() && mounted != nil {
		return p.Grow(ctx, mounted.spec(), size)
	}
	return err
}

func (p *plugin) snapshot(source, name string, parameters map[string]string) (id string, err error) {
	return p.AwaitSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: source, Parameters: parameters})
}

func (p *plugin) deleteSnapshot(id string) error {
	_, err := p.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

// volumes returns the size of each volume by its ID.
func (p *plugin) volumes() map[string]int64 {
	p.w.Helper()
	all, err := p.AllVolumes(ctx, 0)
	require.NoError(p.w, err)
	sizes := map[string]int64{}
	for _, v := range all {
		sizes[v.GetVolumeId()] = v.GetCapacityBytes()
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
	// A name may come back with another ID while Nomad has yet to unstage the old one.
	paths := v.spec().Claim(p.path("csi"), p.w.newName("alloc"), domain.Digest(v.id), readOnly)
	require.NoError(p.w, paths.MakeFolders())
	return &claim{v, p, readOnly, paths.Staging, paths.Target}
}

func (c *claim) spec() caller.Claim {
	spec := caller.Claim{Volume: c.order.spec(), ReadOnly: c.readOnly, Staging: c.staging, Target: c.target}
	spec.ID = c.id
	return spec
}

func (c *claim) mount() error {
	if err := c.node.Stage(ctx, c.spec()); err != nil {
		return err
	}
	return c.node.Publish(ctx, c.spec())
}

func (c *claim) unmount() error {
	if err := c.node.Unpublish(ctx, c.spec()); err != nil {
		return err
	}
	return c.node.Unstage(ctx, c.spec())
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
