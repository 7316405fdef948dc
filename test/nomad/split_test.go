//go:build linux

package nomad_test

import (
	"fmt"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pannier-csi/pannier/test/jobs"
	"github.com/pannier-csi/pannier/test/lab"
)

func TestSplitModeWithTwoControllers(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 2, Consul: true})
	_, config := c.sharedStore(t)
	controllers := c.install(t, controllerJob, "config="+config, "controllers=2")
	c.install(t, nodeJob, "config="+config)
	c.AwaitPlugin(t, local, 2, 2)
	allocs := controllers.Await(t, running, 2)
	require.NotEqual(t, allocs[0].NodeID, allocs[1].NodeID)

	t.Run("EachInstanceIsInConsul", func(t *testing.T) {
		eventually(t, func(t *assert.CollectT) {
			for _, mode := range []string{"controller", "node"} {
				services, _, err := c.Consul.Catalog().ServiceMultipleTags("pannier", []string{local, "local", mode}, nil)
				require.NoError(t, err)
				require.Len(t, services, 2, mode)
			}
		})
	})
	t.Run("VolumesMadeAtOnceAreDistinct", func(t *testing.T) {
		var creates errgroup.Group
		for i := range 6 {
			creates.Go(func() error {
				_, err := c.CLI(lab.VolumeSpec(fmt.Sprint("v", i), local, singleWriter), "volume", "create", "-")
				return err
			})
		}
		require.NoError(t, creates.Wait())
		ids := map[string]bool{}
		for i := range 6 {
			ids[c.Volume(t, fmt.Sprint("v", i)).ExternalID] = true
		}
		require.Len(t, ids, 6)
	})
	t.Run("BothNodesShareAMultiWriterVolume", func(t *testing.T) {
		c.MustCLI(t, lab.VolumeSpec("both", local, multiWriter), "volume", "create", "-")
		w := c.startWriter(t, lab.Task{Volume: "both", AccessMode: multiWriter, Node: c.Nodes[0]})
		c.Run(t, lab.Task{
			Name: "beside", Volume: "both", AccessMode: multiWriter, Node: c.Nodes[1], Script: "cp /data/log /data/copy",
		}).Output(t)
		c.requireDeleteRefused(t, "both")
		require.Equal(t, []string{w.alloc.ID}, w.finish(t))
		require.Contains(t, c.sh(t, "both", "cat /data/copy"), w.alloc.ID)
	})
	t.Run("ADrainMovesAWriterAndLeavesAWorkingController", func(t *testing.T) {
		c.create(t, "moved")
		w := c.startWriter(t, lab.Task{Volume: "moved", Service: true})
		first, drained := w.alloc.ID, w.node()
		_, err := c.Nomad.Nodes().UpdateDrain(drained.ID, &nomad.DrainSpec{Deadline: time.Hour}, false, nil)
		require.NoError(t, err)

		w.follow(t)
		require.NotEqual(t, drained, w.node())
		c.AwaitPlugin(t, local, 1, 1)
		awaitNoMounts(t, drained)
		require.Equal(t, []string{first, w.alloc.ID}, w.finish(t))
		c.MustCLI(t, "", "volume", "delete", "moved")
		c.create(t, "after-the-drain")
	})
}

// Without nomad-pack and levant on PATH, package jobs renders their templates itself.
func TestPackAndLevantJobsServeVolumes(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 1, Docker: true})
	c.Nodes[0].BuildImage(t, c.binary)
	cases := []struct {
		id, driver string
		form       jobs.Form
		split      bool
	}{
		{"pack-monolith", "raw_exec", jobs.Pack, false},
		{"pack-split", "docker", jobs.Pack, true},
		{"levant-monolith", "docker", jobs.Levant, false},
		{"levant-split", "raw_exec", jobs.Levant, true},
	}
	for _, each := range cases {
		for _, job := range jobs.Render(t, c.Cluster, each.form, jobs.Settings{
			Split: each.split, JobName: each.id, Driver: each.driver, Privileged: new(false),
			Binary: c.binary, DataDir: "/var/lib/" + each.id, Discovery: "nomad",
			Backends: []jobs.Backend{{Backend: "local", PluginID: each.id}},
		}) {
			c.Authorize(t, *job.ID)
			c.Submit(t, job)
		}
	}
	for _, each := range cases {
		t.Run(each.id, func(t *testing.T) {
			c := c.forPlugin(each.id)
			c.AwaitPlugin(t, each.id, 1, 1)
			c.create(t, each.id)
			c.sh(t, each.id, "echo kept >/data/file")
			require.Equal(t, "kept", c.sh(t, each.id, "cat /data/file"))
			c.MustCLI(t, "", "volume", "delete", each.id)
		})
	}
	awaitNoMounts(t, c.Nodes[0])
}
