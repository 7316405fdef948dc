//go:build linux

package jobs

import (
	"testing"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// newServer starts a Nomad server with no clients, which is enough to parse and validate.
func newServer(t *testing.T) *lab.Cluster { return lab.New(t, lab.Options{}) }
