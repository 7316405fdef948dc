package conformance

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/pannier-csi/pannier/test/caller"
	"github.com/stretchr/testify/require"
)

type accessMode = csi.VolumeCapability_AccessMode_Mode

const (
	singleWriter = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	singleReader = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	manyReaders  = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	oneOfMany    = csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER
	manyWriters  = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

// volume is what Nomad knows of one: its volume file, the plugin's answer, and how a job asks for it.
type volume struct {
	name, namespace   string
	mode              accessMode
	fsType            string
	flags             []string
	params, secrets   settings
	least, most       int64
	snapshot, cloneOf string
	readOnly, raw     bool

	id       string
	context  settings
	capacity int64
	topology []*csi.Topology
}

func (v volume) as(mode accessMode) volume {
	v.mode = mode
	return v
}

func (v volume) flagged(flags ...string) volume {
	v.flags = flags
	return v
}

func (v volume) spec() caller.Volume {
	return caller.Volume{
		Name: v.name, Namespace: v.namespace, Mode: v.mode, FSType: v.fsType, Flags: v.flags, Parameters: v.params, Secrets: v.secrets,
		Least: v.least, Most: v.most, Snapshot: v.snapshot, CloneOf: v.cloneOf, Raw: v.raw, ID: v.id, Context: v.context,
	}
}

func (v volume) capability() *csi.VolumeCapability { return v.spec().Capability() }
func (v volume) request() *csi.CreateVolumeRequest { return v.spec().Request() }

func (n *node) tryCreate(v volume) (volume, error) {
	if n.r.disks && n.r.emulated && v.least+v.most == 0 && v.snapshot+v.cloneOf == "" {
		v.least = n.r.size(0)
	}
	reply, err := n.CreateVolume(ctx, v.request())
	made := reply.GetVolume()
	v.id, v.context, v.capacity, v.topology = made.GetVolumeId(), made.GetVolumeContext(), made.GetCapacityBytes(), made.GetAccessibleTopology()
	return v, err
}

func (n *node) createError(v volume) error {
	_, err := n.tryCreate(v)
	return err
}

func (n *node) create(v volume) volume {
	n.r.Helper()
	v, err := n.tryCreate(v)
	require.NoError(n.r, err)
	return v
}

// fill creates a volume and leaves one file in it, whose name and text are both marker.
func (n *node) fill(v volume, marker string) volume {
	n.r.Helper()
	v = n.create(v)
	m := n.mount(v)
	m.write(marker, marker)
	m.unmount()
	return v
}

// holds checks that a volume has what fill left in it, and nothing else.
func (n *node) holds(v volume, marker string) {
	n.r.Helper()
	m := n.mount(v)
	require.Equal(n.r, []string{marker}, n.r.names(m.target))
	require.Equal(n.r, marker, m.read(marker))
	m.unmount()
}

func (n *node) tryDelete(v volume) error { return n.Delete(ctx, v.spec()) }

func (n *node) delete(v volume) {
	n.r.Helper()
	require.NoError(n.r, n.tryDelete(v))
}

func (n *node) validate(v volume) error {
	reply, err := n.ValidateVolumeCapabilities(ctx, &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: v.id, VolumeContext: v.context, Parameters: v.params, Secrets: v.secrets,
		VolumeCapabilities: []*csi.VolumeCapability{v.capability()},
	})
	if err == nil && reply.GetConfirmed() == nil {
		return errors.New("neither confirmed nor an error, so Nomad would register the volume")
	}
	return err
}

func (n *node) get(v volume) (*csi.Volume, error) {
	reply, err := n.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: v.id})
	return reply.GetVolume(), err
}

func (n *node) expand(v volume, least int64) (*csi.ControllerExpandVolumeResponse, error) {
	return n.Expand(ctx, v.spec(), least)
}

// volumes lists the IDs of all volumes, in pages of Nomad's size.
func (n *node) volumes() []string {
	n.r.Helper()
	all, err := n.AllVolumes(ctx, caller.NomadsPage)
	require.NoError(n.r, err)
	var ids []string
	for _, v := range all {
		ids = append(ids, v.GetVolumeId())
	}
	return ids
}

func (n *node) askSnapshot(v volume, name string) (*csi.Snapshot, error) {
	reply, err := n.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: v.id, Secrets: v.secrets})
	return reply.GetSnapshot(), err
}

