package iscsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	configFS = "/sys/kernel/config"
	targets  = configFS + "/target/iscsi"
	// backstores has a number that targetcli, which counts up from 0, will not reach.
	backstores = configFS + "/target/core/fileio_32600"
	namePrefix = "iqn.2027-01.csi.pannier:"
)

// startTarget loads the kernel's target, which a host does not do by itself when it starts.
func startTarget(ctx context.Context) error {
	start := func() error { return cmp.Or(mkdir(targets), mkdir(backstores)) }
	if start() == nil {
		return nil
	}
	_, _ = host.Tool{Name: "modprobe", Args: []string{"-a", "target_core_file", "iscsi_target_mod"}}.Run(ctx) // what follows tells if it worked
	if _, err := os.Stat(filepath.Dir(targets)); err != nil {
		_ = unix.Mount("configfs", configFS, "configfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err := start(); err != nil {
		return volume.Unsupported.Errorf("the kernel's iSCSI target is missing (%v); run `modprobe -a target_core_file iscsi_target_mod` on the storage host, "+
			"and the controller as root, in a container with `privileged = true`", err)
	}
	return nil
}

// export is one attachment in the kernel's target: a target, a disk and a serial number that no other will ever have.
// So a node that has been cut off stays cut off, and what it had cached cannot reach the disk when it is attached again.
type export struct{ generation, token string }

func (e export) name() string      { return e.generation + "." + e.token }
func (e export) iqn() string       { return namePrefix + e.name() }
func (e export) serial() string    { return e.generation + e.token }
func (e export) backstore() string { return filepath.Join(backstores, e.name()) }

func (e export) group(names ...string) string {
	return filepath.Join(targets, e.iqn(), "tpgt_1", filepath.Join(names...))
}

func initiatorName(holder string) string { return namePrefix + "node." + holder }

// allExports lists one twice if it has both its backstore and its target. targetcli restores a target alone.
func allExports() (all []export) {
	for dir, prefix := range map[string]string{backstores: "", targets: namePrefix} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			name, ours := strings.CutPrefix(entry.Name(), prefix)
			if generation, token, ok := strings.Cut(name, "."); ok && ours && entry.IsDir() {
				all = append(all, export{generation, token})
			}
		}
	}
	return all
}

// terms say what is exported, and to whom.
type terms struct {
	image     *os.File
	size      int64
	portals   []string
	initiator string
	readOnly  bool
	secrets   config.Secrets
}

// steps changes configfs until one step fails. Each can be repeated.
type steps struct{ err error }

func (s *steps) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

func (s *steps) mkdir(dir string) { s.do(func() error { return mkdir(dir) }) }

func (s *steps) set(dir, name, value string) {
	s.do(func() error { return set(filepath.Join(dir, name), value) })
}

// link makes the folder dir, with a link to to.
func (s *steps) link(dir, to string) {
	s.mkdir(dir)
	s.do(func() error { return unless(fs.ErrExist, os.Symlink(to, filepath.Join(dir, "disk"))) })
}

// remove removes the links and folders that match.
func (s *steps) remove(pattern string) {
	matches, _ := filepath.Glob(pattern)
	for _, match := range matches {
		s.do(func() error { return unless(fs.ErrNotExist, os.Remove(match)) })
	}
}

func mkdir(dir string) error { return unless(fs.ErrExist, os.Mkdir(dir, 0o755)) }

