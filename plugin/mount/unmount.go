//go:build linux

package mount

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// ErrBusy means that a process on the host is using a mount.
var ErrBusy = errors.New("a process is using it")

// busyFor is how long a busy mount is tried again. Processes that are ending let go well within it.
const busyFor = 2 * time.Second

// Remove unmounts all that is mounted on target and removes the empty folder. With lazy set it detaches a mount
// that is in use. It never forces an unmount, which on some file systems cuts off every bind of the same source.
func Remove(ctx context.Context, target string, lazy bool) (wasMounted bool, err error) {
	flags := unix.UMOUNT_NOFOLLOW
	if lazy {
		flags |= unix.MNT_DETACH
	}
	for start := time.Now(); ctx.Err() == nil; {
		err := unmount(ctx, target, flags)
		switch {
		case err == nil:
			wasMounted = true
		case errors.Is(err, unix.ENOENT):
			return wasMounted, nil
		case errors.Is(err, unix.EPERM):
			return wasMounted, errNoPrivilege
		case !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EBUSY): // EINVAL: nothing is mounted
			return wasMounted, fmt.Errorf("cannot unmount %s: %w", target, err)
		}
		switch removal := unix.Rmdir(target); {
		case removal == nil, errors.Is(removal, unix.ENOENT):
			return wasMounted, nil
		case errors.Is(removal, unix.ENOTEMPTY), errors.Is(removal, unix.ENOTDIR):
			return wasMounted, nil // nothing is mounted, and what lies here is not ours to remove
		case !errors.Is(removal, unix.EBUSY):
			return wasMounted, fmt.Errorf("cannot remove the mount point %s: %w", target, removal)
		case err == nil: // one mount lay on another
		case time.Since(start) > busyFor:
			return wasMounted, volume.Refused.Errorf("cannot unmount %s: %w; end the processes that `fuser -vM -m` lists for it", target, ErrBusy)
		default:
			time.Sleep(20 * time.Millisecond)
		}
	}
	return wasMounted, fmt.Errorf("cannot unmount %s: %w", target, ctx.Err())
}

// unmount does not wait for a file system to shut down. The kernel does that in the thread that removed its last
// mount, after the mount is gone, and it takes as long as a dead server stays dead.
func unmount(ctx context.Context, target string, flags int) error {
	done := make(chan error, 1)
	go func() { done <- unix.Unmount(target, flags) }()
	patience := time.NewTicker(busyFor)
	defer patience.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-patience.C:
			if mounted, err := IsMounted(target); err == nil && !mounted {
				return nil
			}
		}
	}
}