func (n *node) trySnapshot(v volume, name string) (string, error) {
	return n.AwaitSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: v.id, Secrets: v.secrets})
}

func (n *node) snapshot(v volume, name string) string {
	n.r.Helper()
	id, err := n.trySnapshot(v, name)
	require.NoError(n.r, err)
	return id
}

func (n *node) deleteSnapshot(id string) error { return n.deleteSnapshotWith(id, nil) }

func (n *node) deleteSnapshotWith(id string, secrets settings) error {
	_, err := n.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id, Secrets: secrets})
	return err
}

// readySnapshots lists the IDs on one page.
func (n *node) readySnapshots(req *csi.ListSnapshotsRequest) (ids []string, next string) {
	n.r.Helper()
	page, err := n.ListSnapshots(ctx, req)
	require.NoError(n.r, err)
	for _, entry := range page.GetEntries() {
		if entry.GetSnapshot().GetReadyToUse() {
			ids = append(ids, entry.GetSnapshot().GetSnapshotId())
		}
	}
	return ids, page.GetNextToken()
}

// mount is one allocation's use of a volume, at the paths that Nomad would choose.
type mount struct {
	n               *node
	v               volume
	staging, target string
	attachment      settings
}

// claim chooses the paths, and calls nothing.
func (n *node) claim(v volume) *mount {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.claims++
	c := v.spec().Claim(n.path("csi"), fmt.Sprint("alloc-", n.claims), fmt.Sprintf("%.4x[0]", sha256.Sum256([]byte(v.name))), v.readOnly)
	m := &mount{n: n, v: v, staging: c.Staging, target: c.Target}
	n.mounts = append(n.mounts, m)
	return m
}

// spec has the volume and the paths as they are now, since cases change them.
func (m *mount) spec() caller.Claim {
	return caller.Claim{Volume: m.v.spec(), ReadOnly: m.v.readOnly, Staging: m.staging, Target: m.target, Attachment: m.attachment}
}

func (m *mount) stage() error {
	if err := os.MkdirAll(m.staging, 0o755); err != nil {
		return err
	}
	return m.n.Stage(ctx, m.spec())
}

func (m *mount) publish() error {
	if err := os.MkdirAll(filepath.Dir(m.target), 0o755); err != nil {
		return err
	}
	return m.n.Publish(ctx, m.spec())
}

func (m *mount) unpublish() error { return m.n.Unpublish(ctx, m.spec()) }
func (m *mount) unstage() error   { return m.n.Unstage(ctx, m.spec()) }

func (m *mount) attach() error {
	if err := m.export(); err != nil {
		return err
	}
	if err := m.stage(); err != nil {
		return err
	}
	return m.publish()
}

func (m *mount) detach() error {
	if err := m.unpublish(); err != nil {
		return err
	}
	if err := m.unstage(); err != nil {
		return err
	}
	m.n.attaching.Lock()
	defer m.n.attaching.Unlock()
	m.n.mu.Lock()
	m.n.mounts = slices.DeleteFunc(m.n.mounts, func(other *mount) bool { return other == m })
	last := !slices.ContainsFunc(m.n.mounts, func(other *mount) bool { return other.v.id == m.v.id })
	m.n.mu.Unlock()
	if last {
		return m.unexport()
	}
	return nil
}

func (n *node) mount(v volume) *mount {
	n.r.Helper()
	m := n.claim(v)
	require.NoError(n.r, m.attach())
	return m
}

// mountError tries a mount, and cleans up after it as Nomad does.
func (n *node) mountError(v volume) error {
	n.r.Helper()
	m := n.claim(v)
	err := m.attach()
	if err != nil {
		require.Empty(n.r, n.r.mountsBelow(m.target), "a failed mount left one behind")
	}
	m.unmount()
	return err
}

func (m *mount) unmount() {
	m.n.r.Helper()
	require.NoError(m.n.r, m.detach())
	require.NoDirExists(m.n.r, m.target)
	require.NoFileExists(m.n.r, m.target)
}

func (m *mount) path(name string) string { return filepath.Join(m.target, name) }

func (m *mount) write(name, text string) {
	m.n.r.Helper()
	m.n.r.write(m.path(name), text)
}

func (m *mount) read(name string) string {
	m.n.r.Helper()
	return m.n.r.read(m.path(name))
}

func (m *mount) touch() error { return os.WriteFile(m.path("touched"), []byte("x"), 0o666) }
