//go:build linux

// Package mount makes and removes mounts by system call, and asks the kernel about them.
package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Binder makes bind mounts.
type Binder struct {
	// Scratch is a private folder, in which binds are prepared on kernels before 5.12.
	Scratch string
}

// Bind mounts source on the folder target. The flags are in force before the mount can be seen there.
func (b Binder) Bind(source tree.Dir, target string, flags Flags, readOnly bool) error {
	if readOnly {
		flags.set |= unix.MOUNT_ATTR_RDONLY
	}
	err := bindDetached(source, target, flags)
	// Container runtimes answer EPERM for system calls that they do not know.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		err = b.bindInSteps(source, target, flags)
	}
	if errors.Is(err, unix.EPERM) {
		return errNoPrivilege
	}
	if err != nil {
		return fmt.Errorf("cannot mount on %s: %w", target, err)
	}
	return nil
}

var errNoPrivilege = volume.Unsupported.Errorf("the plugin may not mount; run it as root, and in a container with `privileged = true`")

func bindDetached(source tree.Dir, target string, flags Flags) error {
	fd, err := unix.OpenTree(source.FD(), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// A bind that stayed a peer of its source would make every later mount on the host visit every volume.
	attr := unix.MountAttr{Attr_set: flags.set, Attr_clr: flags.clear, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		return err
	}
	return unix.MoveMount(fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// bindInSteps sets the flags on a bind in the scratch folder, and binds that, since a bind copies its source's flags.
func (b Binder) bindInSteps(source tree.Dir, target string, flags Flags) error {
	step, err := os.MkdirTemp(b.Scratch, "")
	if err != nil {
		return err
	}
	defer detach(step)
	if err := unix.Mount("/proc/self/fd/"+strconv.Itoa(source.FD()), step, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.Mount("", step, "", unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	var st unix.Statfs_t
	if err := unix.Statfs(step, &st); err != nil {
		return err
	}
	if err := unix.Mount("", step, "", unix.MS_REMOUNT|unix.MS_BIND|flags.classic(uint64(st.Flags)), ""); err != nil {
		return err
	}
	return unix.Mount(step, target, "", unix.MS_BIND, "")
}

// classic returns mount(2)'s flags for a mount whose present flags, as statfs gives them, are changed by f.
func (f Flags) classic(present uint64) uintptr {
	var flags uintptr
	for _, bit := range []struct{ attr, statfs, mount uint64 }{
		{unix.MOUNT_ATTR_RDONLY, unix.ST_RDONLY, unix.MS_RDONLY},
		{unix.MOUNT_ATTR_NOSUID, unix.ST_NOSUID, unix.MS_NOSUID},
		{unix.MOUNT_ATTR_NODEV, unix.ST_NODEV, unix.MS_NODEV},
		{unix.MOUNT_ATTR_NOEXEC, unix.ST_NOEXEC, unix.MS_NOEXEC},
		{unix.MOUNT_ATTR_NODIRATIME, unix.ST_NODIRATIME, unix.MS_NODIRATIME},
		{unix.MOUNT_ATTR_NOATIME, unix.ST_NOATIME, unix.MS_NOATIME},
		{unix.MOUNT_ATTR_STRICTATIME, 0, unix.MS_STRICTATIME},
	} {
		if f.set&bit.attr != 0 || present&bit.statfs != 0 && f.clear&bit.attr == 0 {
			flags |= uintptr(bit.mount)
		}
	}
	if f.clear&unix.MOUNT_ATTR__ATIME != 0 {
		flags |= unix.MS_RELATIME // with no word on access times, a remount keeps the old setting
	}
	return flags
}

// ClearScratch removes the binds that a killed process left half made.
func (b Binder) ClearScratch() {
	entries, _ := os.ReadDir(b.Scratch)
	for _, entry := range entries {
		detach(filepath.Join(b.Scratch, entry.Name()))
	}
}

func detach(path string) {
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	_ = unix.Rmdir(path)
}

// MakeTarget makes the folder to mount on, and reports whether something is mounted there already.
func MakeTarget(target string) (mounted bool, err error) {
	err = os.Mkdir(target, 0o750)
	if errors.Is(err, fs.ErrNotExist) {
		return false, volume.Refused.Errorf("the folder above the target %s does not exist; "+
			"check that --mode and --plugin-id match the job's csi_plugin block, and that stage_publish_base_dir is not set", target)
	}
	if !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	mounted, err = IsMounted(target)
	if errors.Is(err, unix.ENOTDIR) {
		return false, volume.Invalid.Errorf("the target %s is a file or a link; remove it", target)
	}
	return mounted, err
}
