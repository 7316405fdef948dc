//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// httpAddr is on the sandbox's own loopback.
const httpAddr = "127.0.0.1:9809"

// plugin is a Pannier with default settings and an HTTP port, as the shipped jobs run it.
type plugin struct {
	*run
	*column
	flags      []string // they choose the back end and the store
	home       string
	parameters map[string]string // of each volume

	process   *exec.Cmd
	reloaded  chan struct{}
	conn      *grpc.ClientConn
	csi       caller.Plugin
	nodeID    string
	published map[*volume]bool
}

func (r *run) withPlugin(flags []string, times *column, work func(*plugin)) {
	p := &plugin{run: r, column: times, flags: flags, home: must(os.MkdirTemp(r.dir, "scale")), published: map[*volume]bool{}}
	defer func() { check(sandbox.RemoveAll(p.home)) }()
	home := must(os.Open(p.home))
	defer home.Close()
	times.cpu, times.settle = p.processorTime, func() { check(unix.Syncfs(int(home.Fd()))) }
	check(os.WriteFile(p.path("token"), []byte("a token for the benchmark alone"), 0o600))
	p.start()
	defer p.stop()
	// Loop devices belong to the whole machine, so a run that fails must not leave its own behind.
	defer func() {
		for v := range p.published {
			_ = p.csi.Unpublish(context.WithoutCancel(p.ctx), v.Claim)
		}
	}()
	work(p)
}

func (p *plugin) path(parts ...string) string {
	return filepath.Join(p.home, filepath.Join(parts...))
}

func (p *plugin) storeFlags() []string {
	return append([]string{"--data-dir", p.path("data")}, p.flags...)
}

// start returns when the plugin has answered its first call.
func (p *plugin) start() {
	process := exec.CommandContext(context.WithoutCancel(p.ctx), p.binary, append(p.storeFlags(),
		"--endpoint", p.path("csi.sock"), "--http-addr", httpAddr, "--http-token-path", p.path("token"))...)
	// Ctrl-C must not end the plugin before it has released its loop devices.
	process.Env, process.SysProcAttr = cleanEnv(), &unix.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGTERM}
	log, reloaded := bufio.NewScanner(must(process.StderrPipe())), make(chan struct{}, 1)
	if err := process.Start(); err != nil {
		p.Fatalf("%v; run make build, or give --binary", err)
	}
	go func() {
		for log.Scan() {
			if bytes.Contains(log.Bytes(), []byte("config reloaded")) {
				reloaded <- struct{}{}
			} else if !bytes.Contains(log.Bytes(), []byte("[INFO]")) {
				fmt.Fprintln(os.Stderr, log.Text())
			}
		}
	}()
	p.process, p.reloaded = process, reloaded
	p.conn = must(caller.Dial(p.path("csi.sock")))
	p.csi = caller.Over(p.conn)
	ctx, cancel := context.WithTimeout(p.ctx, time.Minute)
	defer cancel()
	p.nodeID = must(p.csi.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{}, grpc.WaitForReady(true))).GetNodeId()
}

func (p *plugin) stop() {
	_ = p.conn.Close()
	_ = p.process.Process.Signal(unix.SIGTERM)
	_ = p.process.Wait()
}

func (p *plugin) reload() {
	check(p.process.Process.Signal(unix.SIGHUP))
	select {
	case <-p.reloaded:
	case <-time.After(time.Minute):
		p.Fatalf("the plugin has not reloaded")
	}
}

// processorTime counts the plugin, the programs that it has run, and the commands that this program has run.
func (p *plugin) processorTime() time.Duration {
	total := childrenTime()
	if p.process.ProcessState != nil {
		return total
	}
	const schedulerClock, tick = 2, 10 * time.Millisecond // see clock_getcpuclockid(3)
	var own unix.Timespec
	check(unix.ClockGettime(int32(^p.process.Process.Pid<<3|schedulerClock), &own))
	stat := must(must(procfs.NewProc(p.process.Process.Pid)).Stat())
	return total + time.Duration(own.Nano()) + time.Duration(stat.CUTime+stat.CSTime)*tick
}

func childrenTime() time.Duration {
	var usage unix.Rusage
	check(unix.Getrusage(unix.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// cleanEnv has nothing that could point a command at a real cluster.
func cleanEnv() []string { return []string{"PATH=" + os.Getenv("PATH")} }

// command runs pannier, and returns what it printed.
func (r *run) command(env []string, args ...string) []byte {
	cmd := exec.CommandContext(r.ctx, r.binary, args...)
	cmd.Env = append(cleanEnv(), env...)
	out, err := cmd.Output()
	// Doctor's 1 says that it has found something, which it may on any host.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && args[0] == "doctor" && exit.ExitCode() == 1 {
		return out
	} else if ok {
		r.Fatalf("pannier %s: %s", args[0], exit.Stderr)
	}
	return must(out, err)
}

func (p *plugin) trash(args ...string) []byte {
	return p.command(nil, append(append([]string{"trash"}, args...), p.storeFlags()...)...)
}
