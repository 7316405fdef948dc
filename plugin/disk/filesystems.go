package disk

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
)

// fileSystem is what differs between the two.
type fileSystem struct {
	name  string
	least int64
	// mkfs discards nothing, since that would wipe the mark. onZeros adds to it for a disk that is all zeros.
	mkfs, onZeros []string
	options       mount.Options
	// read finds the superblock in the disk's first block.
	read func(head []byte) (superblock, bool)
	// grow takes a descriptor of a folder in it.
	grow func(fd uintptr, super superblock, blocks uint64) unix.Errno
}

type superblock struct {
	blockSize, blocks uint64
	inodeShare        uint32
	unfinished        bool
	damaged           bool
}

var fileSystems = map[string]*fileSystem{ext4.name: ext4, xfs.name: xfs}

// From linux/ext4.h, xfs_fs.h and linux/fs.h, which x/sys does not carry.
const (
	ext4Resize = 0x40086610
	xfsGrow    = 0x4010586e
	freeze     = 0xc0045877
	thaw       = 0xc0045878
)

// mke2fs writes the superblock last, so one that is there is whole. Its settings for small disks would stay as they grow.
var ext4 = &fileSystem{
	name: "ext4", least: 16 << 20,
	mkfs:    []string{"-q", "-F", "-m", "0", "-T", "default", "-b", "4096", "-E", "nodiscard,lazy_itable_init=1"},
	onZeros: []string{"-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"},
	options: mount.Options{"errors=remount-ro"},
	read: func(head []byte) (superblock, bool) {
		const magic, hasErrors, wide = 0xef53, 2, 0x80
		b, order := head[1024:], binary.LittleEndian
		super := superblock{blockSize: 1024 << (order.Uint32(b[24:]) & 7), blocks: uint64(order.Uint32(b[4:])), damaged: order.Uint16(b[58:])&hasErrors != 0}
		if order.Uint32(b[96:])&wide != 0 {
			super.blocks |= uint64(order.Uint32(b[336:])) << 32
		}
		return super, order.Uint16(b[56:]) == magic
	},
	grow: func(fd uintptr, _ superblock, blocks uint64) unix.Errno {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, ext4Resize, uintptr(unsafe.Pointer(&blocks)))
		return errno
	},
}

// A clone has its source's UUID, which xfs would not mount twice.
var xfs = &fileSystem{
	name: "xfs", least: 300 << 20,
	mkfs:    []string{"-q", "-f", "-K"},
	options: mount.Options{"nouuid"},
	read: func(head []byte) (superblock, bool) {
		order := binary.BigEndian
		super := superblock{blockSize: uint64(order.Uint32(head[4:])), blocks: order.Uint64(head[8:]), unfinished: head[126] != 0, inodeShare: uint32(head[127])}
		return super, bytes.HasPrefix(head, []byte("XFSB")) && super.blockSize > 0
	},
	grow: func(fd uintptr, super superblock, blocks uint64) unix.Errno {
		request := struct {
			blocks        uint64
			inodeShare, _ uint32
		}{blocks: blocks, inodeShare: super.inodeShare}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, xfsGrow, uintptr(unsafe.Pointer(&request)))
		return errno
	},
}