func unless(harmless, err error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func bit(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

func (e export) enabled() bool { return disk.Attribute(e.group("enable")) == "1" }

// serving is false for an export that targetcli has saved and restored, which is enabled and has no disk.
func (e export) serving() bool {
	_, err := os.Lstat(e.group("lun", "lun_0", "disk"))
	return err == nil && e.enabled()
}

func (e export) loggedIn(initiator string) bool {
	return strings.Contains(disk.Attribute(e.group("acls", initiator, "info")), "TARG_SESS_STATE_LOGGED_IN")
}

// open starts afresh, and lets no node in until its last step.
// Each write reaches the disk before it is answered, since a node goes on
// after this host has rebooted, and could not know what it had lost.
func (e export) open(t terms) error {
	s := steps{e.close()}
	s.mkdir(e.backstore())
	s.set(e.backstore(), "control", fmt.Sprintf("fd_dev_name=/proc/self/fd/%d,fd_dev_size=%d", t.image.Fd(), t.size))
	s.set(e.backstore(), "wwn/vpd_unit_serial", e.serial())
	s.set(e.backstore(), "enable", "1")
	s.set(e.backstore(), "attrib/emulate_tpu", "1") // fstrim gives room back
	s.mkdir(filepath.Dir(e.group()))
	s.mkdir(e.group())
	s.set(e.group(), "attrib/generate_node_acls", "0")
	s.set(e.group(), "attrib/demo_mode_discovery", "0")
	s.link(e.group("lun", "lun_0"), e.backstore())
	acl := e.group("acls", t.initiator)
	s.mkdir(acl)
	s.link(filepath.Join(acl, "lun_0"), e.group("lun", "lun_0"))
	// A dead node's session ends within 15 s.
	s.set(acl, "attrib/nopin_timeout", "5")
	s.set(acl, "attrib/nopin_response_timeout", "10")
	s.do(func() error { return errors.Join(e.admit(t), e.adjust(t), e.listen(t.portals)) })
	s.set(e.group(), "enable", "1")
	return s.err
}

// admit sets the secrets for the node's next login.
func (e export) admit(t terms) error {
	var s steps
	for key, name := range map[*config.Key]string{keyUsername: "userid", keyPassword: "password", keyMutualUsername: "userid_mutual", keyMutualPassword: "password_mutual"} {
		if strings.HasPrefix(t.secrets.Reveal(key), "NULL") {
			return volume.Invalid.Errorf("the store's %s starts with NULL, which the kernel's target takes for none; choose another", key.Name)
		}
		s.set(e.group("acls", t.initiator, "auth"), name, cmp.Or(t.secrets.Reveal(key), "NULL"))
	}
	s.set(e.group(), "attrib/authentication", bit(t.secrets.Reveal(keyUsername) != ""))
	return s.err
}

// adjust sets what may change under a node that is logged in.
func (e export) adjust(t terms) error {
	var s steps
	s.set(e.backstore(), "control", fmt.Sprint("fd_dev_size=", t.size))
	s.set(e.group("acls", t.initiator, "lun_0"), "write_protect", bit(t.readOnly))
	return s.err
}

// listen fails only if no portal can be opened, since a network card may be down.
func (e export) listen(portals []string) error {
	var failures []error
	for _, portal := range portals {
		address, err := netip.ParseAddrPort(portal)
		if err != nil || address.Addr().IsUnspecified() {
			return volume.Invalid.Errorf("the store's portal %s is not one IP address, which the kernel's target and the nodes need; give the storage host's IP address", portal)
		}
		if err = checkOwn(address.Addr()); err == nil {
			err = mkdir(e.group("np", portal))
		}
		if errors.Is(err, unix.EADDRINUSE) {
			err = e.listenBesideOthers(address.Port(), err)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", portal, errors.Unwrap(err)))
		}
	}
	if len(failures) < len(portals) {
		return nil
	}
	return volume.Refused.Errorf("cannot listen on %v; the store's portal must be an address of the storage host whose port is free, and the controller must use the host's network", errors.Join(failures...))
}

// checkOwn refuses an address that this host lacks. The kernel's target would take it, and nodes would go elsewhere.
func checkOwn(address netip.Addr) error {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
	if err != nil {
		return err
	}
	return socket.Close()
}

// listenBesideOthers joins the host's other targets where they listen on every address.
func (e export) listenBesideOthers(port uint16, taken error) error {
	others, _ := filepath.Glob(fmt.Sprintf("%s/*/tpgt_*/np/*:%d", targets, port))
	for _, other := range others {
		if address, err := netip.ParseAddrPort(filepath.Base(other)); err == nil && address.Addr().IsUnspecified() {
			return mkdir(e.group("np", filepath.Base(other)))
		}
	}
	return taken
}

// close returns once the node's session has ended, and its last command with it.
func (e export) close() error {
	var s steps
	if e.enabled() {
		s.set(e.group(), "enable", "0")
	}
	for _, pattern := range []string{"acls/*/lun_0/disk", "acls/*/lun_0", "acls/*", "lun/lun_0/disk", "lun/lun_0", "np/*", "", ".."} {
		s.remove(e.group(pattern))
	}
	s.remove(e.backstore())
	return s.err
}
