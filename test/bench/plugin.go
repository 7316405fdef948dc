//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/procfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// plugin makes the calls that Nomad would make, with Nomad's paths, and times each.
type plugin struct {
	name, socket    string
	params, secrets map[string]string
	// existing is the context of a volume that is neither created nor deleted.
	existing   map[string]string
	mountFlags []string

	proc       procfs.Proc
	conn       *grpc.ClientConn
	controller csi.ControllerClient
	node       csi.NodeClient
	base       string
	nodeID     string
	can        map[csi.ControllerServiceCapability_RPC_Type]bool
	stages     bool

	mu    sync.Mutex
	calls []call
}

type call struct {
	method string
	took   time.Duration
}

func newPlugin(name, socket string) *plugin {
	return &plugin{name: name, socket: socket, params: map[string]string{}, secrets: map[string]string{}, existing: map[string]string{}}
}

func (p *plugin) connect(ctx context.Context, dir string) (err error) {
	if p.proc, err = listener(ctx, p.socket); err != nil {
		return err
	}
	if p.base, err = os.MkdirTemp(dir, "csi"); err != nil {
		return err
	}
	p.conn, err = grpc.NewClient("unix:"+p.socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(p.timed))
	if err != nil {
		return err
	}
	p.controller, p.node = csi.NewControllerClient(p.conn), csi.NewNodeClient(p.conn)
	controller, err := p.controller.ControllerGetCapabilities(ctx, &csi.ControllerGetCapabilitiesRequest{})
	if err != nil && len(p.existing) == 0 {
		return err
	}
	p.can = map[csi.ControllerServiceCapability_RPC_Type]bool{}
	for _, c := range controller.GetCapabilities() {
		p.can[c.GetRpc().GetType()] = true
	}
	node, err := p.node.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	if err != nil {
		return err
	}
	for _, c := range node.GetCapabilities() {
		p.stages = p.stages || c.GetRpc().GetType() == csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME
	}
	info, err := p.node.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	p.nodeID = info.GetNodeId()
	return err
}

func (p *plugin) timed(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	start := time.Now()
	if err := invoke(ctx, method, req, reply, conn, opts...); err != nil {
		return fmt.Errorf("%s: %s: %w", p.name, path.Base(method), err)
	}
	done := call{path.Base(method), time.Since(start)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, done)
	return nil
}

// takeCalls returns the calls since it was last called.
func (p *plugin) takeCalls() []call {
	p.mu.Lock()
	defer p.mu.Unlock()
	calls := p.calls
	p.calls = nil
	return calls
}

func (p *plugin) capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{MountFlags: p.mountFlags}},
	}
}

type volume struct {
	*plugin
	name, staging, target string
	source                *csi.VolumeContentSource
	made                  *csi.Volume
}

func newName() string { return "bench-" + strings.ToLower(rand.Text()[:12]) }

// newVolume makes the folders that Nomad makes for a volume.
func (p *plugin) newVolume() (*volume, error) {
	const usage = "rw-file-system-single-node-writer"
	v := &volume{plugin: p, name: newName()}
	v.staging = filepath.Join(p.base, "staging", "default", v.name, usage)
	v.target = filepath.Join(p.base, "per-alloc", "alloc-"+v.name, v.name, usage)
	if err := os.MkdirAll(v.staging, 0o700); err != nil {
		return nil, err
	}
	return v, os.MkdirAll(filepath.Dir(v.target), 0o700)
}

func (v *volume) id() string { return v.made.GetVolumeId() }

func (v *volume) create(ctx context.Context) error {
	if len(v.existing) > 0 {
		v.made = &csi.Volume{VolumeId: "existing", VolumeContext: v.existing}
		return nil
	}
	reply, err := v.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: v.name, Parameters: v.params, Secrets: v.secrets, VolumeContentSource: v.source,
		CapacityRange:             &csi.CapacityRange{RequiredBytes: 2 << 30},
		VolumeCapabilities:        []*csi.VolumeCapability{v.capability()},
		AccessibilityRequirements: &csi.TopologyRequirement{},
	})
	v.made = reply.GetVolume()
	return err
}

func (v *volume) mount(ctx context.Context) error {
	var attached map[string]string
	if v.can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		reply, err := v.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
			VolumeId: v.id(), NodeId: v.nodeID, VolumeCapability: v.capability(), Secrets: v.secrets,
			VolumeContext: v.made.GetVolumeContext(),
		})
		if err != nil {
			return err
		}
		attached = reply.GetPublishContext()
	}
	publish := &csi.NodePublishVolumeRequest{
		VolumeId: v.id(), TargetPath: v.target, VolumeCapability: v.capability(), Secrets: v.secrets,
		VolumeContext: v.made.GetVolumeContext(), PublishContext: attached,
	}
	if v.stages {
		publish.StagingTargetPath = v.staging
		if _, err := v.node.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
			VolumeId: v.id(), StagingTargetPath: v.staging, VolumeCapability: v.capability(), Secrets: v.secrets,
			VolumeContext: v.made.GetVolumeContext(), PublishContext: attached,
		}); err != nil {
			return err
		}
	}
	_, err := v.node.NodePublishVolume(ctx, publish)
	return err
}

func (v *volume) unmount(ctx context.Context) error {
	_, err := v.node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: v.id(), TargetPath: v.target})
	if err == nil && v.stages {
		_, err = v.node.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: v.id(), StagingTargetPath: v.staging})
	}
	if err == nil && v.can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		_, err = v.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
			VolumeId: v.id(), NodeId: v.nodeID, Secrets: v.secrets,
		})
	}
	return err
}

func (v *volume) delete(ctx context.Context) error {
	if len(v.existing) > 0 {
		return nil
	}
	_, err := v.controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: v.id(), Secrets: v.secrets})
	return err
}

// use mounts the volume for as long as f runs.
func (v *volume) use(ctx context.Context, f func(dir string) error) error {
	if err := v.mount(ctx); err != nil {
		return err
	}
	if err := f(v.target); err != nil {
		return fmt.Errorf("%s: %w", v.plugin.name, err)
	}
	return v.unmount(ctx)
}

// filled returns a new volume that fill has written to.
func (p *plugin) filled(ctx context.Context, fill func(dir string) error) (*volume, error) {
	v, err := p.newVolume()
	if err == nil {
		err = v.create(ctx)
	}
	if err != nil {
		return nil, err
	}
	return v, v.use(ctx, fill)
}

// snapshot returns only when the snapshot is ready.
func (v *volume) snapshot(ctx context.Context) (id string, err error) {
	req := &csi.CreateSnapshotRequest{Name: newName(), SourceVolumeId: v.id(), Secrets: v.secrets}
	for {
		reply, err := v.controller.CreateSnapshot(ctx, req)
		if err != nil || reply.GetSnapshot().GetReadyToUse() {
			return reply.GetSnapshot().GetSnapshotId(), err
		}
		if err := pause(ctx, 10*time.Millisecond); err != nil {
			return "", err
		}
	}
}
