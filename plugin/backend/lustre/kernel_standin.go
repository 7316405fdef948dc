//go:build standin

package lustre

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
)

// No other file system takes an attribute whose name starts with "lustre.".
const layoutAttribute = "trusted.standin.lov"

func ioctl(f *os.File, request uint, data []byte) error {
	return ask(f, fmt.Sprintf("%#x", request), data)
}

func flush(f *os.File) error { return ask(f, "flush", nil) }

// ask runs the stand-in's program "lustre-client" on f. Its exit code is the kernel's answer.
func ask(f *os.File, request string, data []byte) error {
	cmd := exec.Command(mount.KernelFile("lustre-client"), request, fmt.Sprint(unix.Gettid()))
	cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(data), os.Stderr, []*os.File{f}
	// Like a system call, it ends with its thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL, Setpgid: true}
	answer, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return unix.Errno(exit.ExitCode())
	}
	copy(data, answer)
	return err
}
