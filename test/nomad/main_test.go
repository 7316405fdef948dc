//go:build linux

// Package nomad_test runs the shipped jobs on real Nomad. Each test has a cluster of its own, and they run side by side.
package nomad_test

import (
	"flag"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) {
	// The tests mostly wait for Nomad, so more of them fit than there are cores. The command line can override it.
	testing.Init()
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	sandbox.Main(m)
}

const (
	local = "pannier-local"

	monolithJob   = "jobs/monolith.nomad.hcl"
	controllerJob = "jobs/controller.nomad.hcl"
	nodeJob       = "jobs/node.nomad.hcl"

	singleWriter = "single-node-writer"
	multiWriter  = "multi-node-multi-writer"

	running = nomad.AllocClientStatusRunning
	failed  = nomad.AllocClientStatusFailed
)

// cluster is a lab cluster and the way that the test runs Pannier on it.
type cluster struct {
	*lab.Cluster
	binary string
	plugin string   // the plugin ID of new volumes
	vars   []string // for every plugin job; a later one overrides an earlier
}

func newCluster(t *testing.T, options lab.Options) *cluster {
	t.Helper()
	t.Parallel()
	c := &cluster{binary: sandbox.Binary(t), plugin: local}
	c.Cluster = lab.New(t, options)
	c.vars = []string{"binary=" + c.binary}
	if options.Consul {
		c.vars = append(c.vars, "secrets_from=nomad", fmt.Sprintf("env={CONSUL_HTTP_ADDR=%q}", c.ConsulAddr))
	} else {
		c.vars = append(c.vars, "discovery=nomad")
	}
	return c
}

// create makes a single-writer volume.
func (c *cluster) create(t *testing.T, id string, more ...string) {
	t.Helper()
	c.MustCLI(t, lab.VolumeSpec(id, c.plugin, singleWriter, more...), "volume", "create", "-")
}

var jobCount atomic.Int32

// run runs a batch job to its end, waits until it has let go of its volume, and returns what it printed.
func (c *cluster) run(t *testing.T, task lab.Task) string {
	t.Helper()
	task.Name = fmt.Sprint("job-", jobCount.Add(1))
	out := c.Run(t, task).Output(t)
	if task.Namespace == "" {
		c.AwaitUnclaimed(t, task.Volume)
	}
	return strings.TrimSpace(out)
}

// sh is run for a script that needs only the volume.
func (c *cluster) sh(t *testing.T, volume, script string) string {
	t.Helper()
	return c.run(t, lab.Task{Volume: volume, Script: script})
}

// awaitNoMounts waits until the node has no volume mounted for any allocation.
func awaitNoMounts(t *testing.T, node *lab.Node) {
	t.Helper()
	lab.Wait(t, "the volumes of "+node.Name+" to be unmounted", func() error {
		if mounts := node.Mounts(t, "/per-alloc/"); len(mounts) > 0 {
			return fmt.Errorf("it has %v", mounts)
		}
		return nil
	})
}

// eventually polls until the assertions hold.
func eventually(t *testing.T, assertions func(t *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, assertions, lab.Patience, 500*time.Millisecond)
}
