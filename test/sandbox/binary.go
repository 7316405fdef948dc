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
	buildDir string
	build    = sync.OnceValues(func() (string, error) {
		if path := os.Getenv("PANNIER_BIN"); path != "" {
			return filepath.Abs(path)
		}
		var err error
		if buildDir, err = MkdirTemp(); err != nil {
			return "", err
		}
		path := filepath.Join(buildDir, "pannier")
		cmd := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-buildvcs=false",
			"-o", path, "github.com/pannier-csi/pannier/cmd/pannier")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		return path, OnHostNetwork(func() error {
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("cannot build pannier (or set PANNIER_BIN): %w\n%s", err, out)
			}
			return nil
		})
	})
)

// Binary returns the path of the pannier binary: $PANNIER_BIN, or one built once for the whole process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := Build()
	require.NoError(t, err)
	return path
}

// Build is Binary for a main program, which calls RemoveBuild before it exits.
func Build() (string, error) { return build() }

// RemoveBuild removes what Build made, if anything.
func RemoveBuild() {
	if buildDir != "" {
		_ = os.RemoveAll(buildDir)
	}
}
