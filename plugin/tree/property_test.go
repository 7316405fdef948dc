package tree

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// grow fills top with entries of every kind, and returns how many it made.
func grow(t *rapid.T, top string) int {
	dirs, others := []string{top}, []string(nil)
	kinds := []string{"folder", "folder", "file", "file", "file", "symlink", "hard link", "pipe", "socket", "device"}
	count := rapid.IntRange(0, 60).Draw(t, "entries")
	for i := range count {
		name := rapid.SampledFrom([]string{"a", ".b", "c d", "\n", "\xff", "é", strings.Repeat("n", 250)}).Draw(t, "name")
		kind := rapid.SampledFrom(kinds).Draw(t, "kind")
		if kind == "folder" {
			name = name[:1]
		}
		path := filepath.Join(rapid.SampledFrom(dirs).Draw(t, "in"), fmt.Sprint(name, i))
		switch {
		case kind == "folder":
			dirs = append(dirs, mkdir(t, path))
			continue
		case kind == "symlink":
			require.NoError(t, os.Symlink(rapid.SampledFrom([]string{".", "..", top, "missing"}).Draw(t, "target"), path))
		case kind == "hard link" && others != nil:
			require.NoError(t, os.Link(rapid.SampledFrom(others).Draw(t, "to"), path))
		case kind == "pipe":
			require.NoError(t, unix.Mkfifo(path, 0o600))
		case kind == "socket":
			require.NoError(t, unix.Mknod(path, unix.S_IFSOCK, 0))
		case kind == "device":
			require.NoError(t, unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, 3))))
		default:
			growFile(t, path)
		}
		others = append(others, path)
	}
	for _, path := range append(others, dirs...) {
		decorate(t, path)
	}
	return count
}

func growFile(t *rapid.T, path string) {
	f, err := os.Create(path)
	require.NoError(t, err)
	defer f.Close()
	random := rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "content")})
	// XFS reserves space past the end of a growing file, and calls it data or hole by what is cached.
	require.NoError(t, f.Truncate(8<<20))
	at := int64(0)
	for range rapid.IntRange(0, 3).Draw(t, "extents") {
		at += rapid.SampledFrom([]int64{0, 0, 4096, 70_000, 1 << 20}).Draw(t, "hole")
		data := make([]byte, rapid.SampledFrom([]int{0, 1, 4095, 4096, 4097, 300_000}).Draw(t, "length"))
		_, _ = random.Read(data)
		_, err := f.WriteAt(data, at)
		require.NoError(t, err)
		at += int64(len(data))
	}
	require.NoError(t, f.Truncate(at))
}

func decorate(t *rapid.T, path string) {
	ids := rapid.SampledFrom([]int{0, 0, 1000, nobody})
	require.NoError(t, os.Lchown(path, ids.Draw(t, "uid"), ids.Draw(t, "gid")))
	info, err := os.Lstat(path)
	require.NoError(t, err)
	isLink := info.Mode()&os.ModeSymlink != 0
	capability := append([]byte{0, 0, 0, 2, 0, 4}, make([]byte, 14)...)
	for _, a := range []struct {
		name    string
		value   []byte
		allowed bool
	}{
		{"trusted.empty", nil, true},
		{"trusted.long", []byte(strings.Repeat("\x00v", 400)), true},
		{"security.capability", capability, info.Mode().IsRegular()},
		{posixACL, aclFor(1234), !isLink},
		{posixDefaultACL, aclFor(4321), info.IsDir()},
	} {
		if a.allowed && rapid.IntRange(0, 3).Draw(t, a.name) == 3 {
			require.NoError(t, unix.Lsetxattr(path, a.name, a.value, 0))
		}
	}
	if !isLink {
		require.NoError(t, unix.Chmod(path, rapid.Uint32Range(0, 0o7777).Draw(t, "mode")))
	}
	when := unix.NsecToTimespec(rapid.Int64Range(-1e18, 2e18).Draw(t, "time"))
	require.NoError(t, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
}

func TestAnyTreeIsCopiedMeasuredAndRemoved(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, top string) {
		ctx, elsewhere, before := t.Context(), mounted(t, "tmpfs"), descriptors(t)
		rapid.Check(t, func(t *rapid.T) {
			srcPath, dstPath := pair(t, top)
			// Between file systems there is no reflink and no copy inside the kernel.
			if rapid.Bool().Draw(t, "to another file system") {
				_, dstPath = pair(t, elsewhere)
			}
			count := grow(t, srcPath)
			decorate(t, dstPath)
			for _, name := range []string{"trusted.empty", "trusted.long"} {
				_ = unix.Removexattr(dstPath, name)
			}
			want := describe(t, srcPath)
			var dirs [4]Dir
			for i, path := range []string{srcPath, dstPath, filepath.Dir(srcPath), filepath.Dir(dstPath)} {
				var err error
				dirs[i], err = Open(path)
				require.NoError(t, err)
				defer dirs[i].Close()
			}

			var progress Progress
			require.NoError(t, Copy(ctx, dirs[0], dirs[1], CopyOptions{Progress: &progress}))
			require.Equal(t, want, describe(t, dstPath))
			require.Equal(t, want, describe(t, srcPath), "the source is untouched")
			require.EqualValues(t, count, progress.Files.Load())

			usage, err := Measure(ctx, dirs[1], nil)
			require.NoError(t, err)
			require.EqualValues(t, count, usage.Files)

			require.NoError(t, Remove(ctx, dirs[3], "dst"))
			require.NoDirExists(t, dstPath)
			require.Equal(t, want, describe(t, srcPath), "removal follows no link")
			require.NoError(t, Remove(ctx, dirs[2], "src"))
		})
		require.Equal(t, before, descriptors(t))
	})
}
