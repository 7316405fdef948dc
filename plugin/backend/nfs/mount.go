package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// export is a share and the options to mount it with.
type export struct {
	server, path string
	options      mount.Options
}

func (e export) source() string {
	if strings.Contains(e.server, ":") {
		return "[" + e.server + "]:" + e.path
	}
	return e.server + ":" + e.path
}

func (e export) Identity() string { return "nfs " + e.source() + " " + strings.Join(e.options, ",") }

// versions lists what to try, newest first, as mount.nfs does.
func (e export) versions() []string {
	version, _ := e.options.Get("vers")
	if minor, ok := e.options.Get("minorversion"); ok {
		return []string{"4." + minor}
	}
	switch proto, _ := e.options.Get("proto"); {
	case version == "4":
		return []string{"4.2", "4.1", "4.0"}
	case version != "":
		return []string{version}
	case strings.HasPrefix(proto, "udp") || e.options.Has("mountport", "mountproto", "mountvers"):
		return []string{"3"}
	}
	return []string{"4.2", "4.1", "4.0", "3"}
}

func (e export) Mount(ctx context.Context, target string) error {
	const nfs, usualPort = 100003, 2049
	err := negotiate(e.versions(), func(version string) error { return e.mountVersion(ctx, target, version) }, func() bool {
		return !slices.Contains([]uint32{0, usualPort}, registeredPort(ctx, e.server, nfs, 3))
	})
	if err != nil {
		return fmt.Errorf("cannot mount %s: %w", e.source(), e.explain(err))
	}
	return nil
}

// negotiate tries each version until one works, and otherwise gives the most telling of the failures. Only a server's
// answer leads to an older version, or one that comes up halfway would be mounted with it for good. A closed port is
// an answer if the server says that it has version 3 elsewhere.
func negotiate(versions []string, try func(version string) error, elsewhere func() bool) (telling error) {
	for i, version := range versions {
		err := try(version)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.ECONNREFUSED) && slices.Contains(versions[i+1:], "3") && elsewhere():
			return try("3")
		case volume.KindOf(err) == volume.Unreachable:
			if version == "3" && telling != nil {
				return telling
			}
			return err
		}
		wrongVersion := errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL)
		if telling == nil || !wrongVersion && (errors.Is(telling, unix.EPROTONOSUPPORT) || version == "3" && !errors.Is(err, errNoStatd)) {
			telling = err
		}
	}
	return telling
}

var errNoStatd = volume.Unsupported.Errorf("NFS 3 needs rpc.statd for file locks, and it is not running on this host; " +
	"start it (`systemctl enable --now rpc-statd`, from nfs-common), or use vers=4.2 or nolock")

func (e export) mountVersion(ctx context.Context, target, version string) error {
	first, err := e.reach(ctx, e.server, version)
	if err != nil {
		return err
	}
	// The kernel would mount this and then fail every lock, which is worse than not mounting.
	if lock, _ := e.options.Get("local_lock"); version == "3" && !e.options.Has("nolock") && lock != "all" && !statdRuns(ctx) {
		return errNoStatd
	}
	for _, addr := range e.addresses(ctx, first) {
		if addr != first {
			// The server has answered already, so a filter on this address must not use up the call's time.
			brief, cancel := context.WithTimeout(ctx, time.Second)
			_, unreached := e.reach(brief, addr.String(), version)
			if cancel(); unreached != nil {
				continue
			}
		}
		// A server may export to this host's address of one family alone.
		if err = e.mountAt(addr, target, version); !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return err
}

// addresses returns the one that answered first and one of the other family, unless proto asks for the other way round.
func (e export) addresses(ctx context.Context, first netip.Addr) []netip.Addr {
	found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", e.server)
	at := slices.IndexFunc(found, func(other netip.Addr) bool { return other.Unmap().Is6() != first.Is6() })
	if at < 0 {
		return []netip.Addr{first}
	}
	if proto, named := e.options.Get("proto"); named && strings.HasSuffix(proto, "6") != first.Is6() {
		return []netip.Addr{found[at].Unmap(), first}
	}
	return []netip.Addr{first, found[at].Unmap()}
}

func (e export) mountAt(addr netip.Addr, target, version string) error {
	options := append(e.options.Without("vers", "minorversion", "proto", "sloppy"), "vers="+version, "addr="+addr.String())
	if e.options.Has("sloppy") { // it forgives only what comes after it
		options = slices.Insert(options, 0, "sloppy")
	}
	proto, _ := e.options.Get("proto")
	if proto = strings.TrimSuffix(cmp.Or(proto, "tcp"), "6"); addr.Is6() {
		proto += "6"
	}
	options = append(options, "proto="+proto)
	if version != "3" && !options.Has("clientaddr") {
		local, err := localAddress(addr)
		if err != nil {
			return err
		}
		options = append(options, "clientaddr="+local.String()) // where a 4.0 server calls back
	}
	return mount.FileSystem("nfs", e.source(), target, options)
}

// reach finds an address at which the server answers. With NFS 3 the port of NFS itself may be known only to rpcbind.
func (e export) reach(ctx context.Context, host, version string) (netip.Addr, error) {
	port, _ := e.options.Get("port")
	ports := []string{port}
	if proto, _ := e.options.Get("proto"); !slices.Contains([]string{"", "tcp", "tcp6"}, proto) {
		ports = []string{"2049", "111"} // the port that is given is not one of TCP
	} else if port == "" || port == "0" {
		if ports = []string{"2049"}; version == "3" {
			ports = append(ports, "111")
		}
	}
	addr, err := mount.Reach(ctx, host, ports[0])
	if err != nil && len(ports) > 1 && errors.Is(err, unix.ECONNREFUSED) {
		if other, otherErr := mount.Reach(ctx, host, ports[1]); otherErr == nil {
			return other, nil
		}
	}
	return addr, err
}

func (e export) explain(err error) error {
	if _, explained := errors.AsType[volume.Kind](err); explained {
		return err
	}
	flavor, _ := e.options.Get("sec")
	switch errno, _ := errors.AsType[unix.Errno](err); {
	case strings.Contains(flavor, "krb5") && slices.Contains([]unix.Errno{unix.EACCES, unix.EPERM, unix.EINVAL, unix.EKEYEXPIRED}, errno):
		return volume.Denied.Errorf("bad credentials: Kerberos was refused (%v); check that rpc.gssd runs on this host with a keytab, and that the export allows this flavour", err)
	case errno == unix.EACCES, errno == unix.EPERM:
		return volume.Denied.Errorf("access denied by the server; check that it exports this path to this host's address")
	case errno == unix.ENOENT, errno == unix.ENOTDIR:
		return volume.Refused.Errorf("the server has no such share, or does not export it to this host; check the key share (NFS 4 paths may start at the server's fsid=0 folder)")
	case errno == unix.EPROTONOSUPPORT:
		return volume.Refused.Errorf("the server or this kernel does not speak this NFS version; set vers= to one that both do")
	case errno == unix.EINVAL, errno == unix.ERANGE:
		return volume.Invalid.Errorf("the kernel rejects one of the mount options; check mount_flags and mountOptions against nfs(5), or see `dmesg`")
	}
	return volume.KindOf(err).Errorf("the server is unreachable or failing: %v; check that its NFS service is up", err)
}
