package windows

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// Every password has canary in it, which must show nowhere.
const (
	canary   = "k4nar1"
	password = canary + `, "$(exit 3)'; é日 ` + "`\\"
)

var (
	ann  = map[string]string{"username": "ann", "password": password}
	bob  = map[string]string{"username": "bob", "domain": "CORP", "password": canary + "bob"}
	rigs atomic.Int32
)

// rig is a file server with the shares apps and more, and a Windows node.
type rig struct {
	*testing.T
	*plugin
	server  *fileServer
	kubelet string // this node's part of the kubelet's folder
	args    []string
	env     []string
}

// newRig starts no plugin.
func newRig(t *testing.T) *rig {
	require.NoError(t, installed())
	n := rigs.Add(1)
	r := &rig{T: t, kubelet: fmt.Sprintf(`%s\%d`, kubeletDir, n), server: &fileServer{
		name: fmt.Sprintf("127.0.1.%d", n), dir: filepath.Join(sandbox.TempDir(t), "shares"), mappings: map[string]string{},
		passwords: map[string]string{`localhost\ann`: password, `corp\bob`: bob["password"]},
	}}
	for _, dir := range []string{r.share("apps/a"), r.share("apps/b"), r.share("more"), onLinux(r.kubelet)} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
	}
	proxy.locked(func() { proxy.servers[r.server.name] = r.server })
	r.configure("takeoverAfter: 24s", "")
	r.args = []string{"--data-dir=" + r.kubelet + `\data`, "--config-path=" + r.kubelet + `\config.yaml`, "--secrets-path=" + r.kubelet + `\secrets.yaml`}
	return r
}

// running returns a rig whose plugin has started, for a test that runs beside others.
func running(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t)
	r.start()
	return r
}

func (r *rig) share(path string) string  { return filepath.Join(r.server.dir, path) }
func (r *rig) source(path string) string { return "//" + r.server.name + "/" + path }

