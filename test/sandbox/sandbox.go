//go:build linux

// Package sandbox runs tests, the demo and the benchmark in mount and network namespaces of their own,
// so that their mounts and ports never meet the host's.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	// KeepNetwork is the variable that, when not empty, keeps the current network namespace.
	// The test guest sets it, because its file servers listen on its own loopback.
	KeepNetwork = "PANNIER_SANDBOX_KEEP_NETWORK"

	// Children inherit this variable, so that they share the sandbox instead of making another.
	insideVar = "PANNIER_SANDBOX"
	// This one carries a descriptor across the exec, and children never see it.
	hostNetworkVar = "PANNIER_SANDBOX_HOST_NETWORK"
)

// hostNetwork is a descriptor of the network namespace that the process left, or -1.
var hostNetwork = -1

// Main is the whole body of a TestMain: it enters the sandbox, runs the tests and exits.
func Main(m *testing.M) {
	if err := Enter(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	RemoveBuild()
	os.Exit(code)
}

// Enter starts the program again, with the same process ID and arguments, in new namespaces.
// It returns nil only in there, so call it before anything that must not happen twice.
func Enter() error {
	if os.Getenv(insideVar) != "" {
		if fd, err := strconv.Atoi(os.Getenv(hostNetworkVar)); err == nil {
			unix.CloseOnExec(fd)
			hostNetwork = fd
		}
		return os.Unsetenv(hostNetworkVar)
	}
	if os.Geteuid() != 0 {
		return errors.New("this makes real mounts in a private namespace, which needs root: run it again with sudo")
	}
	// Namespaces belong to a thread. The exec makes this thread the whole process.
	runtime.LockOSThread()
	if err := isolateMounts(); err != nil {
		return fmt.Errorf("cannot make a private mount namespace (it needs CAP_SYS_ADMIN): %w", err)
	}
	env := append(os.Environ(), insideVar+"=1")
	if os.Getenv(KeepNetwork) == "" {
		host, err := isolateNetwork()
		if err != nil {
			return fmt.Errorf("cannot make a private network namespace (it needs CAP_NET_ADMIN): %w", err)
		}
		env = append(env, hostNetworkVar+"="+strconv.Itoa(host))
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return unix.Exec(self, os.Args, env)
}

// OnHostNetwork calls f on the network that the sandbox left, for downloads. Only programs that f starts
// and sockets that it opens on its own goroutine get that network.
func OnHostNetwork(f func() error) error {
	if hostNetwork < 0 {
		return f()
	}
	done := make(chan error)
	go func() {
		// Never unlocked, so that the thread ends with the goroutine.
		runtime.LockOSThread()
		if err := unix.Setns(hostNetwork, unix.CLONE_NEWNET); err != nil {
			done <- fmt.Errorf("cannot return to the host's network: %w", err)
			return
		}
		done <- f()
	}()
	return <-done
}

func isolateMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	// Private first, to leave the host's peer groups; then shared, as on a host that runs systemd.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func isolateNetwork() (host int, err error) {
	if host, err = unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY, 0); err != nil {
		return -1, err
	}
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return -1, err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return -1, err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return host, errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback), unix.Close(socket))
}
