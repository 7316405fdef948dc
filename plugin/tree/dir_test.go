package tree

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func handle(t *testing.T, path string) Dir {
	dir, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func TestSubFollowsNoLinkAndNeverLeavesItsFolder(t *testing.T) {
	top := t.TempDir()
	require.NoError(t, os.MkdirAll(top+"/a/b/c", 0o755))
	require.NoError(t, os.Symlink("b", top+"/a/link"))
	dir := handle(t, top)
	onEachKernel(t, func(t *testing.T) {
		for path, want := range map[string]error{
			"a/link": unix.ENOTDIR, "a/link/c": unix.ENOTDIR, "a/none/c": unix.ENOENT, "/proc/self": unix.ENOENT,
			"..": unix.EINVAL, "a/../a": unix.EINVAL,
		} {
			_, err := dir.Sub(path)
			require.ErrorIs(t, err, want, path)
		}
		for _, path := range []string{"", "/", ".", "a/b/c", "/a//b/", "a/./b"} {
			sub, err := dir.Sub(path)
			require.NoError(t, err, path)
			got, err := os.Readlink(procPath(sub.fd))
			sub.Close()
			require.NoError(t, err)
			require.Equal(t, filepath.Join(top, path), got)
			require.Equal(t, got, sub.Path())
		}
	})
}

func TestAFileIsReadUpToItsEndOrTheLimit(t *testing.T) {
	const limit = 10_000
	dir := handle(t, t.TempDir())
	for _, size := range []int{0, 1, 4095, 4096, 4097, 8192, limit, limit + 1, 3 * limit} {
		data := bytes.Repeat([]byte("abc"), size)[:size]
		require.NoError(t, dir.WriteFile(fmt.Sprint(size), unix.O_EXCL, data, unix.Fsync))
		got, err := dir.ReadFile(fmt.Sprint(size), limit)
		require.NoError(t, err)
		require.Equal(t, string(data[:min(size, limit)]), string(got))
	}
}

func TestNamesListsAWideFolderWholeAndARemovedOneAsMissing(t *testing.T) {
	dir := handle(t, t.TempDir())
	var want []string
	for i := range 1000 {
		want = append(want, fmt.Sprint("file-", i))
		require.NoError(t, dir.WriteFile(want[i], 0, nil, nil))
	}
	names, err := dir.Names()
	require.NoError(t, err)
	require.ElementsMatch(t, want, names)

	sub, err := dir.MkdirOpen("sub", 0o700)
	require.NoError(t, err)
	defer sub.Close()
	require.NoError(t, dir.Rmdir("sub"))
	_, err = sub.Names()
	require.ErrorIs(t, err, unix.ENOENT)
}
