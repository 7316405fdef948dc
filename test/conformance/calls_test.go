package conformance

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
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

func (v volume) capability() *csi.VolumeCapability {
	c := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: cmp.Or(v.mode, singleWriter)},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.fsType, MountFlags: v.flags}},
	}
	if v.raw {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return c
}

func (v volume) request() *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{
		Name: v.name, Parameters: v.params, Secrets: v.secrets,
		VolumeCapabilities:        []*csi.VolumeCapability{v.capability()},
		AccessibilityRequirements: &csi.TopologyRequirement{}, // Nomad always sends an empty one
	}
	if v.least != 0 || v.most != 0 {
		req.CapacityRange = &csi.CapacityRange{RequiredBytes: v.least, LimitBytes: v.most}
	}
	switch {
	case v.snapshot != "":
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: v.snapshot},
		}}
	case v.cloneOf != "":
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.cloneOf},
		}}
	}
	return req
}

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

func (n *node) tryDelete(v volume) error {
	_, err := n.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: v.id, Secrets: v.secrets})
	return err
}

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
	return n.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: v.id, Secrets: v.secrets, CapacityRange: &csi.CapacityRange{RequiredBytes: least},
	})
}

// volumes lists the IDs of all volumes, in pages of Nomad's size.
func (n *node) volumes() []string {
	n.r.Helper()
	var ids []string
	for token := ""; ; {
		page, err := n.ListVolumes(ctx, &csi.ListVolumesRequest{MaxEntries: 30, StartingToken: token})
		require.NoError(n.r, err)
		for _, entry := range page.GetEntries() {
			ids = append(ids, entry.GetVolume().GetVolumeId())
		}
		if token = page.GetNextToken(); token == "" {
			return ids
		}
	}
}

func (n *node) askSnapshot(v volume, name string) (*csi.Snapshot, error) {
	reply, err := n.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: v.id, Secrets: v.secrets})
	return reply.GetSnapshot(), err
}

// trySnapshot asks until the snapshot is ready. Each call waits a while before it says "not yet".
func (n *node) trySnapshot(v volume, name string) (string, error) {
	for range 100 {
		if s, err := n.askSnapshot(v, name); err != nil || s.GetReadyToUse() {
			return s.GetSnapshotId(), err
		}
	}
	return "", errors.New("the snapshot never became ready")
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
	usage := "rw"
	if v.readOnly {
		usage = "ro"
	}
	usage += "-file-system-" + strings.ToLower(strings.ReplaceAll(cmp.Or(v.mode, singleWriter).String(), "_", "-"))
	nomadID := fmt.Sprintf("%.4x[0]", sha256.Sum256([]byte(v.name)))
	m := &mount{
		n: n, v: v,
		staging: n.path("csi", "staging", cmp.Or(v.namespace, "default"), nomadID, usage),
		target:  n.path("csi", "per-alloc", fmt.Sprint("alloc-", n.claims), nomadID, usage),
	}
	n.mounts = append(n.mounts, m)
	return m
}

func (m *mount) stage() error {
	if err := os.MkdirAll(m.staging, 0o755); err != nil {
		return err
	}
	_, err := m.n.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: m.v.id, VolumeContext: m.v.context, Secrets: m.v.secrets, VolumeCapability: m.v.capability(),
		StagingTargetPath: m.staging, PublishContext: m.attachment,
	})
	return err
}

func (m *mount) publish() error {
	if err := os.MkdirAll(filepath.Dir(m.target), 0o755); err != nil {
		return err
	}
	_, err := m.n.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: m.v.id, VolumeContext: m.v.context, Secrets: m.v.secrets, VolumeCapability: m.v.capability(),
		StagingTargetPath: m.staging, TargetPath: m.target, Readonly: m.v.readOnly, PublishContext: m.attachment,
	})
	return err
}

func (m *mount) unpublish() error {
	_, err := m.n.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: m.v.id, TargetPath: m.target})
	return err
}

func (m *mount) unstage() error {
	_, err := m.n.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: m.v.id, StagingTargetPath: m.staging})
	return err
}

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
