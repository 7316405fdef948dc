package proof

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

const (
	mebibyte = 1 << 20
	// volumeSize is the least that every back end can make.
	volumeSize = 16 * mebibyte
)

// storage is a kind of store.
type storage struct {
	backend string
	shared  bool
	// emulated says that it runs in the guest, many times slower.
	emulated bool
	// nfsVersion is empty unless the store is on the guest's NFS server.
	nfsVersion string
}

var (
	local       = storage{backend: "local"}
	sharedLocal = storage{backend: "local", shared: true}
	image       = storage{backend: "image"}
)

func nfs(version string) storage {
	return storage{backend: "nfs", shared: true, emulated: true, nfsVersion: version}
}

// world is one store and the plugins that use it.
type world struct {
	*testing.T
	storage
	dir string
	// base is the store as its own host sees it.
	base string
	// config is what the next plugin is given.
	config  string
	plugins []*plugin
	names   int
}

func newWorld(t *testing.T, s storage) *world {
	w := &world{T: t, storage: s, dir: sandbox.TempDir(t)}
	// In memory, since no test here cuts the power and many wait for a sync.
	require.NoError(t, unix.Mount("tmpfs", w.dir, "tmpfs", 0, "mode=755"))
	w.base = filepath.Join(w.dir, "store")
	made, keys := w.base, fmt.Sprintf("path: %s", w.base)
	switch {
	case s.nfsVersion != "":
		share := "/nfs/" + filepath.Base(w.dir)
		made, w.base = "/srv"+share, "/srv"+share+"/pannier"
		// Each plugin gets caches of its own, as it would on a machine of its own.
		keys = fmt.Sprintf("server: 127.0.0.1, share: %s, mountOptions: [vers=%s, nosharecache]", share, s.nfsVersion)
	case s.shared:
		keys += ", shared: true"
	}
	require.NoError(t, os.Mkdir(made, 0o755))
	w.config = fmt.Sprintf("stores: {default: {%s}}\n", keys)
	if s.emulated {
		w.config += "callTimeout: 8m\n"
	}
	t.Cleanup(func() {
		for _, p := range w.plugins {
			p.kill()
			if log := p.log(); t.Failed() {
				t.Logf("the end of %s's log:\n%s", p.name, log[max(0, len(log)-2000):])
			} else {
				assert.NotRegexp(t, "panic|internal fault", log)
			}
		}
		// While they are still known to be ours. One that is mounted goes with its mount.
		for _, device := range w.loopDevices() {
			if f, err := os.Open(device); err == nil {
				_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
				_ = f.Close()
			}
		}
		assert.NoError(t, sandbox.RemoveAll(w.dir))
	})
	return w
}

// newName returns a name that this world has not used.
func (w *world) newName(kind string) string {
	w.names++
	return fmt.Sprint(kind, "-", w.names)
}

func (w *world) eventually(try func() error) {
	w.Helper()
	require.NoError(w, sandbox.Await(*patience, try))
}

func (w *world) write(path, text string) {
	w.Helper()
	require.NoError(w, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(w, os.WriteFile(path, []byte(text), 0o644))
}

func (w *world) glob(parts ...string) []string {
	found, err := filepath.Glob(filepath.Join(parts...))
	require.NoError(w, err)
	return found
}

func (w *world) mountsBelow(dir string) []string {
	points, err := sandbox.Mounts(dir)
	require.NoError(w, err)
	return points
}

func (w *world) loopDevices() []string { return sandbox.Loops(w.dir + "/") }

// requireNothingLeft is for a world whose volumes and snapshots have all been deleted with onDelete set to purge.
func (w *world) requireNothingLeft() {
	w.Helper()
	for _, p := range w.plugins {
		// A process leaves its own unfinished work, and a note that was never written, alone for an hour.
		p.kill()
		for _, note := range w.glob(p.path("data/run/*/held/*")) {
			require.NoError(w, os.Chtimes(note, time.Time{}, time.Now().Add(-2*time.Hour)))
		}
		p.start()
	}
	w.eventually(func() error {
		left := w.loopDevices()
		for _, p := range w.plugins {
			left = slices.Concat(left, w.mountsBelow(p.path("csi")), w.glob(p.path("data/run/*/held/*")), w.glob(p.path("data/run/*/scratch/*")))
		}
		for _, path := range w.glob(w.base, "*", "*") {
			if filepath.Base(filepath.Dir(path)) != "nodes" { // heartbeats stay for a week
				left = append(left, path)
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("%d things are left: %s", len(left), left[:min(len(left), 8)])
		}
		return nil
	})
}

// fillSample puts one of each thing that a copy handles differently into dir.
func (w *world) fillSample(dir, text string) {
	w.Helper()
	at := func(name string) string { return filepath.Join(dir, name) }
	w.write(at("rows"), text)
	w.write(at("sub/more"), "more "+text)
	for _, err := range []error{
		os.Chown(at("rows"), 1000, 1001), os.Chmod(at("sub"), 0o750), os.Symlink("rows", at("link")), os.Link(at("sub/more"), at("sub/twin")),
	} {
		require.NoError(w, err)
	}
}

// describe says what a job would find in dir.
func (w *world) describe(dir string) (lines []string) {
	w.Helper()
	require.NoError(w, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var info unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &info)
		}
		if err != nil || entry.Name() == "lost+found" {
			return err
		}
		line := fmt.Sprintf("%s %o %d:%d", "."+path[len(dir):], info.Mode, info.Uid, info.Gid)
		var content []byte
		switch entry.Type() {
		case fs.ModeSymlink:
			var target string
			target, err = os.Readlink(path)
			line += " to " + target
		case 0:
			content, err = os.ReadFile(path)
			line += fmt.Sprintf(" links=%d %q", info.Nlink, content)
		}
		lines = append(lines, line)
		return err
	}))
	return lines
}
