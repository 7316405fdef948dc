package kubevirt

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// plugin is a running `pannier serve`.
type plugin struct {
	csi.ControllerClient
	csi.NodeClient
	csi.IdentityClient
	r    *rig
	ctx  context.Context
	dir  string
	cmd  *exec.Cmd
	args []string
}

// launch says how to start a plugin.
type launch struct {
	// vm is the VM whose disks it sees, if any. config is added to its config file.
	vm, config string
	args, env  []string
	// bare leaves out the flags that name the back end and the cluster.
	bare bool
}

func (r *rig) clusterFlags() []string {
	return []string{"--backend=kubevirt", "--infra-cluster-kubeconfig=" + r.kubeconfig, "--infra-cluster-labels=" + labels}
}

func (r *rig) controller(env ...string) *plugin {
	return r.start(launch{args: []string{"--mode=controller"}, env: env})
}

func (r *rig) prepare(l launch) *plugin {
	p := &plugin{r: r, ctx: r.Context(), dir: sandbox.TempDir(r)}
	config := filepath.Join(p.dir, "config.yaml")
	require.NoError(r, os.WriteFile(config, []byte(l.config), 0o600))
	p.args = append([]string{sandbox.Binary(r), "--endpoint=" + p.socket(), "--data-dir=" + filepath.Join(p.dir, "data"), "--config-path=" + config}, l.args...)
	if !l.bare {
		p.args = slices.Insert(p.args, 1, r.clusterFlags()...)
	}
	if l.vm != "" {
		p.args = slices.Concat([]string{"unshare", "--mount", "--propagation=unchanged", "sh", "-c", asVM, sysBlock(r.dir, l.vm)}, p.args, []string{"--vm-name=" + l.vm})
	}
	p.args = slices.Concat([]string{"env"}, l.env, p.args)
	return p
}

func (p *plugin) use(conn grpc.ClientConnInterface) {
	p.ControllerClient, p.NodeClient, p.IdentityClient = csi.NewControllerClient(conn), csi.NewNodeClient(conn), csi.NewIdentityClient(conn)
}

func (r *rig) start(l launch) *plugin {
	p := r.prepare(l)
	conn, err := caller.Dial(p.socket())
	require.NoError(r, err)
	p.use(conn)
	r.Cleanup(func() {
		_ = conn.Close()
		p.kill()
		require.NotContains(r, p.log(), r.token)
		if r.Failed() {
			r.Logf("the plugin's log:\n%s", p.log())
		}
	})
	p.run()
	return p
}

// refusal returns what a plugin that does not start prints.
func (r *rig) refusal(l launch) string {
	args := r.prepare(l).args
	ctx, cancel := context.WithTimeout(r.Context(), lab.Patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput()
	require.EqualError(r, err, "exit status 1", "%s", out)
	return string(out)
}

func (p *plugin) socket() string { return filepath.Join(p.dir, "csi.sock") }

func (p *plugin) log() string {
	text, _ := os.ReadFile(filepath.Join(p.dir, "log"))
	return string(text)
}

func (p *plugin) run() {
	log, err := os.OpenFile(filepath.Join(p.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(p.r, err)
	defer log.Close()
	p.cmd = exec.Command(p.args[0], p.args[1:]...)
	p.cmd.Stderr, p.cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(p.r, p.cmd.Start())
	p.awaitProbe()
}

func (p *plugin) awaitProbe() {
	lab.Wait(p.r, "the plugin", func() error {
		if _, err := p.Probe(p.ctx, &csi.ProbeRequest{}); err != nil {
			return fmt.Errorf("%w: %s", err, p.log())
		}
		return nil
	})
}

func (p *plugin) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// briefly returns the plugin for a call that is expected to run out of time.
func (p *plugin) briefly() *plugin {
	brief := *p
	var cancel func()
	brief.ctx, cancel = context.WithTimeout(p.ctx, 5*time.Second)
	p.r.Cleanup(cancel)
	return &brief
}

// command runs another of the program's commands on the rig's cluster.
func (r *rig) command(args ...string) (string, error) {
	out, err := exec.Command(sandbox.Binary(r), slices.Concat(args, r.clusterFlags(), []string{"--data-dir=" + r.dir})...).CombinedOutput()
	return string(out), err
}

func (r *rig) mustCommand(args ...string) string {
	r.Helper()
	out, err := r.command(args...)
	require.NoError(r, err, out)
	return out
}

func capability(mode csi.VolumeCapability_AccessMode_Mode, block bool) *csi.VolumeCapability {
	c := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}, AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}}
	if block {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return c
}

var (
	writer      = capability(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, false)
	rawWriter   = capability(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, true)
	readers     = capability(csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY, false)
	rawWriters  = capability(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER, true)
	fileWriters = capability(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER, false)
)

const usualSize = 32 * mebibyte

// order is a create request. The parameters are keys and values in turn.
func order(name string, parameters ...string) *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: usualSize}, VolumeCapabilities: []*csi.VolumeCapability{writer}, Parameters: map[string]string{},
	}
	for pair := range slices.Chunk(parameters, 2) {
		req.Parameters[pair[0]] = pair[1]
	}
	return req
}

