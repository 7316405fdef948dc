package local

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// projects are the project quotas of XFS and ext4, both of which answer XFS's quotactl commands.
type projects struct{}

// From linux/dqblk_xfs.h and linux/fs.h, which x/sys does not carry.
const (
	getQuota        = 'X'<<8 + 3
	setLimits       = 'X'<<8 + 4
	getState        = 'X'<<8 + 5
	projectType     = 2
	projectFlag     = 1 << 1
	projectEnforced = 1 << 5
	blockLimits     = 1<<2 | 1<<3
	basicBlock      = 512

	getAttributes  = 0x801c581f
	setAttributes  = 0x401c5820
	inheritProject = 0x200

	// firstProject leaves the low numbers, which administrators count up from, alone.
	firstProject = 1 << 24
)

// diskQuota is struct fs_disk_quota.
type diskQuota struct {
	version, flags       int8
	fields               uint16
	id                   uint32
	hardBlocks           uint64
	softBlocks           uint64
	_, _, blocks, inodes uint64
	_                    [56]byte
}

// quotaState is the start of struct fs_quota_stat, with room for the rest.
type quotaState struct {
	_     int8
	flags uint16
	_     [16]uint64
}

// attributes is struct fsxattr.
type attributes struct {
	flags, _, _, project uint32
	_                    [12]byte
}

// Pick chooses at random, so that stores and processes which share a file system need no common record.
func (projects) Pick(dir tree.Dir) (uint32, error) {
	var info unix.Statfs_t
	if err := unix.Fstatfs(dir.FD(), &info); err != nil || info.Type != unix.XFS_SUPER_MAGIC && info.Type != unix.EXT4_SUPER_MAGIC {
		return 0, err
	}
	var state quotaState
	if quotactl(dir, getState, 0, unsafe.Pointer(&state)) != nil || state.flags&projectEnforced == 0 {
		return 0, nil
	}
	for {
		project := firstProject + rand.Uint32N(1<<31-firstProject)
		var q diskQuota
		err := quotactl(dir, getQuota, project, unsafe.Pointer(&q))
		if errors.Is(err, unix.ENOENT) || err == nil && q.hardBlocks|q.softBlocks|q.blocks|q.inodes == 0 {
			return project, nil
		}
		if err != nil {
			return 0, explain(err)
		}
	}
}

func (projects) Assign(dir tree.Dir, project uint32) error {
	f, err := dir.OpenFile(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	var attrs attributes
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), getAttributes, uintptr(unsafe.Pointer(&attrs)))
	if errno == 0 {
		attrs.project, attrs.flags = project, attrs.flags|inheritProject
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, f.Fd(), setAttributes, uintptr(unsafe.Pointer(&attrs)))
	}
	if errno != 0 {
		return explain(errno)
	}
	return nil
}

// Limit sets both limits: the hard one stops writes, and df shows the soft one.
func (projects) Limit(dir tree.Dir, project uint32, bytes int64) error {
	blocks := (uint64(bytes) + basicBlock - 1) / basicBlock
	q := diskQuota{version: 1, flags: projectFlag, fields: blockLimits, id: project, hardBlocks: blocks, softBlocks: blocks}
	return explain(quotactl(dir, setLimits, project, unsafe.Pointer(&q)))
}

func (projects) Usage(dir tree.Dir, project uint32) (volume.Usage, error) {
	var q diskQuota
	err := quotactl(dir, getQuota, project, unsafe.Pointer(&q))
	return volume.Usage{Bytes: int64(q.blocks) * basicBlock, Files: int64(q.inodes)}, explain(err)
}

func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ESRCH), errors.Is(err, unix.ENOSYS):
		return volume.Unsupported.Errorf("the volume has a quota, but its file system's are now off; mount it with prjquota")
	case errors.Is(err, unix.EPERM):
		return volume.Refused.Errorf("the plugin may not set project quotas; run it as root, and in a container with `privileged = true`")
	}
	return fmt.Errorf("project quota: %w", err)
}

func quotactl(dir tree.Dir, command, project uint32, data unsafe.Pointer) error {
	code := uintptr(command<<8 | projectType)
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, uintptr(dir.FD()), code, uintptr(project), uintptr(data), 0, 0)
	if errno == unix.ENOSYS || errno == unix.EPERM { // before Linux 5.14, or in a container that hides the call
		return quotactlByDevice(dir, code, project, data)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// devices maps a device's number to its path, so that the mount table is read once.
var devices sync.Map

func quotactlByDevice(dir tree.Dir, code uintptr, project uint32, data unsafe.Pointer) error {
	info, err := dir.Stat("")
	if err != nil {
		return err
	}
	device, known := devices.Load(info.Dev)
	if !known {
		entry, err := mount.Describe(dir.Path())
		if err != nil {
			return err
		}
		device, _ = devices.LoadOrStore(info.Dev, entry.Source)
	}
	path, err := unix.BytePtrFromString(fmt.Sprint(device))
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall6(unix.SYS_QUOTACTL, code, uintptr(unsafe.Pointer(path)), uintptr(project), uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
