package share

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// state is the plugin's own folder on this host:
//
//	secret    random; makes this plugin a holder of its own, and salts the names of cached mounts
//	alive     each running process locks one byte of it
//	held/     the journal of holds
//	mounts/   cached mounts
//	scratch/  binds being prepared
//	stores/   the stores that have been seen
type state struct {
	dir     string
	secret  string
	boot    string // differs for each boot of each machine
	booted  time.Time
	holder  string // this plugin during this boot
	process int64  // the byte that this process has locked
	alive   *os.File
}

func openState(dir string) (*state, error) {
	s := &state{dir: dir, process: 1 + mathrand.Int64N(1<<48)}
	for _, name := range []string{"held", "mounts", "scratch", "stores"} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return nil, err
		}
	}
	var err error
	if s.secret, err = lastingSecret(s.path("secret")); err != nil {
		return nil, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return nil, err
	}
	s.booted = time.Now().Add(-time.Duration(system.Uptime) * time.Second)
	holder := layout.NewHolder(string(boot), s.secret)
	s.boot, s.holder = holder.Boot(), string(holder)
	if s.alive, err = os.OpenFile(s.path("alive"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	return s, unix.FcntlFlock(s.alive.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: s.process, Len: 1})
}

// lastingSecret keeps the secret as a link's target, which is made whole or not at all.
func lastingSecret(path string) (string, error) {
	if err := os.Symlink(rand.Text(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return os.Readlink(path)
}

func (s *state) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

// othersRunning reports whether process is another that shares this folder and is still running, such as one that
// is draining its calls.
func (s *state) othersRunning(process int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: process, Len: 1}
	return process != s.process && unix.FcntlFlock(s.alive.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// remember notes a store, so that its trash is emptied after a restart and its absence is noticed.
func (s *state) remember(st *store) error {
	path, seen := s.seen(st.site)
	if seen || st.Ref == "" {
		return nil
	}
	if err := os.WriteFile(path, []byte(st.Ref), 0o600); err != nil && volume.KindOf(err) != volume.Full {
		return fmt.Errorf("cannot write to --data-dir: %w", err)
	}
	return nil
}

func (s *state) seen(at *site) (path string, seen bool) {
	path = s.path("stores", volume.Digest(at.Address))
	_, err := os.Lstat(path)
	return path, err == nil
}

// inlineStores returns the references of the stores that volumes have given by address.
func (s *state) inlineStores() []string {
	entries, _ := os.ReadDir(s.path("stores"))
	var refs []string
	for _, entry := range entries {
		if ref, err := os.ReadFile(s.path("stores", entry.Name())); err == nil && strings.HasPrefix(string(ref), "@") {
			refs = append(refs, string(ref))
		}
	}
	return refs
}
