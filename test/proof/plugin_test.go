package proof

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// ctx needs no deadline, since the plugin ends each call by its callTimeout.
var ctx = context.Background()

// plugin is a process of the real binary. Its own data folder makes it a machine of its own.
type plugin struct {
	caller.Plugin

	w    *world
	name string
	// serveFlags are for the plugin alone, and fileFlags for its commands too.
	serveFlags, fileFlags, env []string
	// shell is run first, by a shell that then becomes the program.
	shell string

	cmd  *exec.Cmd
	conn *grpc.ClientConn
}

func (w *world) prepare(name string, flags ...string) *plugin {
	p := &plugin{w: w, name: name, serveFlags: flags}
	w.plugins = append(w.plugins, p)
	w.write(p.path("config.yaml"), w.config)
	var err error
	p.conn, err = caller.Dial(p.path("csi.sock"))
	require.NoError(p.w, err)
	p.Plugin = caller.Over(p.conn)
	w.Cleanup(func() { _ = p.conn.Close() })
	return p
}

func (w *world) start(name string, flags ...string) *plugin {
	w.Helper()
	p := w.prepare(name, flags...)
	p.start()
	return p
}

func (p *plugin) path(name string) string { return filepath.Join(p.w.dir, p.name, name) }

// program is the binary with only those arguments, in a process group of its own.
func (p *plugin) program(args ...string) *exec.Cmd {
	args = append([]string{sandbox.Binary(p.w)}, args...)
	if p.shell != "" {
		args = append([]string{"sh", "-c", p.shell + ` && exec "$@"`, "sh"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, p.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// command is program with the flags that lead to the store.
func (p *plugin) command(args ...string) *exec.Cmd {
	return p.program(slices.Concat(args,
		[]string{"--backend", p.w.backend, "--data-dir", p.path("data"), "--config-path", p.path("config.yaml")}, p.fileFlags)...)
}

func (p *plugin) serve() *exec.Cmd {
	return p.command(append([]string{"serve", "--node-id", p.name, "--endpoint", p.path("csi.sock")}, p.serveFlags...)...)
}

func (p *plugin) run(args ...string) string {
	p.w.Helper()
	out, err := p.command(args...).CombinedOutput()
	require.NoError(p.w, err, "pannier %s: %s", args, out)
	return string(out)
}

// parent is a thread that lasts as long as the test's process. Other threads may become tracers, which end.
var parent = sync.OnceValue(func() chan<- func() {
	tasks := make(chan func())
	go func() {
		runtime.LockOSThread()
		for task := range tasks {
			task()
		}
	}()
	return tasks
})

// startBound starts a program that ends with the test's process, even if that times out.
func startBound(cmd *exec.Cmd) error {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started := make(chan error)
	parent() <- func() { started <- cmd.Start() }
	return <-started
}

func (p *plugin) start() {
	p.w.Helper()
	log, err := os.OpenFile(p.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(p.w, err)
	defer log.Close()
	cmd := p.serve()
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(p.w, startBound(cmd))
	p.cmd = cmd
	p.conn.ResetConnectBackoff()
	// The first try may still go to the connection of the process before.
	p.w.eventually(p.probe)
}

func (p *plugin) probe() error {
	ctx, cancel := context.WithTimeout(ctx, *patience)
	defer cancel()
	_, err := p.Probe(ctx, &csi.ProbeRequest{}, grpc.WaitForReady(true))
	return err
}

func (p *plugin) pid() int { return p.cmd.Process.Pid }

// kill ends the process and the programs that it has started, as the end of a task does.
func (p *plugin) kill() {
	if p.cmd == nil {
		return
	}
	_ = syscall.Kill(-p.pid(), syscall.SIGKILL) // a fault may have ended it already
	_ = p.cmd.Wait()
	p.cmd = nil
}

func (p *plugin) restart() {
	p.w.Helper()
	p.kill()
	p.start()
}

// powerOff ends the process and takes its tasks' mounts away, and tells nobody.
func (p *plugin) powerOff() {
	p.kill()
	require.NoError(p.w, sandbox.RemoveAll(p.path("csi")))
}

func (p *plugin) log() string {
	text, _ := os.ReadFile(p.path("log")) // there is none before the first start
	return string(text)
}
