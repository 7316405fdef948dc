package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// ctx has no deadline, as Nomad's mounts have none. Each node's connection adds patience.
var ctx = context.Background()

// node is a plugin process with a data folder of its own, which makes it a machine of its own.
type node struct {
	caller.Plugin

	r       *rig
	id      string
	dir     string
	options []string
	flags   []string // they follow the usual ones, and so override them
	env     []string

	cmd    *exec.Cmd
	exited chan struct{}
	conn   *grpc.ClientConn

	mu     sync.Mutex
	mounts []*mount
	claims int
	// attaching keeps the controller's calls for this node in order, as Nomad does.
	attaching sync.Mutex
}

// start starts a new node with the rig's config.
func (r *rig) start(flags ...string) *node {
	r.Helper()
	n := r.prepare(flags...)
	n.start()
	return n
}

func (r *rig) prepare(flags ...string) *node {
	n := &node{r: r, id: fmt.Sprintf("node-%d", len(r.nodes)+1), flags: flags}
	n.dir = filepath.Join(r.dir, n.id)
	if len(r.nodes) > 0 {
		n.options = r.apart
	}
	r.nodes = append(r.nodes, n)
	n.writeConfig()
	return n
}

func (n *node) path(parts ...string) string { return filepath.Join(n.dir, filepath.Join(parts...)) }

func (n *node) writeConfig() {
	config, secrets := n.r.render(n.options)
	n.r.write(n.path("config.yaml"), config)
	n.r.write(n.path("secrets.yaml"), secrets)
}

func (n *node) storeFlags() []string {
	flags := []string{"--backend", n.r.kind, "--data-dir", n.path("data")}
	flags = append(flags, n.r.fileFlags...)
	if len(n.r.named)+len(n.r.top) > 0 {
		flags = append(flags, "--config-path", n.path("config.yaml"), "--secrets-path", n.path("secrets.yaml"))
	}
	return flags
}

