package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMissingLustreClientIsNamedWithItsMend(t *testing.T) {
	host := Host{Root: t.TempDir(), Backend: "lustre"}
	files{"/proc/sys/kernel/osrelease": "6.1.0-9\n", "/proc/self/mountinfo": "", "/proc/filesystems": "\tlustre_tgt\n"}.write(t, host.Root)
	findings := examineHost(t, host)
	require.Len(t, findings, 1)
	require.Equal(t, "apt-get install -y --reinstall lustre-client-modules-dkms && modprobe lustre", findings[0].Mend)

	files{"/lib/modules/6.1.0-9/modules.dep": "updates/dkms/lustre.ko:\n"}.write(t, host.Root)
	require.Empty(t, examineHost(t, host))
}
