package tree

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestCopyInheritsNeitherACLNorGroupFromItsDestination(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, top string) {
		src, dst := pair(t, top)
		write(t, mkdir(t, src, "sub"), "file", "x")
		require.NoError(t, unix.Setxattr(dst, posixDefaultACL, aclFor(1234), 0))
		require.NoError(t, unix.Setxattr(dst, posixACL, aclFor(1234), 0))
		require.NoError(t, os.Chown(dst, 7, 7))
		require.NoError(t, unix.Chmod(dst, 0o2775))
		require.NoError(t, copyTree(t, src, dst))
		require.Equal(t, describe(t, src), describe(t, dst))
	})
}

func TestCopyKeepsAccessTimesOnBothSides(t *testing.T) {
	src, dst := pair(t, mounted(t, "ext4"))
	long := unix.Timespec{Sec: 1000, Nsec: 7}
	require.NoError(t, unix.UtimesNano(write(t, src, "file", "x"), []unix.Timespec{long, {Sec: 2000}}))
	require.NoError(t, copyTree(t, src, dst))
	for _, dir := range []string{src, dst} {
		st, err := open(t, dir).Stat("file")
		require.NoError(t, err)
		require.Equal(t, long, st.Atim)
	}
}

func TestCopySharesBlocksWhereTheFileSystemCan(t *testing.T) {
	src, dst := pair(t, mounted(t, "xfs"))
	// Two of these do not fit.
	write(t, src, "big", strings.Repeat("x", 250<<20))
	var progress Progress
	require.NoError(t, Copy(t.Context(), open(t, src), open(t, dst), CopyOptions{Progress: &progress}))
	require.EqualValues(t, 250<<20, progress.Bytes.Load())
}

func TestCopyKeepsAHoleOfATerabyte(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, top string) {
		src, dst := pair(t, top)
		require.NoError(t, os.Truncate(write(t, src, "disk", "head"), 1<<40))
		require.NoError(t, copyTree(t, src, dst))
		st, err := open(t, dst).Stat("disk")
		require.NoError(t, err)
		require.EqualValues(t, 1<<40, st.Size)
		require.Less(t, st.Blocks, int64(1024))
	})
}

// A new XFS has such space for its log: 500 MiB of it on a disk of 1,000 GiB.
func TestCopyDoesNotFillSpaceThatIsOnlyReserved(t *testing.T) {
	const reserved = 96 << 20
	src, dst := pair(t, mounted(t, "ext4"))
	f, err := os.OpenFile(write(t, src, "disk", strings.Repeat("head", 1<<16)), os.O_RDWR, 0)
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, unix.Fallocate(int(f.Fd()), 0, 0, reserved))
	require.NoError(t, f.Sync())
	require.NoError(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	require.NoError(t, copyTree(t, src, dst))
	st, err := open(t, dst).Stat("disk")
	require.NoError(t, err)
	require.EqualValues(t, reserved, st.Size)
	require.Less(t, st.Blocks*512, int64(1<<20))
}

func TestZerosBecomeHolesWhereHolesAreNotReported(t *testing.T) {
	f, err := os.Create(filepath.Join(mounted(t, "tmpfs"), "file"))
	require.NoError(t, err)
	defer f.Close()
	data := make([]byte, 4*holeBytes+1)
	data[holeBytes], data[4*holeBytes] = 1, 2
	require.NoError(t, writeSparse(int(f.Fd()), data, 0))
	got, err := os.ReadFile(f.Name())
	require.NoError(t, err)
	require.Equal(t, data, got)
	require.Contains(t, describeContent(t, f.Name()), "data=[4096 8192 16384 16385]")
}

func TestCopyKeepsAsManyHardLinksAsTheFileSystemAllows(t *testing.T) {
	src, dst := pair(t, mounted(t, "ext4"))
	first, links := write(t, src, "0", "x"), 1
	for ; os.Link(first, filepath.Join(src, fmt.Sprint(links))) == nil; links++ {
		require.Less(t, links, 100_000)
	}
	require.NoError(t, copyTree(t, src, dst))
	st, err := open(t, dst).Stat("0")
	require.NoError(t, err)
	require.EqualValues(t, links, st.Nlink)
}

func TestCopyWithoutRootFillsReadOnlyFolders(t *testing.T) {
	src, dst := pair(t, mounted(t, "ext4"))
	sub := mkdir(t, src, "sub")
	file := write(t, sub, "file", "x")
	require.NoError(t, unix.Setxattr(file, "user.note", []byte("kept"), 0))
	for path, mode := range map[string]uint32{src: 0o500, dst: 0o755, sub: 0o555, file: 0o4444} {
		require.NoError(t, os.Chown(path, nobody, nobody))
		require.NoError(t, unix.Chmod(path, mode))
	}
	require.NoError(t, asNobody(t, func() error { return copyTree(t, src, dst) }))
	require.Equal(t, describe(t, src), describe(t, dst))
}

