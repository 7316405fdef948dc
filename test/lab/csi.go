//go:build linux

package lab

import (
	"fmt"
	"regexp"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// Authorize gives a plugin job the shipped least-privilege Nomad policy. If the cluster has Consul, it also
// puts a token with the shipped Consul policy where the job's secrets_from=nomad looks for it.
func (c *Cluster) Authorize(t T, jobID string) {
	t.Helper()
	_, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{
		Name:   jobID,
		Rules:  ReadRepoFile(t, "consul/acl/nomad-plugin.hcl"),
		JobACL: &nomad.JobACL{Namespace: nomad.DefaultNamespace, JobID: jobID},
	}, nil)
	check(t, err)
	if c.options.Consul {
		c.PutSecrets(t, jobID, map[string]string{"consul_token": c.PluginConsulToken(t)})
	}
}

// PluginConsulToken makes a token with the shipped least-privilege Consul policy.
func (c *Cluster) PluginConsulToken(t T) string {
	t.Helper()
	return c.ConsulTokenWith(t, ReadRepoFile(t, "consul/acl/consul-plugin.hcl"))
}

// PutSecrets replaces the Nomad variable of a job.
func (c *Cluster) PutSecrets(t T, jobID string, items map[string]string) {
	t.Helper()
	_, _, err := c.Nomad.Variables().Update(&nomad.Variable{Path: "nomad/jobs/" + jobID, Items: items}, nil)
	check(t, err)
}

// AwaitPlugin waits until Nomad counts exactly that many healthy controllers and nodes for the plugin ID.
func (c *Cluster) AwaitPlugin(t T, id string, controllers, nodes int) {
	t.Helper()
	Wait(t, fmt.Sprintf("plugin %s to have %d controller(s) and %d node(s)", id, controllers, nodes), func() error {
		// The shipped jobs name a group by its plugin ID, and restart it for ever.
		allocs, _, _ := c.Nomad.Allocations().List(&nomad.QueryOptions{Filter: fmt.Sprintf("TaskGroup == %q", id)})
		for _, alloc := range allocs {
			if task := alloc.TaskStates["plugin"]; task != nil && task.Restarts > 2 {
				return finalError{fmt.Errorf("it keeps exiting:\n%s", tail(c.Log(alloc, "stderr"), 3))}
			}
		}
		plugin, _, err := c.Nomad.CSIPlugins().Info(id, nil)
		if err == nil && (plugin.ControllersHealthy != controllers || plugin.NodesHealthy != nodes) {
			return fmt.Errorf("it has %d and %d", plugin.ControllersHealthy, plugin.NodesHealthy)
		}
		return err
	})
}

// VolumeSpec returns a volume file for `nomad volume create`, with more lines of HCL at its end.
func VolumeSpec(id, pluginID, accessMode string, more ...string) string {
	return fmt.Sprintf(`id        = %q
name      = %[1]q
type      = "csi"
plugin_id = %q
capability {
  access_mode     = %q
  attachment_mode = "file-system"
}
%s
`, id, pluginID, accessMode, strings.Join(more, "\n"))
}

// Volume returns Nomad's record of a volume in the default namespace.
func (c *Cluster) Volume(t T, id string) *nomad.CSIVolume {
	t.Helper()
	volume, _, err := c.Nomad.CSIVolumes().Info(id, nil)
	check(t, err)
	return volume
}

// AwaitUnclaimed waits until no allocation claims the volume, which is after it has been unmounted.
func (c *Cluster) AwaitUnclaimed(t T, id string) {
	t.Helper()
	Wait(t, "the claims on volume "+id+" to end", func() error {
		if volume := c.Volume(t, id); len(volume.WriteAllocs)+len(volume.ReadAllocs) > 0 {
			return fmt.Errorf("it has %d writer(s) and %d reader(s)", len(volume.WriteAllocs), len(volume.ReadAllocs))
		}
		return nil
	})
}

// SnapshotID finds the ID in the output of `nomad volume snapshot create -verbose`.
func SnapshotID(t T, output string) string {
	t.Helper()
	id := regexp.MustCompile(`(?m)^p1:s:\S+`).FindString(output)
	if id == "" {
		t.Fatalf("no snapshot ID in:\n%s", output)
	}
	return id
}
