//go:build linux

package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// Container stands in for one that runs Pannier's image: an overlay that holds the binary, /proc, and the folders
// that a test mounts. Paths are those that the plugin sees.
type Container struct {
	// Env holds the plugin's whole environment, which starts as that of a pod.
	Env  []string
	t    *testing.T
	dir  string
	root string
	cmd  *exec.Cmd
	log  string
}

// NewContainer prepares a container in which the folders are mounted from the host.
func NewContainer(t *testing.T, folders ...string) *Container {
	t.Helper()
	dir := sandbox.TempDir(t)
	c := &Container{Env: []string{"KUBERNETES_SERVICE_HOST=127.0.0.1"}, t: t, dir: dir, root: filepath.Join(dir, "r"), log: filepath.Join(dir, "log")}
	c.mount("overlay", "/", "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", c.hostFolder(""), c.hostFolder(""), c.hostFolder("")))
	c.mount("proc", "/proc", "proc", 0, "")
	c.Write("/pannier", "")
	require.NoError(t, unix.Mount(sandbox.Binary(t), c.Path("/pannier"), "", unix.MS_BIND, ""))
	for _, folder := range folders {
		c.mount(c.hostFolder(folder), folder, "", unix.MS_BIND, "")
	}
	t.Cleanup(c.Kill)
	return c
}

// hostFolder makes the source of a mount. Nomad's staging folder is known by its path on the host.
func (c *Container) hostFolder(target string) string {
	dir := filepath.Join(c.dir, rand.Text())
	if target == "/local/csi" {
		dir += "/csi/node/plugin"
	}
	require.NoError(c.t, os.MkdirAll(dir, 0o755))
	return dir
}

func (c *Container) mount(source, path, kind string, flags uintptr, options string) {
	require.NoError(c.t, os.MkdirAll(c.Path(path), 0o755))
	require.NoError(c.t, unix.Mount(source, c.Path(path), kind, flags, options))
	// Shared, as the plugin demands, but not with the source, where each mount would show a second time.
	require.NoError(c.t, unix.Mount("", c.Path(path), "", unix.MS_PRIVATE, ""))
	require.NoError(c.t, unix.Mount("", c.Path(path), "", unix.MS_SHARED, ""))
}

// Path returns where the test finds a path of the container.
func (c *Container) Path(path string) string { return filepath.Join(c.root, path) }

// Write makes a file and the folders above it.
func (c *Container) Write(path, text string) {
	c.t.Helper()
	require.NoError(c.t, os.MkdirAll(filepath.Dir(c.Path(path)), 0o755))
	require.NoError(c.t, os.WriteFile(c.Path(path), []byte(text), 0o600))
}

// ServiceAccount gives the container what a pod has for reaching the API server at a URL on loopback.
func (c *Container) ServiceAccount(url, authority, token string) {
	c.Env = append(c.Env, "KUBERNETES_SERVICE_PORT="+url[strings.LastIndex(url, ":")+1:])
	c.Project("/var/run/secrets/kubernetes.io/serviceaccount", map[string]string{"ca.crt": authority, "token": token, "namespace": "default"})
}

// Project replaces the files of a folder as kubelet does for a ConfigMap or a Secret: by swapping one link.
func (c *Container) Project(folder string, files map[string]string) {
	c.t.Helper()
	version := ".." + rand.Text()
	for name, text := range files {
		c.Write(filepath.Join(folder, version, name), text)
		if err := os.Symlink("..data/"+name, c.Path(filepath.Join(folder, name))); !os.IsExist(err) {
			require.NoError(c.t, err)
		}
	}
	require.NoError(c.t, os.Symlink(version, c.Path(folder+"/..next")))
	require.NoError(c.t, os.Rename(c.Path(folder+"/..next"), c.Path(folder+"/..data")))
}

func (c *Container) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/pannier", args...)
	cmd.Env, cmd.Dir = append([]string{"PATH=/"}, c.Env...), "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: c.root, Cloneflags: syscall.CLONE_NEWPID}
	return cmd
}

// Run runs the binary to its end, and returns what it printed.
func (c *Container) Run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	out, err := c.command(ctx, args).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// Start runs the plugin until Kill or the test's end, and waits until it serves on the socket.
func (c *Container) Start(socket string, args ...string) caller.Plugin {
	c.t.Helper()
	log, err := os.Create(c.log)
	require.NoError(c.t, err)
	defer log.Close()
	c.cmd = c.command(context.Background(), args)
	c.cmd.Stdout, c.cmd.Stderr = log, log
	require.NoError(c.t, c.cmd.Start())
	c.AwaitLog("socket=" + socket)
	conn, err := caller.Dial(c.Path(socket))
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return caller.Over(conn)
}

// Kill ends the plugin, if it runs.
func (c *Container) Kill() {
	if c.cmd != nil {
		_ = c.cmd.Process.Kill()
		_ = c.cmd.Wait()
		c.cmd = nil
	}
}

// Log returns what the plugin has printed since its start.
func (c *Container) Log() string {
	text, err := os.ReadFile(c.log)
	require.NoError(c.t, err)
	return string(text)
}

// AwaitLog waits for text in the log, unless the plugin gives up first.
func (c *Container) AwaitLog(text string) {
	c.t.Helper()
	lab.Wait(c.t, text, func() error {
		log := c.Log()
		require.NotRegexp(c.t, `(?m)^(pannier|panic): `, log)
		if !strings.Contains(log, text) {
			return fmt.Errorf("the log is:\n%s", log)
		}
		return nil
	})
}
