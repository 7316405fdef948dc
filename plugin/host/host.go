// Package host runs the programs that must match the host's kernel or daemons, such as mkfs or a file system's own tools.
package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// root is where a container has the host's files, if it has them.
var root = "/host"

// ProgramDirs are where a host keeps its programs.
var ProgramDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// ErrNotInstalled means that neither the host nor the plugin's own PATH has the program.
var ErrNotInstalled = errors.New("is not installed")

// ExitError is a program's failure.
type ExitError struct {
	Name   string
	Code   int
	Output string
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("%s ended with status %d: %.400s", e.Name, e.Code, strings.Join(strings.Fields(e.Output), " "))
}

// Path returns where this process finds a path of the host.
func Path(path string) string {
	if _, err := os.Stat(filepath.Join(root, "proc")); err == nil {
		return filepath.Join(root, path)
	}
	return path
}

// Tool is one run of a program. No shell reads its arguments.
type Tool struct {
	Name string
	Args []string
	// Files become its descriptors from 3 on.
	Files []*os.File
}

// Run returns all that the program printed. It returns when ctx ends, because a program that waits for a dead file
// server can outlive SIGKILL.
func (t Tool) Run(ctx context.Context) (string, error) {
	cmd, err := t.command(ctx)
	if err != nil {
		return "", err
	}
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.Dir = &output, &output, t.Files, "/"
	if err := cmd.Start(); err != nil {
		return "", fmt.Errorf("cannot start %s: %w", t.Name, err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil && ctx.Err() != nil {
		return "", volume.TimedOut.Errorf("%s did not end in time; check that the storage's servers are up", t.Name)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = &ExitError{t.Name, exit.ExitCode(), output.String()}
	}
	return output.String(), err
}

// Installed fails unless the program is there to be run.
func (t Tool) Installed() error {
	_, err := t.command(context.Background())
	return err
}

func (t Tool) command(ctx context.Context) (*exec.Cmd, error) {
	for _, dir := range ProgramDirs {
		// A link is not followed: it leads to the right place only after the change of root.
		if _, err := os.Lstat(filepath.Join(root, dir, t.Name)); err == nil {
			cmd := exec.CommandContext(ctx, filepath.Join(dir, t.Name), t.Args...)
			cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
			cmd.Env = []string{"PATH=" + strings.Join(ProgramDirs, ":"), "LC_ALL=C"}
			return cmd, nil
		}
	}
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), ProgramDirs...) {
		if path, err := exec.LookPath(filepath.Join(dir, t.Name)); err == nil {
			cmd := exec.CommandContext(ctx, path, t.Args...)
			cmd.Env = append(os.Environ(), "LC_ALL=C")
			return cmd, nil
		}
	}
	return nil, volume.Unsupported.Errorf("%s %w; install it on the host, and give a plugin in a container the host's / at %s", t.Name, ErrNotInstalled, root)
}