func TestCopyWithoutRootSaysWhichOwnerItCannotKeep(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	require.NoError(t, os.Chown(write(t, src, "two\nlines", "x"), 1000, 1001))
	require.NoError(t, os.Chown(dst, nobody, nobody))
	err := asNobody(t, func() error { return copyTree(t, src, dst) })
	require.ErrorIs(t, err, unix.EPERM)
	require.ErrorContains(t, err, `two\nlines": cannot keep the owner 1000:1001`)
	require.ErrorContains(t, err, "root_squash")
}

func TestCopyWithNoOwnersSetsNone(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	require.NoError(t, os.Chown(write(t, src, "file", "x"), 1000, 1000))
	require.NoError(t, Copy(t.Context(), open(t, src), open(t, dst), CopyOptions{NoOwners: true}))
	st, err := open(t, dst).Stat("file")
	require.NoError(t, err)
	require.Zero(t, st.Uid)
	require.EqualValues(t, 1, st.Size)
}

func TestCopySaysWhichAttributeItCannotKeep(t *testing.T) {
	src, _ := pair(t, mounted(t, "xfs"))
	_, dst := pair(t, mounted(t, "ext4"))
	require.NoError(t, unix.Setxattr(write(t, src, "file", "x"), "user.huge", make([]byte, 60_000), 0))
	require.ErrorContains(t, copyTree(t, src, dst), "file: cannot keep the extended attribute user.huge")
}

func TestCopyFailsOnAFullDisk(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	write(t, src, "file", strings.Repeat("x", 2<<20))
	require.NoError(t, unix.Mount("tmpfs", dst, "tmpfs", 0, "size=1m"))
	require.ErrorIs(t, copyTree(t, src, dst), unix.ENOSPC)
}

func TestCopyEntersNoMount(t *testing.T) {
	onEachKernel(t, func(t *testing.T) {
		top := mounted(t, "tmpfs")
		outside := mkdir(t, top, "outside")
		secret := write(t, outside, "secret", "x")
		for from, makePoint := range map[string]func(src string) string{
			outside: func(src string) string { return mkdir(t, src, "point") },
			secret:  func(src string) string { return write(t, src, "point", "") },
		} {
			src, dst := pair(t, top)
			require.NoError(t, unix.Mount(from, makePoint(src), "", unix.MS_BIND, ""))
			require.ErrorIs(t, copyTree(t, src, dst), ErrMountPoint)
			require.Len(t, describe(t, dst), 1)
		}
	})
}

func TestCopyOfALiveTreeFollowsNoLinkAndOpensNoPipe(t *testing.T) {
	top := mounted(t, "tmpfs")
	outside := mkdir(t, top, "outside")
	secret := write(t, outside, "secret", "secret")
	src, _ := pair(t, top)
	names := []string{write(t, src, "a", "plain"), mkdir(t, src, "b"), src + "/c", src + "/d", src + "/e"}
	require.NoError(t, os.Symlink(secret, names[2]))
	require.NoError(t, os.Symlink(outside, names[3]))
	require.NoError(t, unix.Mkfifo(names[4], 0o600))
	events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(events)
	for _, path := range []string{secret, outside} {
		_, err = unix.InotifyAddWatch(events, path, unix.IN_OPEN|unix.IN_ACCESS)
		require.NoError(t, err)
	}

	ctx, stop := context.WithCancel(t.Context())
	var task sync.WaitGroup
	defer task.Wait()
	defer stop()
	task.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_ = unix.Renameat2(unix.AT_FDCWD, names[i%5], unix.AT_FDCWD, names[i/5%5], unix.RENAME_EXCHANGE)
			_ = os.MkdirAll(src+"/brief/sub", 0o755)
			_ = os.WriteFile(src+"/brief/file", []byte("x"), 0o600)
			_ = os.RemoveAll(src + "/brief")
		}
	})
	for range 300 {
		// Opening the pipe would never return.
		_, dst := pair(t, top)
		require.NoError(t, copyTree(t, src, dst))
	}
	_, err = unix.Read(events, make([]byte, 4096))
	require.ErrorIs(t, err, unix.EAGAIN)
}

