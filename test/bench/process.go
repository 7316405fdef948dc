//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// startPannier runs the binary with default settings, but for where it keeps things.
func startPannier(ctx context.Context, binary, dir string) (p *plugin, stop func(), err error) {
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, nil, err
	}
	defer log.Close()
	p = newPlugin("pannier", filepath.Join(dir, "csi.sock"))
	cmd := exec.CommandContext(ctx, binary, "serve", "--endpoint", p.socket, "--data-dir", filepath.Join(dir, "data"))
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, nil, fmt.Errorf("%w; run make build, or give --binary", err)
	}
	return p, func() {
		_ = cmd.Process.Signal(unix.SIGTERM)
		_ = cmd.Wait()
	}, nil
}

// listener waits for someone to listen on the socket, and returns that process.
func listener(ctx context.Context, socket string) (procfs.Proc, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if unixConn, ok := conn.(*net.UnixConn); ok {
			defer conn.Close()
			return peerOf(unixConn)
		}
		if pause(ctx, 50*time.Millisecond) != nil {
			return procfs.Proc{}, fmt.Errorf("nothing listens on %s: %w", socket, err)
		}
	}
}

func peerOf(conn *net.UnixConn) (procfs.Proc, error) {
	f, err := conn.File()
	if err != nil {
		return procfs.Proc{}, err
	}
	defer f.Close()
	peer, err := unix.GetsockoptUcred(int(f.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return procfs.Proc{}, err
	}
	return procfs.NewProc(int(peer.Pid))
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// cpu is the processor time of the plugin and of the programs that it has run.
func (p *plugin) cpu() (time.Duration, error) {
	const tick = 10 * time.Millisecond
	st, err := p.proc.Stat()
	return time.Duration(int(st.UTime+st.STime)+st.CUTime+st.CSTime) * tick, err
}

func (p *plugin) resetPeakMemory() error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.proc.PID), []byte("5"), 0)
}

// peakMemory leaves out the programs that the plugin runs, which favours a plugin that runs some.
func (p *plugin) peakMemory() (uint64, error) {
	status, err := p.proc.NewStatus()
	return status.VmHWM, err
}

// settle waits for the disks and every plugin to fall idle, so that no turn pays for what another left behind.
func (b *bench) settle(ctx context.Context) error {
	const look, most = 100 * time.Millisecond, 300
	last := time.Duration(-1)
	for range most {
		unix.Sync()
		var total time.Duration
		for _, p := range b.plugins {
			used, err := p.cpu()
			if err != nil {
				return fmt.Errorf("%s has ended: %w", p.name, err)
			}
			total += used
		}
		if total == last {
			break
		}
		last = total
		if err := pause(ctx, look); err != nil {
			return err
		}
	}
	return nil
}

// touchMemory uses free memory and frees it again. A virtual machine is slow to hand out a page for the first
// time, which would otherwise fall on whichever plugin came first.
func touchMemory(size int64) error {
	pages, err := unix.Mmap(-1, 0, int(size)+1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	return unix.Munmap(pages)
}
