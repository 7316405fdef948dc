package proof

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// step is a system call that changes something.
type step struct {
	systemCall
	path   string
	thread int
	// lazy marks an unmount that only detaches, which nothing makes fail.
	lazy bool
}

// systemCall says how to read a call's arguments, and how it can fail.
type systemCall struct {
	name string
	// fd and text are the arguments, counted from 1, that name what is changed. Zero stands for none.
	fd, text int
	// grows says that it needs room, and kernel that it changes mounts or devices rather than files.
	grows, kernel bool
	// resent is what a file server answers if it gets the request a second time.
	resent unix.Errno
}

var systemCalls = map[uint64]systemCall{
	unix.SYS_OPENAT:          {name: "create", fd: 1, text: 2, grows: true},
	unix.SYS_OPENAT2:         {name: "create", fd: 1, text: 2, grows: true},
	unix.SYS_MKDIRAT:         {name: "mkdir", fd: 1, text: 2, grows: true, resent: unix.EEXIST},
	unix.SYS_MKNODAT:         {name: "mknod", fd: 1, text: 2, grows: true, resent: unix.EEXIST},
	unix.SYS_SYMLINKAT:       {name: "symlink", fd: 2, text: 3, grows: true, resent: unix.EEXIST},
	unix.SYS_LINKAT:          {name: "link", fd: 3, text: 4, grows: true, resent: unix.EEXIST},
	unix.SYS_RENAMEAT:        {name: "rename", fd: 3, text: 4, grows: true, resent: unix.ENOENT},
	unix.SYS_RENAMEAT2:       {name: "rename", fd: 3, text: 4, grows: true, resent: unix.ENOENT},
	unix.SYS_UNLINKAT:        {name: "remove", fd: 1, text: 2, resent: unix.ENOENT},
	unix.SYS_WRITE:           {name: "write", fd: 1, grows: true},
	unix.SYS_WRITEV:          {name: "write", fd: 1, grows: true},
	unix.SYS_PWRITE64:        {name: "write", fd: 1, grows: true},
	unix.SYS_PWRITEV:         {name: "write", fd: 1, grows: true},
	unix.SYS_SENDFILE:        {name: "copy", fd: 1, grows: true},
	unix.SYS_SPLICE:          {name: "copy", fd: 3, grows: true},
	unix.SYS_COPY_FILE_RANGE: {name: "copy", fd: 3, grows: true},
	unix.SYS_FALLOCATE:       {name: "allocate", fd: 1, grows: true},
	unix.SYS_FTRUNCATE:       {name: "truncate", fd: 1},
	unix.SYS_TRUNCATE:        {name: "truncate", text: 1},
	unix.SYS_FSYNC:           {name: "sync", fd: 1, grows: true},
	unix.SYS_FDATASYNC:       {name: "sync", fd: 1, grows: true},
	unix.SYS_SYNCFS:          {name: "sync", fd: 1, grows: true},
	unix.SYS_SYNC_FILE_RANGE: {name: "sync", fd: 1, grows: true},
	unix.SYS_FCHMOD:          {name: "chmod", fd: 1},
	unix.SYS_FCHMODAT:        {name: "chmod", fd: 1, text: 2},
	unix.SYS_FCHMODAT2:       {name: "chmod", fd: 1, text: 2},
	unix.SYS_FCHOWN:          {name: "chown", fd: 1},
	unix.SYS_FCHOWNAT:        {name: "chown", fd: 1, text: 2},
	unix.SYS_UTIMENSAT:       {name: "touch", fd: 1, text: 2},
	unix.SYS_FSETXATTR:       {name: "setxattr", fd: 1, grows: true},
	unix.SYS_SETXATTR:        {name: "setxattr", text: 1, grows: true},
	unix.SYS_LSETXATTR:       {name: "setxattr", text: 1, grows: true},
	unix.SYS_FREMOVEXATTR:    {name: "removexattr", fd: 1},
	unix.SYS_REMOVEXATTR:     {name: "removexattr", text: 1},
	unix.SYS_LREMOVEXATTR:    {name: "removexattr", text: 1},
	unix.SYS_MOUNT:           {name: "mount", text: 2, kernel: true},
	unix.SYS_MOVE_MOUNT:      {name: "mount", fd: 3, text: 4, kernel: true},
	unix.SYS_MOUNT_SETATTR:   {name: "flag", fd: 1, text: 2, kernel: true},
	unix.SYS_FSMOUNT:         {name: "fsmount", kernel: true},
	unix.SYS_UMOUNT2:         {name: "unmount", text: 1, kernel: true},
}

// ioctls are the requests that change something.
var ioctls = map[uint32]systemCall{
	unix.FICLONE:           {name: "reflink", fd: 1, grows: true},
	unix.LOOP_CONFIGURE:    {name: "attach", fd: 1, kernel: true},
	unix.LOOP_SET_FD:       {name: "attach", fd: 1, kernel: true},
	unix.LOOP_SET_STATUS64: {name: "configure", fd: 1, kernel: true},
	unix.LOOP_SET_CAPACITY: {name: "resize", fd: 1, kernel: true},
	unix.LOOP_CLR_FD:       {name: "detach", fd: 1, kernel: true},
	0x40086610:             {name: "growfs", fd: 1, kernel: true}, // EXT4_IOC_RESIZE_FS
	0xc0045877:             {name: "freeze", fd: 1, kernel: true}, // FIFREEZE
	0xc0045878:             {name: "thaw", fd: 1, kernel: true},   // FITHAW
}

// decode reads the call at whose start a thread is stopped.
func decode(tid int, number uint64, args [6]uint64) (s step, changes bool) {
	s.systemCall, changes = systemCalls[number]
	switch number {
	case unix.SYS_IOCTL:
		s.systemCall, changes = ioctls[uint32(args[1])]
	case unix.SYS_UMOUNT2:
		s.lazy = args[1]&unix.MNT_DETACH != 0
	case unix.SYS_OPENAT, unix.SYS_OPENAT2:
		flags := args[2]
		if number == unix.SYS_OPENAT2 {
			flags = uint64(binary.NativeEndian.Uint32(peek(tid, args[2], 4)))
		}
		if changes = flags&(unix.O_CREAT|unix.O_TRUNC) != 0; flags&unix.O_EXCL != 0 {
			s.resent = unix.EEXIST
		}
	}
	if !changes {
		return s, false
	}
	if s.thread = tid; s.text > 0 {
		text, _, _ := bytes.Cut(peek(tid, args[s.text-1], 512), []byte{0})
		s.path = string(text)
	}
	opened := func(fd string) string {
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", tid, fd))
		return path
	}
	if rest, ok := strings.CutPrefix(s.path, "/proc/self/fd/"); ok {
		fd, rest, _ := strings.Cut(rest, "/")
		s.path = filepath.Join(opened(fd), rest)
	} else if s.fd > 0 && !filepath.IsAbs(s.path) {
		s.path = filepath.Join(opened(fmt.Sprint(int32(args[s.fd-1]))), s.path)
	}
	// Sockets and pipes have no path.
	return s, s.kernel || filepath.IsAbs(s.path) && filepath.Base(s.path) != "log" && s.path != os.DevNull
}

// peek reads a thread's memory. What cannot be read is zero.
func peek(tid int, address uint64, size int) []byte {
	data := make([]byte, size)
	if address != 0 {
		_, _ = unix.ProcessVMReadv(tid, []unix.Iovec{{Base: &data[0], Len: uint64(size)}}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	}
	return data
}