func cloneOrder(name, id string) *csi.CreateVolumeRequest {
	req := order(name)
	req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}}}
	return req
}

func restoreOrder(name, id string) *csi.CreateVolumeRequest {
	req := order(name)
	req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
	return req
}

func (p *plugin) tryCreate(req *csi.CreateVolumeRequest) error {
	_, err := p.CreateVolume(p.ctx, req)
	return err
}

func (p *plugin) create(req *csi.CreateVolumeRequest) string {
	p.r.Helper()
	resp, err := p.CreateVolume(p.ctx, req)
	require.NoError(p.r, err)
	return resp.GetVolume().GetVolumeId()
}

func (p *plugin) remove(id string) error {
	_, err := p.DeleteVolume(p.ctx, &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (p *plugin) tryAttach(id, node string, c *csi.VolumeCapability) error {
	_, err := p.ControllerPublishVolume(p.ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: node, VolumeCapability: c})
	return err
}

func (p *plugin) attach(id, node string, c *csi.VolumeCapability) map[string]string {
	p.r.Helper()
	resp, err := p.ControllerPublishVolume(p.ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: node, VolumeCapability: c})
	require.NoError(p.r, err)
	require.Contains(p.r, p.r.holders(id), filepath.Base(node), "the call ended before the disk was in")
	return resp.GetPublishContext()
}

func (p *plugin) tryDetach(id, node string) error {
	_, err := p.ControllerUnpublishVolume(p.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: node})
	return err
}

func (p *plugin) detach(id, node string) {
	p.r.Helper()
	require.NoError(p.r, p.tryDetach(id, node))
	require.NotContains(p.r, p.r.holders(id), filepath.Base(node), "the call ended before the disk was out")
}

func (p *plugin) expand(id string, bytes int64) (int64, error) {
	resp, err := p.ControllerExpandVolume(p.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes}})
	require.Equal(p.r, err == nil, resp.GetNodeExpansionRequired())
	return resp.GetCapacityBytes(), err
}

func (p *plugin) trySnapshot(name, id, class string) (*csi.Snapshot, error) {
	resp, err := p.CreateSnapshot(p.ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: id, Parameters: map[string]string{"infraSnapshotClassName": class}})
	return resp.GetSnapshot(), err
}

func (p *plugin) snapshot(name, id string) string {
	p.r.Helper()
	s, err := p.trySnapshot(name, id, "")
	require.NoError(p.r, err)
	return s.GetSnapshotId()
}

func (p *plugin) removeSnapshot(id string) error {
	_, err := p.DeleteSnapshot(p.ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

// list reads all volumes' IDs, two at a time.
func (p *plugin) list() (ids []string) {
	p.r.Helper()
	for req := (&csi.ListVolumesRequest{MaxEntries: 2}); ; {
		resp, err := p.ListVolumes(p.ctx, req)
		require.NoError(p.r, err)
		for _, entry := range resp.GetEntries() {
			ids = append(ids, entry.GetVolume().GetVolumeId())
		}
		if req.StartingToken = resp.GetNextToken(); req.GetStartingToken() == "" {
			return ids
		}
	}
}

func (p *plugin) target(id string) string { return filepath.Join(p.dir, objectOf(id)) }

func (p *plugin) tryMount(id string, c *csi.VolumeCapability, attachment, volumeContext map[string]string) error {
	staging := p.target(id) + ".staging"
	_, err := p.NodeStageVolume(p.ctx, &csi.NodeStageVolumeRequest{
		VolumeId: id, VolumeCapability: c, PublishContext: attachment, VolumeContext: volumeContext, StagingTargetPath: staging,
	})
	if err == nil {
		_, err = p.NodePublishVolume(p.ctx, &csi.NodePublishVolumeRequest{
			VolumeId: id, VolumeCapability: c, PublishContext: attachment, VolumeContext: volumeContext, StagingTargetPath: staging, TargetPath: p.target(id),
		})
	}
	return err
}

func (p *plugin) mount(id string, c *csi.VolumeCapability, attachment map[string]string) string {
	p.r.Helper()
	require.NoError(p.r, p.tryMount(id, c, attachment, nil))
	return p.target(id)
}

func (p *plugin) unmount(id string) {
	p.r.Helper()
	_, err := p.NodeUnpublishVolume(p.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: p.target(id)})
	require.NoError(p.r, err)
	_, err = p.NodeUnstageVolume(p.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: p.target(id) + ".staging"})
	require.NoError(p.r, err)
}

// fill has the node take up a new size, and returns that of the file system.
func (p *plugin) fill(id string, bytes int64) int64 {
	p.r.Helper()
	_, err := p.NodeExpandVolume(p.ctx, &csi.NodeExpandVolumeRequest{VolumeId: id, VolumePath: p.target(id), CapacityRange: &csi.CapacityRange{RequiredBytes: bytes}})
	require.NoError(p.r, err)
	return p.room(id)
}

func (p *plugin) room(id string) int64 {
	p.r.Helper()
	stats, err := p.NodeGetVolumeStats(p.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: p.target(id)})
	require.NoError(p.r, err)
	return stats.GetUsage()[0].GetTotal()
}
