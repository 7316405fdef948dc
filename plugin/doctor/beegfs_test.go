package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatBeeGFSLacksIsNamedWithItsMend(t *testing.T) {
	const loaded = "nodev\tbeegfs\n"
	for mend, c := range map[string]struct{ before, after files }{
		"apt-get install -y --reinstall beegfs-client-dkms && modprobe beegfs": {
			files{}, files{"/lib/modules/6.1.0-9/modules.dep": "updates/dkms/beegfs.ko:\n"},
		},
		"systemctl start beegfs-helperd": {
			files{"/proc/filesystems": loaded, "/usr/bin/beegfs-ctl": "", "/opt/beegfs/sbin/beegfs-helperd": ""}, files{"/proc/7/comm": "beegfs-helperd/\n"},
		},
		"dnf install -y beegfs-helperd && systemctl start beegfs-helperd": {
			files{"/proc/filesystems": loaded, "/usr/bin/beegfs-ctl": "", "/usr/bin/dnf": ""}, files{"/proc/7/comm": "beegfs-helperd\n"},
		},
	} {
		host := Host{Root: t.TempDir(), Backend: "beegfs"}
		files{"/proc/sys/kernel/osrelease": "6.1.0-9\n", "/proc/self/mountinfo": ""}.write(t, host.Root)
		c.before.write(t, host.Root)
		findings := examineHost(t, host)
		require.Len(t, findings, 1)
		require.Equal(t, mend, findings[0].Mend)
		c.after.write(t, host.Root)
		require.Empty(t, examineHost(t, host))
	}
}
