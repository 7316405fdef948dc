//go:build linux

package mount

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Reach returns an address of host that takes connections on port. The kernel needs an address rather than a name,
// and a mount that waits for a dead server cannot be interrupted, while this can.
func Reach(ctx context.Context, host, port string) (netip.Addr, error) {
	return Greet(ctx, host, port, nil)
}

// Greet is Reach for a server that must also answer hello, if only by hanging up.
func Greet(ctx context.Context, host, port string, hello []byte) (netip.Addr, error) {
	dialer := net.Dialer{Timeout: 10 * time.Second}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, port))
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return netip.Addr{}, volume.Unreachable.Errorf("the server is unreachable: cannot look up %s: %s; check the name and this host's DNS", host, lookup.Err)
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok {
		return netip.Addr{}, volume.Unreachable.Errorf("the server is unreachable: %w; check that %s is up and that this host may connect to it", dial.Err, host)
	}
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	if hello != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = conn.Write(hello)
		if _, err := conn.Read(make([]byte, 1024)); errors.Is(err, net.ErrClosed) {
			return netip.Addr{}, volume.Unreachable.Errorf("the server is unreachable: it takes connections and does not answer; check the service on %s", host)
		}
	}
	peer, err := netip.ParseAddrPort(conn.RemoteAddr().String())
	return peer.Addr().Unmap(), err
}

// FileSystem mounts a file system with mount(2), so no option or password passes through a program's arguments.
// The error is the kernel's number, or of the kind Unsupported.
func FileSystem(fsType, source, target string, options Options) error {
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if options.Has("sync") {
		flags |= unix.MS_SYNCHRONOUS
	}
	if options.Has("dirsync") {
		flags |= unix.MS_DIRSYNC
	}
	if options.Has("ro") {
		flags |= unix.MS_RDONLY
	}
	data := strings.Join(options.Without("sync", "dirsync", "ro"), ",")
	if len(data) >= 4096 {
		return volume.Invalid.Errorf("the mount options and credentials come to more than the kernel's limit of 4095 bytes; shorten them")
	}
	err := mountFileSystem(source, target, fsType, flags, data)
	switch {
	case errors.Is(err, unix.ENODEV):
		return volume.Unsupported.Errorf("the kernel module %s is missing; install it and run `modprobe %[1]s` on the host", fsType)
	case errors.Is(err, unix.EPERM) && !privileged():
		return errNoPrivilege
	}
	return err
}

func privileged() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// Lookup returns an address of host, for a client that looks up no name. It prefers IPv4, which all versions take.
func Lookup(ctx context.Context, host string) (netip.Addr, error) {
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.Addr{}, err
	}
	return found[max(0, slices.IndexFunc(found, func(a netip.Addr) bool { return a.Unmap().Is4() }))].Unmap(), nil
}
