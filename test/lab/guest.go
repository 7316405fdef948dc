//go:build linux

package lab

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sandbox"
)

const inGuest = "PANNIER_IN_GUEST"

// Guest says how a test runs on the guest's kernel.
type Guest struct {
	// Setup is a script that runs there first, in the repository's root.
	Setup string
	// Flags go to the test binary.
	Flags []string
	// Urgent puts the guest before the other tests' processes.
	Urgent bool
}

// Enter returns true in the guest. On the host it boots one, runs the test again in there, and returns false.
func (g Guest) Enter(t *testing.T) bool {
	if os.Getenv(inGuest) != "" {
		return true
	}
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, ExtendPath())
	_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	var args strings.Builder
	for _, arg := range append([]string{"-test.v", "-test.run=^" + t.Name() + "$/" + subtests}, g.Flags...) {
		args.WriteString(" " + Quote(arg))
	}
	// The programs run from memory, since the host's files are slow to reach.
	script := filepath.Join(t.TempDir(), "run")
	require.NoError(t, os.WriteFile(script, fmt.Appendf(nil, "set -e\nmkdir /dev/shm/bin\ncp %s /dev/shm/bin/pannier\ncp %s /dev/shm/bin/test\n"+
		"(cd %s\n%s)\nPATH=%s %s=1 PANNIER_BIN=/dev/shm/bin/pannier /dev/shm/bin/test%s\n",
		Quote(sandbox.Binary(t)), Quote(self), Quote(RepoFile(t, ".")), g.Setup, Quote(os.Getenv("PATH")), inGuest, args.String()), 0o600))

	// In a process namespace of its own, QEMU ends with this process, whose own timeout therefore bounds it.
	start := `exec unshare --pid --fork --kill-child --mount-proc "$@"`
	if g.Urgent { // where the kernel schedules by session, only a session's own nice value counts
		start = "[ ! -e /proc/self/autogroup ] || echo -15 >/proc/self/autogroup; renice -n -15 $$ >/dev/null; " + start
	}
	guest := exec.Command("sh", "-c", start, "guest", RepoFile(t, "scripts/guest"), script)
	guest.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	guest.Env = append(os.Environ(), "GUEST_TIMEOUT=0", "TMPDIR="+t.TempDir())
	var printed strings.Builder
	guest.Stdout = io.MultiWriter(&printed, t.Output())
	guest.Stderr = guest.Stdout
	done := make(chan error, 1)
	go func() { done <- sandbox.OnHostNetwork(guest.Run) }() // the first boot downloads the kernel
	t.Parallel()                                             // the longest test must not wait for its turn, so the guest is already running
	require.NoError(t, <-done)
	require.Contains(t, printed.String(), "--- PASS: "+t.Name()+"/")
	return false
}
