package iscsi

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/disk"
)

const sessionsDir = "/sys/class/iscsi_session"

// session is a login as the kernel has it, whoever made it.
type session struct{ number string }

func allSessions() (all []session) {
	entries, _ := os.ReadDir(sessionsDir)
	for _, entry := range entries {
		all = append(all, session{strings.TrimPrefix(entry.Name(), "session")})
	}
	return all
}

// sessions returns those with the LUN's target on any of its portals.
func (l lun) sessions() []session {
	return slices.DeleteFunc(allSessions(), func(s session) bool { return s.target() != l.iqn || !slices.Contains(l.portals, s.portal()) })
}

func (s session) path(names ...string) string {
	return filepath.Join(sessionsDir, "session"+s.number, filepath.Join(names...))
}

func (s session) target() string { return disk.Attribute(s.path("targetname")) }

func (s session) loggedIn() bool { return disk.Attribute(s.path("state")) == "LOGGED_IN" }

func (s session) portal() string {
	connection := "/sys/class/iscsi_connection/connection" + s.number + ":0"
	portal, _ := parsePortals(net.JoinHostPort(disk.Attribute(connection, "persistent_address"), disk.Attribute(connection, "persistent_port")))
	return portal
}

// paths returns the session's disks with that number, which may be *.
func (s session) paths(number string) (found []path) {
	dirs, _ := filepath.Glob(s.path("device", "target*", "*:*:*:"+number))
	for _, dir := range dirs {
		if disk.Attribute(dir, "type") == "0" {
			found = append(found, path(dir))
		}
	}
	return found
}

// scan asks the target for one LUN.
func (s session) scan(number string) error {
	device, err := filepath.EvalSymlinks(s.path("device"))
	if err != nil {
		return err
	}
	return set(filepath.Join("/sys/class/scsi_host", filepath.Base(filepath.Dir(device)), "scan"), "- - "+number)
}

// set writes a file of sysfs or configfs.
func set(file, value string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteString(value)
		err = errors.Join(err, f.Close())
	}
	if errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run the plugin as root, and in a container with `privileged = true`", err)
	}
	return err
}

// path is the folder in sysfs of a LUN as one session sees it.
type path string

func (l lun) paths() (all []path) {
	for _, s := range l.sessions() {
		all = append(all, s.paths(l.number)...)
	}
	return all
}

func (p path) attribute(name string) string { return disk.Attribute(string(p), name) }

func (p path) set(name, value string) error { return set(filepath.Join(string(p), name), value) }

// device returns the block device's name, or nothing while the kernel is still making it.
func (p path) device() string { return firstIn(string(p), "block") }

// serial returns the unit's serial number, which follows a header of four bytes.
func (p path) serial() string {
	page, _ := os.ReadFile(filepath.Join(string(p), "vpd_pg80"))
	return strings.Trim(string(page[min(4, len(page)):]), " \x00")
}

func firstIn(dir ...string) string {
	entries, _ := os.ReadDir(filepath.Join(dir...))
	if len(entries) == 0 {
		return ""
	}
	return entries[0].Name()
}
