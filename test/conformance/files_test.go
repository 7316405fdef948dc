package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

func (r *rig) write(path, text string) {
	r.Helper()
	require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(r, os.WriteFile(path, []byte(text), 0o644))
}

func (r *rig) read(path string) string {
	r.Helper()
	data, err := os.ReadFile(path)
	require.NoError(r, err)
	return string(data)
}

func (r *rig) names(dir string) []string {
	r.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(r, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (r *rig) glob(parts ...string) []string {
	found, err := filepath.Glob(filepath.Join(parts...))
	require.NoError(r, err)
	return found
}

func (r *rig) stat(path string) unix.Stat_t {
	r.Helper()
	var stat unix.Stat_t
	require.NoError(r, unix.Lstat(path, &stat))
	return stat
}

func (r *rig) statfs(path string) unix.Statfs_t {
	r.Helper()
	var stat unix.Statfs_t
	require.NoError(r, unix.Statfs(path, &stat))
	return stat
}

// find lists the files below dir, while others may be removing them.
func find(dir string, match func(fs.DirEntry) bool) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && match(entry) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// copies lists the files of one name anywhere in the default store, the trash too, and the images that have one.
func (r *rig) copies(name string) []string {
	named := func(name string) []string {
		return find(r.root, func(entry fs.DirEntry) bool { return entry.Name() == name })
	}
	return append(named(name), imagesWith(name, named("disk.img"))...)
}

func (r *rig) awaitReclaim(name string) {
	r.Helper()
	r.eventually(func() error {
		if left := r.copies(name); len(left) > 0 {
			return fmt.Errorf("not reclaimed: %v", left)
		}
		return nil
	})
}

func (r *rig) mountsBelow(dir string) []string {
	points, err := sandbox.Mounts(dir)
	require.NoError(r, err)
	return points
}

// options lists the flags of the one mount at the target, and the options of its file system.
func (m *mount) options() (flags, filesystem []string) {
	m.n.r.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(m.target))
	require.NoError(m.n.r, err)
	require.Len(m.n.r, mounts, 1)
	return strings.Split(mounts[0].Options, ","), strings.Split(mounts[0].VFSOptions, ",")
}

func (r *rig) command(input string, args ...string) string {
	r.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	require.NoError(r, err, "%v: %s", args, out)
	return string(out)
}

// asUser calls f as a user who is in one group and has no capabilities.
func asUser(uid, gid int, f func() error) error {
	return background(func() error {
		// Never unlocked, so that the thread and its credentials end with the goroutine.
		runtime.LockOSThread()
		var none [2]unix.CapUserData
		if err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(gid), unix.Setfsuid(uid),
			unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])); err != nil {
			return err
		}
		return f()
	})()
}

// gate makes whoever opens a file wait, which holds a copy still at a known point.
type gate struct {
	r      *rig
	events *os.File
	open   func()
}

func (r *rig) gate(path string) gate {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	require.NoError(r, err)
	events := os.NewFile(uintptr(fd), "fanotify")
	// Closing the group lets all who wait go on.
	g := gate{r, events, sync.OnceFunc(func() { _ = events.Close() })}
	r.Cleanup(g.open)
	require.NoError(r, unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM, unix.AT_FDCWD, path))
	return g
}

func (g gate) awaitArrival() {
	g.r.Helper()
	conn, err := g.events.SyscallConn()
	require.NoError(g.r, err)
	g.r.eventually(func() error {
		var queued int
		require.NoError(g.r, conn.Control(func(fd uintptr) { queued, err = unix.IoctlGetInt(int(fd), unix.TIOCINQ) }))
		if err == nil && queued == 0 {
			return errors.New("nobody has opened the file")
		}
		return err
	})
}
