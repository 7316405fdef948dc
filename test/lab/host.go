//go:build linux

package lab

import (
	"bufio"
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

//go:embed host.sh
var hostScript string

// Host stands in for one machine. It has its own processes, mounts, cgroups, host name, /run and /var/lib,
// and shares the network and all other files with the caller.
type Host struct {
	Name string

	cluster *Cluster
	keeper  *exec.Cmd
	power   io.Closer
	pid     int
	cgroups string
}

func (h *Host) boot() error {
	if err := os.MkdirAll(h.Disk("/var/lib"), 0o755); err != nil {
		return err
	}
	var stderr bytes.Buffer
	keeper := exec.Command("bash", "-c", hostScript, "host.sh", h.Name, h.Disk("/var/lib"))
	keeper.Stderr = &stderr
	// The janitor waits for every holder of its pipe, so the folder outlasts the hosts.
	keeper.ExtraFiles = []*os.File{h.cluster.janitorPipe}
	// Its own session keeps Ctrl-C from ending it before it has cleaned up.
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	power, err := keeper.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := keeper.StdoutPipe()
	if err != nil {
		return err
	}
	if err := keeper.Start(); err != nil {
		return err
	}
	h.keeper, h.power = keeper, power
	lines := bufio.NewScanner(stdout)
	lines.Scan()
	h.cgroups = lines.Text()
	lines.Scan()
	if h.pid, err = strconv.Atoi(lines.Text()); err != nil {
		return fmt.Errorf("cannot make the namespaces of host %s: %w", h.Name, h.PowerOff())
	}
	return nil
}

// PowerOff ends every process and mount of the host at once. Its /var/lib stays.
func (h *Host) PowerOff() error {
	keeper := h.keeper
	if keeper == nil {
		return nil
	}
	h.keeper = nil
	if err := errors.Join(h.power.Close(), keeper.Wait()); err != nil {
		return fmt.Errorf("host %s: %w: %s", h.Name, err, keeper.Stderr)
	}
	return nil
}

// PID is the ID of the host's first process, for nsenter.
func (h *Host) PID() int { return h.pid }

// Disk turns a path under the host's /var/lib into the caller's. It shows none of the host's mounts.
func (h *Host) Disk(path string) string {
	return filepath.Join(h.cluster.Dir, h.Name, strings.TrimPrefix(path, "/var/lib"))
}

// Mounts lists the host's mount points that contain the text.
func (h *Host) Mounts(t T, containing string) []string {
	t.Helper()
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", h.pid))
	check(t, err)
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.Contains(m.Mountpoint, containing), false
	})
	check(t, err)
	var points []string
	for _, m := range mounts {
		points = append(points, m.Mountpoint)
	}
	return points
}

// Command prepares a program to run on the host, with the cluster's addresses and management tokens.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	const enter = `for procs in $1; do echo 0 >"$procs" || exit; done; pid=$2; shift 2
exec nsenter --target "$pid" --mount --pid --uts --cgroup --wd="$PWD" "$@"`
	cmd := exec.Command("sh", append([]string{"-c", enter, "enter", h.cgroups, strconv.Itoa(h.pid), program}, args...)...)
	cmd.Env = append(baseEnv(), h.cluster.Env()...)
	return cmd
}

// Run runs a program on the host, and returns its output and whether it failed.
func (h *Host) Run(program string, args ...string) (string, error) {
	return output(h.Command(program, args...))
}

// start runs a daemon, without the management tokens, which raw_exec tasks would inherit.
func (h *Host) start(name, program string, args ...string) error {
	log, err := os.OpenFile(h.logPath(name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := h.Command("sh", append([]string{"-c", `echo $$ >"/run/$0.lab"; exec "$@"`, name, program}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = baseEnv(), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}

// kill ends a daemon with SIGKILL and waits until it is gone. Its children live on.
func (h *Host) kill(name string) error {
	_, err := h.Run("sh", "-c", `read pid <"/run/$0.lab" && kill -9 $pid && while [ -e /proc/$pid ]; do sleep 0.05; done`, name)
	return err
}

func (h *Host) logPath(daemon string) string {
	return filepath.Join(h.cluster.Dir, "log", h.Name+"-"+daemon+".log")
}

// writeConfig puts a file in the host's /var/lib and returns its path on the host.
func (h *Host) writeConfig(name, text string) (string, error) {
	path := "/var/lib/" + name
	return path, os.WriteFile(h.Disk(path), []byte(text), 0o600)
}

// baseEnv passes on nothing that could point a program at a real cluster.
func baseEnv() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=/run", "CHECKPOINT_DISABLE=1", "NOMAD_CLI_SHOW_HINTS=0"}
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(out))
	}
	return string(out), err
}

// Quote makes text one word of a shell command.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
