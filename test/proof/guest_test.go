package proof

import (
	"cmp"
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

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

const inGuest = "PANNIER_IN_GUEST"

// TestInTheGuest needs a kernel with NFS and all of root's capabilities, so it boots the guest and runs itself again in there.
func TestInTheGuest(t *testing.T) {
	if os.Getenv(inGuest) == "" {
		runInGuest(t)
		return
	}
	t.Run("FaultsOnNFS", func(t *testing.T) { failEachStep(t, nfs("4.2"), 12) })
	t.Run("FaultsOnImage", func(t *testing.T) { failEachStep(t, storage{backend: image.backend, emulated: true}, 25) })
	t.Run("RacesOnNFS", func(t *testing.T) { interleave(t, nfs("4.2"), 3) })
	t.Run("ModelOnNFS3", func(t *testing.T) { runModel(t, nfs("3"), cmp.Or(*operations, 100)) })
	t.Run("ModelOnNFS42", func(t *testing.T) { runModel(t, nfs("4.2"), cmp.Or(*operations, 100)) })
}

func runInGuest(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	args := []string{lab.Quote("-test.run=^" + t.Name() + "$/" + subtests)}
	flag.Visit(func(f *flag.Flag) {
		if strings.HasPrefix(f.Name, "proof.") {
			args = append(args, lab.Quote("-"+f.Name+"="+f.Value.String()))
		}
	})
	script := filepath.Join(t.TempDir(), "run")
	require.NoError(t, os.WriteFile(script, fmt.Appendf(nil, `set -e
mkdir /run/bin
cp %s /run/bin/pannier
cp %s /run/bin/proof
# To the server all mounts here are one client, and it recalls no delegation for that client's own writes.
echo 0 >/proc/sys/fs/leases-enable
%s nfs
modprobe ext4
cd /
%s=1 PANNIER_BIN=/run/bin/pannier /run/bin/proof -test.v %s
`, lab.Quote(sandbox.Binary(t)), lab.Quote(self), lab.Quote(lab.RepoFile(t, "scripts/servers")), inGuest, strings.Join(args, " ")), 0o600))

	// In a process namespace of its own, QEMU ends with this process, whose own timeout therefore bounds it.
	guest := exec.Command("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", lab.RepoFile(t, "scripts/guest"), script)
	guest.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	guest.Env = append(os.Environ(), "GUEST_TIMEOUT=0", "TMPDIR="+t.TempDir())
	var printed strings.Builder
	guest.Stdout = io.MultiWriter(&printed, t.Output())
	guest.Stderr = guest.Stdout
	done := make(chan error, 1)
	go func() { done <- sandbox.OnHostNetwork(guest.Run) }() // the first boot downloads the kernel
	t.Parallel()                                             // the guest works beside the other tests
	require.NoError(t, <-done)
	require.Contains(t, printed.String(), "--- PASS: "+t.Name()+"/")
}
