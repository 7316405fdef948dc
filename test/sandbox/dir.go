//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// TempDir returns a folder from MkdirTemp that RemoveAll removes when the test ends.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := MkdirTemp()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, RemoveAll(dir)) })
	return dir
}

// MkdirTemp makes a folder that any user may enter, with a path of at most 16 bytes. It ignores $TMPDIR,
// because a socket's path holds 107 bytes and Nomad adds 65 to its data folder's.
func MkdirTemp() (string, error) {
	dir, err := os.MkdirTemp("/tmp", "p")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Mounts lists the mount points at and below dir, in the kernel's order. It touches none of them.
func Mounts(dir string) ([]string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	points := make([]string, len(mounts))
	for i, m := range mounts {
		points[i] = m.Mountpoint
	}
	return points, err
}

// RemoveAll detaches every mount at and below dir, then removes it. It never removes through a mount.
func RemoveAll(dir string) error {
	for {
		points, err := Mounts(dir)
		if err != nil {
			return err
		}
		if len(points) == 0 {
			return os.RemoveAll(dir)
		}
		// A mount may be hidden by a later one or go with its parent, so one success is progress.
		progress := false
		for _, point := range points {
			if err = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err == nil {
				progress = true
			}
		}
		if !progress {
			return fmt.Errorf("cannot unmount %v: %w", points, err)
		}
	}
}
