//go:build linux

package mount

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func folder(t *testing.T, parent, name string) string {
	path := filepath.Join(parent, name)
	require.NoError(t, os.Mkdir(path, 0o755))
	return path
}

// source returns a folder with a file in it, on a file system that is mounted with the given flags.
func source(t *testing.T, parent string, flags uintptr) tree.Dir {
	path := folder(t, parent, "source")
	require.NoError(t, unix.Mount("test", path, "tmpfs", flags, ""))
	require.NoError(t, os.WriteFile(filepath.Join(path, "rows"), []byte("rows"), 0o644))
	dir, err := tree.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() {
		dir.Close()
		require.NoError(t, unix.Unmount(path, 0))
	})
	return dir
}

// The way for kernels before 5.12 can be run on any.
func TestBothWaysToBindGiveTheSameFlags(t *testing.T) {
	root := sandbox.TempDir(t)
	dir, binder := source(t, root, unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NOATIME), Binder{Scratch: folder(t, root, "scratch")}
	for given, want := range map[string]string{
		"":                      "rw,nosuid,nodev,noexec,noatime",
		"ro,suid,exec,relatime": "ro,nodev,relatime",
		"dev,strictatime":       "rw,nosuid,noexec",
	} {
		for _, bind := range []func(tree.Dir, string, Flags) error{bindDetached, binder.bindInSteps} {
			flags, _, err := ParseFlags([]string{given})
			require.NoError(t, err)
			target := folder(t, root, "target")
			require.NoError(t, bind(dir, target, flags))
			require.FileExists(t, filepath.Join(target, "rows"))
			bound, err := Describe(target)
			require.NoError(t, err)
			require.Equal(t, want, bound.Options)
			origin, err := Describe(dir.Path())
			require.NoError(t, err)
			require.NotEqual(t, origin.Optional, bound.Optional, "the bind must not be a peer of its source")

			wasMounted, err := Remove(t.Context(), target, false)
			require.NoError(t, err)
			require.True(t, wasMounted)
			points, err := Points()
			require.NoError(t, err)
			for point := range points {
				require.True(t, !strings.HasPrefix(point, root) || point == dir.Path(), "%s is left mounted", point)
			}
		}
	}
}

func TestAMountsNumberIsTheTables(t *testing.T) {
	dir := source(t, sandbox.TempDir(t), 0)
	listed, err := Describe(dir.Path())
	require.NoError(t, err)
	require.Equal(t, dir.Path(), listed.Mountpoint)
}

func TestRemoveTakesStackedMountsAndLeavesABusyOneWhole(t *testing.T) {
	root := sandbox.TempDir(t)
	dir, target := source(t, root, 0), folder(t, root, "target")
	for range 2 {
		require.NoError(t, bindDetached(dir, target, Flags{}))
	}
	open, err := os.Open(filepath.Join(target, "rows"))
	require.NoError(t, err)
	_, err = Remove(t.Context(), target, false)
	require.ErrorIs(t, err, ErrBusy)
	require.FileExists(t, filepath.Join(target, "rows"))

	require.NoError(t, open.Close())
	_, err = Remove(t.Context(), target, false)
	require.NoError(t, err)
	require.NoDirExists(t, target)
	require.FileExists(t, filepath.Join(dir.Path(), "rows"))
}

func TestAMountThatIsNotSharedIsNamed(t *testing.T) {
	dir := source(t, sandbox.TempDir(t), 0)
	require.NoError(t, new(Propagation).Check(dir.Path()))
	require.NoError(t, unix.Mount("", dir.Path(), "", unix.MS_PRIVATE, ""))
	err := new(Propagation).Check(dir.Path())
	require.ErrorIs(t, err, volume.Refused)
	require.ErrorContains(t, err, dir.Path())
}