func (n *node) program(args ...string) *exec.Cmd {
	cmd := exec.Command(n.r.binary(), args...)
	// No PATH: the plugin must need no other program. Nor may it find the caller's Nomad or Consul.
	cmd.Env = slices.Concat([]string{"CSI_ENDPOINT=unix://" + n.path("csi.sock")}, n.r.env, n.env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (n *node) serveArgs() []string {
	return slices.Concat([]string{"serve", "--node-id", n.id, "--log-level", "debug"}, n.storeFlags(), n.flags)
}

func (n *node) start() {
	n.r.Helper()
	n.launch(n.program(n.serveArgs()...))
}

func (n *node) launch(cmd *exec.Cmd) {
	n.r.Helper()
	log, err := os.OpenFile(n.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(n.r, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(n.r, cmd.Start())
	exited := make(chan struct{})
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the state is read from cmd
		close(exited)
	}()

	n.r.eventually(func() error {
		require.True(n.r, n.running(), "the plugin ended as it started")
		conn, err := net.Dial("unix", n.path("csi.sock"))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	n.hangUp()
	n.conn, err = caller.Dial(n.path("csi.sock"), grpc.WithUnaryInterceptor(n.watch))
	require.NoError(n.r, err)
	n.Plugin = caller.Over(n.conn)
	// What answered above may have been the old socket, which a killed plugin's child keeps until it runs its program.
	n.probe(grpc.WaitForReady(true))
}

// watch holds every answer of every case to the rules that have no exception.
func (n *node) watch(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := invoke(ctx, method, req, reply, conn, opts...)
	if ctx.Err() != nil {
		n.r.Errorf("%s never ended", method)
	}
	n.r.checkNoSecret(method, fmt.Sprint(reply, err))
	assert.NotContains(n.r, fmt.Sprint(err), "\n", "an error is one line")
	return err
}

func (r *rig) checkNoSecret(where, text string) {
	r.Helper()
	for _, secret := range []string{canary, labPassword} {
		assert.NotContains(r, strings.ToLower(text), strings.ToLower(secret), "%s shows a secret", where)
	}
}

func (n *node) probe(opts ...grpc.CallOption) {
	n.r.Helper()
	reply, err := n.Probe(ctx, &csi.ProbeRequest{}, opts...)
	require.NoError(n.r, err)
	require.True(n.r, reply.GetReady().GetValue())
}

func (n *node) running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.cmd != nil
	}
}

func (n *node) signal(signal syscall.Signal) { require.NoError(n.r, n.cmd.Process.Signal(signal)) }

func (n *node) wait() {
	n.r.Helper()
	select {
	case <-n.exited:
	case <-time.After(patience):
		require.FailNow(n.r, "the plugin did not end")
	}
}

func (n *node) stop() {
	n.r.Helper()
	n.signal(syscall.SIGTERM)
	n.wait()
	require.Zero(n.r, n.cmd.ProcessState.ExitCode())
}

func (n *node) kill() {
	n.signal(syscall.SIGKILL)
	n.wait()
}

func (n *node) restart() {
	n.kill()
	n.start()
}

// die is the end of the whole machine: the plugin and its mounts go, and nobody is told.
func (n *node) die() {
	n.kill()
	require.NoError(n.r, sandbox.RemoveAll(n.path("csi")))
	n.mounts = nil
}

// reload renders the rig's config again and tells the plugin.
func (n *node) reload() {
	n.writeConfig()
	n.signal(syscall.SIGHUP)
}

func (n *node) hangUp() {
	if n.conn != nil {
		_ = n.conn.Close() // it may be closed already
	}
}

func (n *node) log() string {
	data, _ := os.ReadFile(n.path("log")) // a node that never started has none
	return string(data)
}

func (n *node) awaitLog(text string) {
	n.r.Helper()
	n.r.eventually(func() error {
		if !strings.Contains(n.log(), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

// proc lists a folder of the process, such as its threads or descriptors.
func (n *node) proc(pattern string) []string {
	return n.r.glob("/proc", fmt.Sprint(n.cmd.Process.Pid), pattern)
}

func (n *node) unmountAll() {
	if len(n.mounts) > 0 && !n.running() {
		n.start()
	}
	for _, m := range slices.Clone(n.mounts) {
		m.unmount()
	}
}

func (n *node) checkLeftovers() {
	if n.running() {
		n.stop()
	}
	if n.cmd != nil {
		require.ErrorIs(n.r, syscall.Kill(-n.cmd.Process.Pid, 0), syscall.ESRCH, "a child of the plugin is left")
	}
	left := n.r.mountsBelow(n.dir)
	if n.r.kind != "local" && !n.r.disks {
		// A share's cached mount is meant to outlive the process.
		left = slices.DeleteFunc(left, func(point string) bool { return strings.HasPrefix(point, n.path("data", "run")) })
	}
	require.Empty(n.r, left, "mounts are left")
	n.r.checkNoSecret("the log", n.log())
	require.NotContains(n.r, n.log(), "panic")
}

// abandon ends the process however the case went.
func (n *node) abandon() {
	n.hangUp()
	if n.r.Failed() {
		log := n.log()
		n.r.Logf("the end of %s's log:\n%s", n.id, log[max(0, len(log)-3000):])
	}
	if n.running() {
		n.kill()
	}
}

// try runs a command of the binary to its end, and returns what it printed. The error holds its complaints.
func (n *node) try(args ...string) (string, error) {
	cmd := n.program(args...)
	var out, complaints strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &complaints
	require.NoError(n.r, cmd.Start())
	overdue := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	require.True(n.r, overdue.Stop(), "pannier %v never ended", args)
	n.r.checkNoSecret("a command", out.String()+complaints.String())
	if err != nil {
		return out.String(), errors.New(strings.TrimSpace(complaints.String()))
	}
	return out.String(), nil
}

// tryCLI runs a command that works on the stores directly.
func (n *node) tryCLI(args ...string) (string, error) {
	return n.try(append(args, n.storeFlags()...)...)
}

func (n *node) cli(args ...string) string {
	n.r.Helper()
	out, err := n.tryCLI(args...)
	require.NoError(n.r, err)
	return out
}
