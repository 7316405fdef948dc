package conformance

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

var longAgo = time.Date(2001, 2, 3, 4, 5, 6, 700_000_000, time.UTC)

// acl lets the owner and user 4242 do anything, the group read, and others nothing.
const acl = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\x92\x10\x00\x00" +
	"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"

func (r *rig) plantPlainFiles(dir string) {
	for name, text := range map[string]string{
		"empty": "", "a/b/c/deep": "deep", "name with spaces, \u00e9 and [0]": "odd", "large": strings.Repeat("0123456789abcdef", 20_003),
	} {
		r.write(filepath.Join(dir, name), text)
		require.NoError(r, os.Chtimes(filepath.Join(dir, name), longAgo, longAgo))
	}
	require.NoError(r, os.Mkdir(filepath.Join(dir, "vacant"), 0o755))
	require.NoError(r, os.Chtimes(filepath.Join(dir, "a", "b"), longAgo, longAgo))
}

func (r *rig) plantOddFiles(dir string) {
	at := func(name string) string { return filepath.Join(dir, name) }
	for _, name := range []string{"setuid", "locked/file", "sparse", "shared/file", "shared/plain", "tagged", "new\nline\xff"} {
		r.write(at(name), name)
	}
	require.NoError(r, errors.Join(
		os.Chown(at("setuid"), 1000, 2000), unix.Chmod(at("setuid"), 0o6755),
		os.Chown(at("locked"), 1001, 2001), unix.Chmod(at("locked/file"), 0), unix.Chmod(at("locked"), 0o1500),
		os.Link(at("setuid"), at("shared/hard-link")),
		os.Symlink(r.dir, at("absolute")), os.Symlink("../nowhere", at("dangling")), os.Lchown(at("dangling"), 1002, 2002),
		unix.Mkfifo(at("fifo"), 0o640), unix.Mknod(at("device"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))),
		unix.Mknod(at("socket"), unix.S_IFSOCK|0o700, 0),
		os.Truncate(at("sparse"), mebibyte),
	))
	if !r.noACLs {
		require.NoError(r, unix.Setxattr(at("shared/file"), "system.posix_acl_access", []byte(acl), 0))
		require.NoError(r, unix.Setxattr(at("shared"), "system.posix_acl_default", []byte(acl), 0))
	}
	if !r.noXattrs {
		require.NoError(r, unix.Setxattr(at("tagged"), "user.tag", []byte("\x00value"), 0))
	}
}

