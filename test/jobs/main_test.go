//go:build linux

package jobs

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// The server ends with the process. Without Vault it would refuse a job that has a vault block.
var startServer = sync.OnceValues(func() (*lab.Cluster, error) { return lab.Start(lab.Options{Vault: true}) })

// sharedServer returns a Nomad server with no clients, which is enough to parse and validate.
func sharedServer(t *testing.T) *lab.Cluster {
	c, err := startServer()
	require.NoError(t, err)
	return c
}
