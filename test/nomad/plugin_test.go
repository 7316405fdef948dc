//go:build linux

package nomad_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

// takeoverAfter gives a beat each second, and lets a busy machine miss eleven before a live node counts as dead.
const takeoverAfter = 12 * time.Second

func (c *cluster) forPlugin(id string) *cluster {
	clone := *c
	clone.plugin = id
	return &clone
}

// useDocker runs the plugin in the Dockerfile's image. Unprivileged, it gets only sys_admin.
func (c *cluster) useDocker(t *testing.T, privileged bool) {
	t.Helper()
	for _, node := range c.Nodes {
		node.BuildImage(t, c.binary)
	}
	c.vars = append(c.vars, "driver=docker", fmt.Sprint("privileged=", privileged))
}

// sharedStore makes a folder that all nodes see, as they would a cluster file system, and a config that names it.
func (c *cluster) sharedStore(t *testing.T) (path, config string) {
	t.Helper()
	path = filepath.Join(c.Dir, "shared")
	require.NoError(t, os.Mkdir(path, 0o755))
	return path, fmt.Sprintf("takeoverAfter: %s\nstores:\n  default: {path: %s, shared: true}\n", takeoverAfter, path)
}

// install submits a shipped job with the shipped policies, and does not wait.
func (c *cluster) install(t *testing.T, file string, vars ...string) *lab.Job {
	t.Helper()
	job := c.ParseFile(t, file, slices.Concat(c.vars, vars)...)
	c.Authorize(t, *job.ID)
	return c.Submit(t, job)
}

// installMonolith is install for the monolith, and waits until it is healthy on every node.
func (c *cluster) installMonolith(t *testing.T, vars ...string) *lab.Job {
	t.Helper()
	job := c.install(t, monolithJob, vars...)
	c.AwaitPlugin(t, c.plugin, len(c.Nodes), len(c.Nodes))
	return job
}

// replacePlugin updates the plugin's job so that Nomad replaces its allocation, and waits for the new one to serve.
func (c *cluster) replacePlugin(t *testing.T, job *lab.Job) {
	t.Helper()
	old := job.Await(t, running, 1)[0]
	job.TaskGroups[0].Tasks[0].SetMeta("replaces", old.ID)
	c.Submit(t, job.Job)
	job.Await(t, nomad.AllocClientStatusComplete, 1)
	c.awaitServing(t, job)
}

// awaitServing waits until the plugin that Nomad knows on each node is the job's running allocation.
// Nomad's count of healthy plugins can still include one that has just gone.
func (c *cluster) awaitServing(t *testing.T, job *lab.Job) {
	t.Helper()
	allocs := job.Await(t, running, len(c.Nodes))
	lab.Wait(t, "the allocations of "+*job.ID+" to serve", func() error {
		plugin, _, err := c.Nomad.CSIPlugins().Info(c.plugin, nil)
		if err != nil {
			return err
		}
		for _, alloc := range allocs {
			roles := []*nomad.CSIInfo{plugin.Nodes[alloc.NodeID]}
			if job.TaskGroups[0].Tasks[0].CSIPluginConfig.Type == nomad.CSIPluginTypeMonolith {
				roles = append(roles, plugin.Controllers[alloc.NodeID])
			}
			for _, info := range roles {
				if info == nil || info.AllocID != alloc.ID || !info.Healthy {
					return fmt.Errorf("for %s the server has %+v", alloc.ID, info)
				}
			}
		}
		return nil
	})
}

// reloading makes a change, and waits until Nomad has signalled it to the plugin's one allocation.
func (c *cluster) reloading(t *testing.T, plugin *lab.Job, change func()) {
	t.Helper()
	before := plugin.Await(t, running, 1)[0]
	change()
	eventually(t, func(collect *assert.CollectT) {
		allocs, err := plugin.Allocations()
		require.NoError(collect, err)
		now := allocs[len(allocs)-1]
		require.Equal(collect, before.ID, now.ID)
		require.Zero(collect, now.TaskStates["plugin"].Restarts)
		require.Greater(collect, lastSignal(now), lastSignal(before))
	})
}

func lastSignal(alloc *nomad.AllocationListStub) (when int64) {
	for _, event := range alloc.TaskStates["plugin"].Events {
		if event.Type == nomad.TaskSignaling {
			when = event.Time
		}
	}
	return when
}