// configure writes the files with Windows' line ends.
func (r *rig) configure(config, secrets string) {
	for name, text := range map[string]string{"config": config, "secrets": secrets} {
		write(r.T, onLinux(r.kubelet+`\`+name+".yaml"), strings.ReplaceAll(text+"\n", "\n", "\r\n"))
	}
}

// withStore makes the share apps the default store, with ann's login in the secrets file.
func (r *rig) withStore(takeoverAfter, password string) {
	r.configure(fmt.Sprintf("takeoverAfter: %s\nstores:\n  default:\n    source: %s", takeoverAfter, r.source("apps")),
		fmt.Sprintf("stores:\n  default:\n    username: ann\n    password: %q", password))
}

func (r *rig) start() {
	pipe := `\\.\pipe\pannier-` + volume.Token()
	cmd := wine("wine", slices.Concat([]string{"pannier.exe", "--endpoint=" + pipe, "--nodeid=win", "--log-level=debug"}, r.args)...)
	cmd.Env = append(cmd.Env, r.env...)
	r.plugin = launch(r.T, cmd, func(ctx context.Context) (net.Conn, error) { return dialPipe(ctx, pipe) })
}

func (r *rig) restart() {
	r.kill()
	r.start()
}

// mapped lists the mappings as share=user.
func (r *rig) mapped() (all []string) {
	proxy.locked(func() {
		for _, share := range slices.Sorted(maps.Keys(r.server.mappings)) {
			all = append(all, share+"="+r.server.mappings[share])
		}
	})
	return all
}

// requireClean waits until no mapping, hold or note is left.
func (r *rig) requireClean() {
	r.Helper()
	require.EventuallyWithT(r, func(c *assert.CollectT) {
		require.Empty(c, r.mapped())
		require.Empty(c, r.holds())
		require.Empty(c, find(onLinux(r.kubelet+`\data`), ".json"))
	}, patience, poll)
}

func (r *rig) holds() []string { return find(r.server.dir, "/holds/") }

// find lists the files below dir that have part in their paths.
func find(dir, part string) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(path, part) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// plugin is a running process.
type plugin struct {
	node       csi.NodeClient
	controller csi.ControllerClient
	identity   csi.IdentityClient
	log        string
	kill       func()
}

func launch(t *testing.T, cmd *exec.Cmd, dial func(context.Context) (net.Conn, error)) *plugin {
	log, err := os.CreateTemp(home, "log")
	require.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	kill := func() { _ = cmd.Process.Kill(); <-exited }
	t.Cleanup(func() {
		kill()
		if assert.NotContains(t, read(t, log.Name()), canary); t.Failed() {
			t.Log(read(t, log.Name()))
		}
	})
	// Wine gives this first connection to the instance that only reserves a pipe's name.
	require.Eventually(t, func() bool {
		conn, err := dial(t.Context())
		select {
		case <-exited:
			return true
		default:
			return err == nil && conn.Close() == nil
		}
	}, patience, poll)
	p := connect(t, dial)
	p.log, p.kill = log.Name(), kill
	return p
}

func connect(t *testing.T, dial func(context.Context) (net.Conn, error)) *plugin {
	conn, err := grpc.NewClient("passthrough:///plugin", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	p := &plugin{node: csi.NewNodeClient(conn), controller: csi.NewControllerClient(conn), identity: csi.NewIdentityClient(conn)}
	_, err = p.identity.Probe(t.Context(), &csi.ProbeRequest{})
	require.NoError(t, err)
	return p
}

func dialSocket(path string) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) }
}

// claim is a volume as the kubelet calls for it on one node.
type claim struct {
	t                *testing.T
	node             func() csi.NodeClient
	local            func(path string) string // where the test finds a path of the node
	id               string
	context, secrets map[string]string
	mode             csi.VolumeCapability_AccessMode_Mode
	flags            []string
	readOnly         bool
	staging, target  string
}

func (r *rig) claim(id string, context, secrets map[string]string) claim {
	dir := volume.Digest(id)
	return claim{
		t: r.T, node: func() csi.NodeClient { return r.node }, local: onLinux, id: id, context: context, secrets: secrets,
		mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		// The kubelet gives one path without its drive, and one with it in lower case.
		staging: r.kubelet[2:] + `\plugins\kubernetes.io\csi\smb.csi.k8s.io\` + dir + `\globalmount`,
		target:  "c" + r.kubelet[1:] + `\pods\` + dir + `\mount`,
	}
}

// folder returns a claim on a folder of a share, for many writers.
func (r *rig) folder(share, subDir string, secrets map[string]string) claim {
	c := r.claim(share+"-"+subDir, map[string]string{"source": r.source(share), "subDir": subDir}, secrets)
	c.mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	return c
}

func (c claim) capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: c.mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{MountFlags: c.flags}},
	}
}

func (c claim) stageWithin(ctx context.Context) error {
	_ = os.MkdirAll(c.local(c.staging), 0o755) // as the kubelet does, unless a link is there
	_, err := c.node().NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: c.id, VolumeContext: c.context, Secrets: c.secrets, VolumeCapability: c.capability(), StagingTargetPath: c.staging,
	})
	return err
}

func (c claim) stage() error { return c.stageWithin(c.t.Context()) }

// publish sends no secrets, as the kubelet does not.
func (c claim) publish() error {
	_ = os.MkdirAll(filepath.Dir(c.local(c.target)), 0o755)
	_, err := c.node().NodePublishVolume(c.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: c.id, VolumeContext: c.context, VolumeCapability: c.capability(), StagingTargetPath: c.staging, TargetPath: c.target, Readonly: c.readOnly,
	})
	return err
}

func (c claim) unpublish() error {
	_, err := c.node().NodeUnpublishVolume(c.t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: c.id, TargetPath: c.target})
	return err
}

func (c claim) unstage() error {
	_, err := c.node().NodeUnstageVolume(c.t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: c.id, StagingTargetPath: c.staging})
	return err
}

func (c claim) mount() claim {
	c.t.Helper()
	require.NoError(c.t, c.stage())
	require.NoError(c.t, c.publish())
	return c
}

func (c claim) unmount() {
	c.t.Helper()
	require.NoError(c.t, c.unpublish())
	require.NoError(c.t, c.unstage())
	_, err := os.Lstat(c.local(c.target))
	require.ErrorIs(c.t, err, fs.ErrNotExist)
	require.NoFileExists(c.t, c.local(c.staging), "no link stays")
}

// requireShows writes through the target, and finds the file in dir.
func (c claim) requireShows(dir string) {
	c.t.Helper()
	name := volume.Token()
	require.NoError(c.t, os.WriteFile(filepath.Join(c.local(c.target), name), nil, 0o644))
	require.FileExists(c.t, filepath.Join(dir, name))
}

func requireRefused(t *testing.T, err error, code codes.Code, words string) {
	t.Helper()
	require.ErrorContains(t, err, words)
	require.Equal(t, code, status.Code(err), err)
	require.NotContains(t, err.Error(), canary)
}
