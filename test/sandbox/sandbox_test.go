//go:build linux

package sandbox_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestMountsStayInside(t *testing.T) {
	dir := sandbox.TempDir(t)
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	outside, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", os.Getppid()))
	require.NoError(t, err)
	require.NotContains(t, string(outside), dir)
}

func TestLoopbackIsUpAndIsNotTheHosts(t *testing.T) {
	loopback, err := net.InterfaceByName("lo")
	require.NoError(t, err)
	require.NotZero(t, loopback.Flags&net.FlagUp)

	inside, err := os.Readlink("/proc/thread-self/ns/net")
	require.NoError(t, err)
	var host string
	require.NoError(t, sandbox.OnHostNetwork(func() (err error) {
		host, err = os.Readlink("/proc/thread-self/ns/net")
		return err
	}))
	require.NotEqual(t, inside, host)
}

func TestRemoveAllSparesWhatIsMountedBelow(t *testing.T) {
	kept, doomed := sandbox.TempDir(t), sandbox.TempDir(t)
	file := filepath.Join(kept, "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, unix.Mount(kept, doomed, "", unix.MS_BIND, ""))
	require.NoError(t, sandbox.RemoveAll(doomed))
	require.FileExists(t, file)
	require.NoDirExists(t, doomed)
}
