//go:build linux && !standin

package mount

import "golang.org/x/sys/unix"

var mountFileSystem = unix.Mount

// KernelFile returns the path of a file in which a file system's module reports, such as /dev/kmsg.
func KernelFile(path string) string { return path }
