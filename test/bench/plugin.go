//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/pannier-csi/pannier/test/caller"
	"github.com/prometheus/procfs"
	"google.golang.org/grpc"
)

// plugin makes the calls that Nomad would make, with Nomad's paths, and times each.
type plugin struct {
	name, socket    string
	params, secrets map[string]string
	// existing is the context of a volume that is neither created nor deleted.
	existing   map[string]string
	mountFlags []string

	proc   procfs.Proc
	conn   *grpc.ClientConn
	csi    caller.Plugin
	base   string
	nodeID string
	can    map[csi.ControllerServiceCapability_RPC_Type]bool
	stages bool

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
	p.conn, err = caller.Dial(p.socket, grpc.WithUnaryInterceptor(p.timed))
	if err != nil {
		return err
	}
	p.csi = caller.Over(p.conn)
	controller, err := p.csi.ControllerGetCapabilities(ctx, &csi.ControllerGetCapabilitiesRequest{})
	if err != nil && len(p.existing) == 0 {
		return err
	}
	p.can = map[csi.ControllerServiceCapability_RPC_Type]bool{}
	for _, c := range controller.GetCapabilities() {
		p.can[c.GetRpc().GetType()] = true
	}
	node, err := p.csi.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	if err != nil {
		return err
	}
	for _, c := range node.GetCapabilities() {
		p.stages = p.stages || c.GetRpc().GetType() == csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME
	}
	info, err := p.csi.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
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

type volume struct {
	*plugin
	caller.Claim
}

func newName() string { return "bench-" + strings.ToLower(rand.Text()[:12]) }

// newVolume makes the folders that Nomad makes for a volume.
func (p *plugin) newVolume() (*volume, error) {
	file := caller.Volume{Name: newName(), Parameters: p.params, Secrets: p.secrets, Flags: p.mountFlags, Least: 2 << 30}
	v := &volume{p, file.Claim(p.base, "alloc-"+file.Name, file.Name, false)}
	err := v.MakeFolders()
	if !p.stages {
		v.Staging = ""
	}
	return v, err
}

func (v *volume) create(ctx context.Context) (err error) {
	if len(v.existing) > 0 {
		v.ID, v.Context = "existing", v.existing
		return nil
	}
	v.Volume, err = v.csi.Create(ctx, v.Volume)
	return err
}

func (v *volume) mount(ctx context.Context) (err error) {
	if v.can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		v.Attachment, err = v.csi.Attach(ctx, v.Claim, v.nodeID)
	}
	if err == nil && v.stages {
		err = v.csi.Stage(ctx, v.Claim)
	}
	if err != nil {
		return err
	}
	return v.csi.Publish(ctx, v.Claim)
}

func (v *volume) unmount(ctx context.Context) error {
	err := v.csi.Unpublish(ctx, v.Claim)
	if err == nil && v.stages {
		err = v.csi.Unstage(ctx, v.Claim)
	}
	if err == nil && v.can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		err = v.csi.Detach(ctx, v.Claim, v.nodeID)
	}
	return err
}

func (v *volume) delete(ctx context.Context) error {
	if len(v.existing) > 0 {
		return nil
	}
	return v.csi.Delete(ctx, v.Volume)
}

// use mounts the volume for as long as f runs.
func (v *volume) use(ctx context.Context, f func(dir string) error) error {
	if err := v.mount(ctx); err != nil {
		return err
	}
	if err := f(v.Target); err != nil {
		return fmt.Errorf("%s: %w", v.name, err)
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
	return v.csi.AwaitSnapshot(ctx, &csi.CreateSnapshotRequest{Name: newName(), SourceVolumeId: v.ID, Secrets: v.secrets})
}
