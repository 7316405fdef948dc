//go:build !standin

package lustre

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const layoutAttribute = "lustre.lov"

func ioctl(f *os.File, request uint, data []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), uintptr(request), uintptr(unsafe.Pointer(&data[0]))); errno != 0 {
		return errno
	}
	return nil
}

// flush hands what was written to the servers, and returns their answer.
func flush(f *os.File) error { return f.Sync() }