// describe gives a line for each file below dir, with all that a faithful copy keeps.
func (r *rig) describe(dir string, posix bool) []string {
	var lines []string
	firstLink := map[uint64]string{}
	for _, path := range find(dir, func(fs.DirEntry) bool { return true })[1:] {
		name, stat := strings.TrimPrefix(path, dir), r.stat(path)
		line := fmt.Sprintf("%q modified=%d", name, stat.Mtim.Nano()/1000)
		if stat.Mode&unix.S_IFMT == unix.S_IFREG {
			line += fmt.Sprintf(" content=%.8x", sha256.Sum256([]byte(r.read(path))))
		}
		if posix {
			if firstLink[stat.Ino] == "" {
				firstLink[stat.Ino] = name
			}
			target, _ := os.Readlink(path) // most files are not links
			line += fmt.Sprintf(" owner=%d:%d mode=%o device=%d target=%q inode=%q holes=%t",
				stat.Uid, stat.Gid, stat.Mode, stat.Rdev, target, firstLink[stat.Ino], stat.Size-stat.Blocks*512 > mebibyte/2)
			for _, attribute := range []string{"user.tag", "system.posix_acl_access", "system.posix_acl_default"} {
				value := make([]byte, 256)
				if size, err := unix.Lgetxattr(path, attribute, value); err == nil {
					line += fmt.Sprintf(" %s=%x", attribute, value[:size])
				}
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// checkCopies restores and clones v, and compares the results with it on the server.
func (n *node) checkCopies(v volume, marker string, posix bool) {
	n.r.Helper()
	want := n.r.describe(n.r.dataDir(marker), posix)
	n.create(volume{name: "restored", snapshot: n.snapshot(v, "monday")})
	n.create(volume{name: "clone", cloneOf: v.id})
	all := n.r.glob(n.r.base, "volumes/*/*/data", marker)
	require.Len(n.r, all, 3)
	for _, path := range all {
		require.Equal(n.r, want, n.r.describe(filepath.Dir(path), posix), path)
	}
}

func (folderStore) CopiesKeepContentsAndTimes(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	m := n.mount(v)
	r.plantPlainFiles(m.target)
	n.checkCopies(v, "large", false)
}

func (posixStore) CopiesKeepOwnersLinksHolesSpecialFilesAndAttributes(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	r.plantOddFiles(r.dataDir("rows"))
	n.checkCopies(v, "rows", true)
}

func (hostFolder) ALongSnapshotGoesOnAfterItsCall(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"onDelete": "purge"}}, "rows")
	gate := r.gate(filepath.Join(r.dataDir("rows"), "rows"))
	defer gate.open()
	first, err := n.askSnapshot(v, "monday")
	require.NoError(r, err)
	require.False(r, first.GetReadyToUse())
	gate.awaitArrival()

	again, err := n.askSnapshot(v, "monday")
	require.NoError(r, err)
	require.Equal(r, first.GetSnapshotId(), again.GetSnapshotId())
	ready, _ := n.readySnapshots(&csi.ListSnapshotsRequest{})
	require.Empty(r, ready)
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "in use")

	// Nomad never asks again.
	gate.open()
	r.eventually(func() error {
		if ready, _ = n.readySnapshots(&csi.ListSnapshotsRequest{}); len(ready) == 0 {
			return errors.New("no snapshot is ready")
		}
		return nil
	})
	require.Equal(r, []string{first.GetSnapshotId()}, ready)
	n.holds(n.create(volume{name: "restored", snapshot: ready[0]}), "rows")
}

func (hostFolder) AKilledCopyIsNeverVisible(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	r.plantPlainFiles(r.dataDir("rows"))
	for _, start := range []func() error{
		func() error { return n.createError(volume{name: "clone", cloneOf: v.id}) },
		func() error { _, err := n.trySnapshot(v, "monday"); return err },
	} {
		gate := r.gate(filepath.Join(r.dataDir("rows"), "a/b/c/deep"))
		copying := background(start)
		gate.awaitArrival()
		require.Equal(r, []string{v.id}, n.volumes())
		n.signal(syscall.SIGKILL)
		gate.open()
		n.wait()
		require.Error(r, copying())
		n.start()
		require.Equal(r, []string{v.id}, n.volumes())
		ready, _ := n.readySnapshots(&csi.ListSnapshotsRequest{})
		require.Empty(r, ready)
	}
	n.checkCopies(v, "rows", true)
	n.delete(v)
}

func (hostFolder) ACopyThatDoesNotFitFailsAndLeavesNothing(r *rig) {
	r.mountTmpfs(r.root, 4*mebibyte)
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	large := filepath.Join(r.dataDir("rows"), "large")
	r.write(large, strings.Repeat("x", 3*mebibyte))

	r.refused(n.createError(volume{name: "clone", cloneOf: v.id}), codes.ResourceExhausted, "space")
	r.eventually(func() error {
		if left := r.copies("large"); len(left) != 1 {
			return fmt.Errorf("a partial copy takes up room: %v", left)
		}
		return nil
	})
	require.Equal(r, []string{v.id}, n.volumes())
	require.NoError(r, os.Remove(large))
	n.holds(n.create(volume{name: "clone", cloneOf: v.id}), "rows")
}

func (hostFolder) AFullStoreStillMountsAndDeletes(r *rig) {
	r.mountTmpfs(r.root, 4*mebibyte)
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"onDelete": "purge"}}, "rows")
	m := n.mount(v)
	require.ErrorIs(r, os.WriteFile(m.path("large"), make([]byte, 5*mebibyte), 0o644), unix.ENOSPC)
	m.unmount()
	// A job must be able to start, if only to make room.
	n.mount(v).unmount()
	n.delete(v)
	r.awaitReclaim("large")
}
