package tree

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const nobody = 65534

// mounted returns the top of a new file system of the given kind.
func mounted(t *testing.T, kind string) string {
	t.Helper()
	dir := sandbox.TempDir(t)
	if kind == "tmpfs" {
		require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
		return dir
	}
	image := filepath.Join(mounted(t, "tmpfs"), "image")
	require.NoError(t, os.WriteFile(image, nil, 0o600))
	require.NoError(t, os.Truncate(image, 512<<20))
	for _, args := range [][]string{{"mkfs." + kind, "-q", image}, {"mount", "-o", "loop", image, dir}} {
		if args[0] == "mkfs.ext4" {
			args = append(args, "-b", "4096")
		}
		out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return dir
}

func onEachFileSystem(t *testing.T, test func(t *testing.T, top string)) {
	for _, kind := range []string{"ext4", "xfs", "tmpfs"} {
		t.Run(kind, func(t *testing.T) { test(t, mounted(t, kind)) })
	}
}

// onEachKernel runs test as it is, and again with no more system calls and no more from statx than Linux 4.18 gives.
func onEachKernel(t *testing.T, test func(t *testing.T)) {
	t.Run("current", test)
	t.Run("4.18", func(t *testing.T) {
		defer func(mask int) { statMask = mask }(statMask)
		statMask &^= unix.STATX_MNT_ID
		defer noOpenat2.Store(noOpenat2.Swap(true))
		test(t)
	})
}

// pair makes two empty folders in top.
func pair(t require.TestingT, top string) (src, dst string) {
	dir, err := os.MkdirTemp(top, "")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o755))
	return mkdir(t, dir, "src"), mkdir(t, dir, "dst")
}

func mkdir(t require.TestingT, parts ...string) string {
	path := filepath.Join(parts...)
	require.NoError(t, os.MkdirAll(path, 0o755))
	return path
}

func write(t require.TestingT, dir, name, content string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func open(t *testing.T, path string) Dir {
	t.Helper()
	dir, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func copyTree(t *testing.T, src, dst string) error {
	t.Helper()
	return Copy(t.Context(), open(t, src), open(t, dst), CopyOptions{})
}

// nest makes a chain of folders below top with a file in each.
func nest(t *testing.T, top string, depth int) {
	t.Helper()
	dir, err := Open(top)
	require.NoError(t, err)
	for range depth {
		require.NoError(t, unix.Mknodat(dir.fd, "file", unix.S_IFREG|0o644, 0))
		sub, err := dir.MkdirOpen("deeper", 0o755)
		require.NoError(t, err)
		dir.Close()
		dir = Dir{fd: sub.fd}
	}
	dir.Close()
}

// limitDescriptors lets the process open only so many files until the test ends.
func limitDescriptors(t *testing.T, most uint64) {
	t.Helper()
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: most, Max: old.Max}))
	t.Cleanup(func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) })
}

func descriptors(t *testing.T) int {
	t.Helper()
	fds, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(fds)
}

// asNobody gives the whole process the rights that root has on a server with root_squash.
func asNobody(t *testing.T, f func() error) error {
	t.Helper()
	require.NoError(t, unix.Setresgid(-1, nobody, -1))
	require.NoError(t, unix.Setresuid(-1, nobody, -1))
	defer func() {
		require.NoError(t, errors.Join(unix.Setresuid(-1, 0, -1), unix.Setresgid(-1, 0, -1)))
	}()
	return f()
}

// aclFor is a POSIX ACL, as the kernel takes it, that names one user.
func aclFor(uid uint32) []byte {
	const none = ^uint32(0)
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{0x01, 7, none}, {0x02, 6, uid}, {0x04, 5, none}, {0x10, 7, none}, {0x20, 0, none}} {
		acl = binary.LittleEndian.AppendUint32(acl, e[0]|e[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, e[2])
	}
	return acl
}

// describe lists all that a copy must keep, by path. It shares no code with the package.
func describe(t require.TestingT, top string) map[string]string {
	all, firstName := map[string]string{}, map[uint64]string{}
	require.NoError(t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		require.NoError(t, err)
		var st unix.Stat_t
		require.NoError(t, unix.Lstat(path, &st))
		name := strings.TrimPrefix(path, top)
		if _, seen := firstName[st.Ino]; !seen {
			firstName[st.Ino] = name
		}
		text := fmt.Sprintf("%o %d:%d mtime=%v rdev=%d links=%d first=%q attrs=%q",
			st.Mode, st.Uid, st.Gid, st.Mtim, st.Rdev, st.Nlink, firstName[st.Ino], describeAttrs(t, path))
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFLNK:
			target, err := os.Readlink(path)
			require.NoError(t, err)
			text += " -> " + target
		case unix.S_IFREG:
			text += describeContent(t, path)
		}
		all[name] = text
		return nil
	}))
	return all
}

func describeAttrs(t require.TestingT, path string) map[string]string {
	attrs, buf := map[string]string{}, make([]byte, 8<<10)
	n, err := unix.Llistxattr(path, buf)
	require.NoError(t, err)
	for name := range strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 }) {
		if strings.HasPrefix(name, "trusted.SGI_ACL_") {
			continue
		}
		n, err := unix.Lgetxattr(path, name, buf)
		require.NoError(t, err)
		attrs[name] = string(buf[:n])
	}
	return attrs
}

func describeContent(t require.TestingT, path string) string {
	f, err := os.Open(path)
	require.NoError(t, err)
	defer f.Close()
	var edges []int64
	for at := int64(0); ; {
		start, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		require.NoError(t, err)
		at, err = f.Seek(start, unix.SEEK_HOLE)
		require.NoError(t, err)
		edges = append(edges, start, at)
	}
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return fmt.Sprintf(" size=%d data=%v sum=%x", len(content), edges, sha256.Sum256(content))
}
