//go:build guest

package proof

import (
	"cmp"
	"flag"
	"strings"
	"testing"

	"github.com/pannier-csi/pannier/test/lab"
)

// TestInTheGuest needs a kernel with NFS and all of root's capabilities, so it boots the guest and runs itself again in there.
func TestInTheGuest(t *testing.T) {
	// To the server all mounts there are one client, and it recalls no delegation for that client's own writes.
	guest := lab.Guest{Setup: "echo 0 >/proc/sys/fs/leases-enable; scripts/servers nfs; modprobe ext4"}
	flag.Visit(func(f *flag.Flag) {
		if strings.HasPrefix(f.Name, "proof.") {
			guest.Flags = append(guest.Flags, "-"+f.Name+"="+f.Value.String())
		}
	})
	if !guest.Enter(t) {
		return
	}
	t.Run("FaultsOnNFS", func(t *testing.T) { failEachStep(t, nfs("4.2"), 12) })
	t.Run("FaultsOnImage", func(t *testing.T) { failEachStep(t, storage{backend: image.backend, emulated: true}, 25) })
	t.Run("RacesOnNFS", func(t *testing.T) { interleave(t, nfs("4.2"), 3) })
	t.Run("ModelOnNFS3", func(t *testing.T) { runModel(t, nfs("3"), cmp.Or(*operations, 100)) })
	t.Run("ModelOnNFS42", func(t *testing.T) { runModel(t, nfs("4.2"), cmp.Or(*operations, 100)) })
}
