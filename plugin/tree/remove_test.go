package tree

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func TestRemoveTakesAMissingNameAFileOrALink(t *testing.T) {
	top := mounted(t, "tmpfs")
	kept := write(t, mkdir(t, top, "kept"), "file", "x")
	write(t, top, "file", "x")
	require.NoError(t, os.Symlink("kept", filepath.Join(top, "link")))
	for _, name := range []string{"missing", "file", "link"} {
		require.NoError(t, Remove(t.Context(), open(t, top), name))
	}
	require.FileExists(t, kept)
	require.Len(t, describe(t, top), 3)
}

func TestRemoveRefusesAnythingButOneName(t *testing.T) {
	top := mounted(t, "tmpfs")
	kept := write(t, mkdir(t, top, "in", "sub"), "file", "x")
	for _, name := range []string{"", ".", "..", "sub/", "sub/file", "../in", top} {
		require.ErrorIs(t, Remove(t.Context(), open(t, top+"/in"), name), unix.EINVAL)
	}
	require.FileExists(t, kept)
}

func TestRemoveEntersNoMount(t *testing.T) {
	onEachKernel(t, func(t *testing.T) {
		for _, point := range []string{"doomed", "doomed/sub"} {
			top := mounted(t, "tmpfs")
			kept := write(t, mkdir(t, top, "kept"), "file", "x")
			require.NoError(t, unix.Mount(filepath.Dir(kept), mkdir(t, top, point), "", unix.MS_BIND, ""))
			require.ErrorIs(t, Remove(t.Context(), open(t, top), "doomed"), ErrMountPoint)
			require.FileExists(t, kept)
		}
	})
}

func TestRemoveGoesToAnyDepthWithFewDescriptors(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, top string) {
		nest(t, mkdir(t, top, "doomed"), 3*MaxDepth)
		limitDescriptors(t, 128)
		require.NoError(t, Remove(t.Context(), open(t, top), "doomed"))
		require.NoDirExists(t, top+"/doomed")
	})
}

func TestRemoveWithoutRootOpensLockedFolders(t *testing.T) {
	top := mounted(t, "tmpfs")
	path := top
	for i := range 2 * sharedDepth {
		path = mkdir(t, path, "d")
		write(t, path, "file", "x")
		require.NoError(t, os.Chown(path, nobody, nobody))
		require.NoError(t, unix.Chmod(path, []uint32{0, 0o555, 0o300}[i%3]))
	}
	require.NoError(t, asNobody(t, func() error { return Remove(t.Context(), open(t, top), "d") }))
	require.NoDirExists(t, top+"/d")
}

func TestRemoveNamesWhatItMayNotRemove(t *testing.T) {
	top := mounted(t, "tmpfs")
	write(t, mkdir(t, top, "doomed"), "roots", "x")
	err := asNobody(t, func() error { return Remove(t.Context(), open(t, top), "doomed") })
	require.ErrorIs(t, err, unix.EACCES)
	require.ErrorContains(t, err, "doomed/roots")
}

func TestSeveralRemovalsOfOneTreeAllSucceed(t *testing.T) {
	top := mounted(t, "ext4")
	for i := range 50 {
		nest(t, mkdir(t, top, "doomed", fmt.Sprint(i)), 2*sharedDepth)
	}
	parent := open(t, top)
	var all errgroup.Group
	for range 3 {
		all.Go(func() error { return Remove(t.Context(), parent, "doomed") })
	}
	require.NoError(t, all.Wait())
	require.NoDirExists(t, top+"/doomed")
}

func TestRemoveCountsEachFileAndFolderOnce(t *testing.T) {
	top := mounted(t, "tmpfs")
	write(t, mkdir(t, top, "doomed", "a", "b"), "file", "x")
	write(t, top+"/doomed", "file", "x")
	var removed atomic.Int64
	require.NoError(t, RemoveCounting(t.Context(), open(t, top), "doomed", &removed))
	require.EqualValues(t, 5, removed.Load())
}