// listWith makes every listing pass through change until the test ends.
func listWith(t *testing.T, change func(listing []byte) error) {
	t.Cleanup(func() { getdents = unix.Getdents })
	getdents = func(fd int, buf []byte) (int, error) {
		n, err := unix.Getdents(fd, buf)
		if err == nil {
			err = change(buf[:n])
		}
		return n, err
	}
}

func TestAListingThatBreaksOffIsNotTakenForItsEnd(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	write(t, src, "file", "x")
	listWith(t, func([]byte) error { return unix.ENOENT })
	require.ErrorIs(t, copyTree(t, src, dst), unix.EAGAIN)
	_, err := Measure(t.Context(), open(t, src), nil)
	require.ErrorIs(t, err, unix.EAGAIN)
	require.ErrorIs(t, Remove(t.Context(), open(t, filepath.Dir(src)), "src"), unix.EAGAIN)
}

func TestCopyFailsOnANameThatIsListedButCannotBeLookedUp(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	write(t, src, "odd:name", "x")
	listWith(t, func(listing []byte) error {
		copy(listing, bytes.ReplaceAll(listing, []byte("odd:name"), []byte("odd?name")))
		return nil
	})
	require.ErrorContains(t, copyTree(t, src, dst), "odd?name: cannot read it")
}

func TestCopyOfARemovedSourceFails(t *testing.T) {
	src, dst := pair(t, mounted(t, "ext4"))
	from := open(t, src)
	require.NoError(t, os.Remove(src))
	require.Error(t, Copy(t.Context(), from, open(t, dst), CopyOptions{}))
}

func TestCopyOfDeepBranchesUsesFewDescriptors(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	for i := range 4 {
		nest(t, mkdir(t, src, fmt.Sprint(i)), MaxDepth-1)
	}
	limitDescriptors(t, 2*MaxDepth+1024)
	require.NoError(t, copyTree(t, src, dst))
	usage, err := Measure(t.Context(), open(t, dst), nil)
	require.NoError(t, err)
	require.EqualValues(t, 4*(2*MaxDepth-1), usage.Files)

	nest(t, src, MaxDepth+1)
	err = copyTree(t, src, mkdir(t, dst, "again"))
	require.ErrorIs(t, err, ErrTooDeep)
	require.Less(t, len(err.Error()), 300)
}

func TestCopyOfAWideTreeUsesFewDescriptors(t *testing.T) {
	src, dst := pair(t, mounted(t, "tmpfs"))
	for i := range 3000 {
		write(t, mkdir(t, src, fmt.Sprint(i)), "file", "x")
	}
	limitDescriptors(t, 128)
	require.NoError(t, copyTree(t, src, dst))
	require.Equal(t, describe(t, src), describe(t, dst))
}

func TestCancelledWorkStopsAndLeavesNothingOpen(t *testing.T) {
	top := mounted(t, "tmpfs")
	src, dst := pair(t, top)
	nest(t, src, 10)
	from, to := open(t, src), open(t, dst)
	before := descriptors(t)
	ctx, cancel := context.WithCancel(t.Context())
	paced := 0
	_, err := Measure(ctx, from, func(context.Context) error {
		if paced++; paced == 8 {
			cancel()
		}
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 8, paced)
	require.ErrorIs(t, Copy(ctx, from, to, CopyOptions{}), context.Canceled)
	require.Len(t, describe(t, dst), 1)
	require.ErrorIs(t, Remove(ctx, from, "deeper"), context.Canceled)
	require.Len(t, describe(t, src), 21)
	require.Equal(t, before, descriptors(t))
}

func nfs4Entries(flags ...uint32) []byte {
	acl := binary.BigEndian.AppendUint32(nil, uint32(len(flags)))
	for _, flag := range flags {
		for _, word := range []uint32{0, flag, 0x1f, 6} {
			acl = binary.BigEndian.AppendUint32(acl, word)
		}
		acl = append(acl, "OWNER@\x00\x00"...)
	}
	return acl
}

func TestAnNFS4ACLLosesOnlyItsInheritance(t *testing.T) {
	const group, inherited, inheritOnly = 0x40, 0x3, 0xb
	require.Equal(t, nfs4Entries(0, group), withoutInheritance(nfs4Entries(0, inheritOnly, group|inherited)))
}

func FuzzWithoutInheritance(f *testing.F) {
	whole := nfs4Entries(0, 0xb, 0x43)
	for i := range whole {
		f.Add(whole[:i+1])
	}
	f.Fuzz(func(t *testing.T, acl []byte) {
		once := withoutInheritance(acl)
		require.LessOrEqual(t, len(once), len(acl))
		require.Equal(t, once, withoutInheritance(once))
	})
}
