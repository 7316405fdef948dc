package host

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestArgumentsStayText(t *testing.T) {
	output, err := Tool{Name: "echo", Args: []string{"$(id); *"}}.Run(t.Context())
	require.NoError(t, err)
	require.Equal(t, "$(id); *\n", output)
}

func TestAFailureGivesItsStatusAndOutputInOneLine(t *testing.T) {
	_, err := Tool{Name: "sh", Args: []string{"-c", "echo one; echo two >&2; exit 17"}}.Run(t.Context())
	require.Equal(t, &ExitError{"sh", 17, "one\ntwo\n"}, err)
	require.EqualError(t, err, "sh ended with status 17: one two")
}

func TestAMissingProgramIsToldApart(t *testing.T) {
	_, err := Tool{Name: "no-such-program"}.Run(t.Context())
	require.ErrorIs(t, err, ErrNotInstalled)
}

func TestARunEndsWithItsContextThoughItsOutputStaysOpen(t *testing.T) {
	held, release, err := os.Pipe()
	require.NoError(t, err)
	defer held.Close()
	defer release.Close()
	started, signal, err := os.Pipe()
	require.NoError(t, err)
	defer started.Close()
	defer signal.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = started.Read(make([]byte, 1))
		cancel()
	}()
	_, err = Tool{Name: "sh", Args: []string{"-c", "cat <&3 & echo >&4; wait"}, Files: []*os.File{held, signal}}.Run(ctx)
	require.ErrorIs(t, err, volume.TimedOut)
}

func TestTheHostsProgramRunsInTheHostsRoot(t *testing.T) {
	usual := root
	root = sandbox.TempDir(t)
	defer func() { root = usual }()
	require.Equal(t, "/cache", Path("/cache"))
	for _, dir := range []string{"usr", "bin", "lib", "lib64", "proc"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, dir), 0o755))
		if _, err := os.Stat("/" + dir); err == nil && dir != "proc" {
			require.NoError(t, unix.Mount("/"+dir, filepath.Join(root, dir), "", unix.MS_BIND, ""))
			require.NoError(t, unix.Mount("", filepath.Join(root, dir), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
			defer func() { require.NoError(t, unix.Unmount(filepath.Join(root, dir), unix.MNT_DETACH)) }()
		}
	}
	require.NoError(t, os.WriteFile(Path("/only-here"), []byte("the host's"), 0o600))
	output, err := Tool{Name: "cat", Args: []string{"/only-here"}}.Run(t.Context())
	require.NoError(t, err)
	require.Equal(t, "the host's", output)
}
