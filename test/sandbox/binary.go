//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	buildDir    string
	newBuildDir = sync.OnceValue(func() (err error) {
		buildDir, err = MkdirTemp()
		return err
	})
	build        = sync.OnceValues(func() (string, error) { return compile("PANNIER_BIN", "") })
	buildStandIn = sync.OnceValues(func() (string, error) { return compile("PANNIER_STANDIN_BIN", "standin") })
)

func compile(variable, tag string) (string, error) {
	if path := os.Getenv(variable); path != "" {
		return filepath.Abs(path)
	}
	if err := newBuildDir(); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, tag, "pannier")
	cmd := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-buildvcs=false", "-tags", tag,
		"-o", path, "github.com/pannier-csi/pannier/cmd/pannier")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return path, OnHostNetwork(func() error {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot build pannier (or set %s): %w\n%s", variable, err, out)
		}
		return nil
	})
}

// StandInBinary is Binary for a build in which a program stands in for the kernel's mount of a file system.
func StandInBinary(t testing.TB) string {
	t.Helper()
	path, err := buildStandIn()
	require.NoError(t, err)
	return path
}

// Binary returns the path of the pannier binary: $PANNIER_BIN, or one built once for the whole process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	require.NoError(t, err)
	return path
}

// RemoveBuild removes the binaries that were built for this process.
func RemoveBuild() {
	if buildDir != "" {
		_ = os.RemoveAll(buildDir)
	}
}
