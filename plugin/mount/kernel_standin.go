//go:build linux && standin

package mount

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// In a build for tests, this folder stands in for a kernel module that cannot be installed.
var standIn = os.Getenv("PANNIER_STANDIN")

// mountFileSystem runs the folder's program "mount", whose exit code is the kernel's answer.
func mountFileSystem(source, target, fsType string, flags uintptr, data string) error {
	thread, err := os.ReadFile("/proc/thread-self/comm")
	if err != nil {
		return err
	}
	cmd := exec.Command(filepath.Join(standIn, "mount"), fsType, source, target, fmt.Sprint(flags), data, strings.TrimSpace(string(thread)))
	cmd.Stderr = os.Stderr
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return unix.Errno(exit.ExitCode())
	}
	return err
}

// KernelFile returns the stand-in's copy of a file in which the module would report.
func KernelFile(path string) string { return filepath.Join(standIn, path) }
