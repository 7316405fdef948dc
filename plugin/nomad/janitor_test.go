package nomad_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const neverRan = "00000000-1111-2222-3333-444444444444"

// swept gives a janitor a mount for each allocation, sweeps at each of the times, and returns whose mounts went.
func swept(t *testing.T, j *nomad.Janitor, allocs []string, times ...time.Duration) (released []string) {
	t.Helper()
	j.Log = hclog.NewNullLogger()
	j.Mounts = func() []volume.Mount {
		mounts := []volume.Mount{{ID: "not Nomad's", Target: "/var/lib/kubelet/pods/" + neverRan + "/mount"}}
		for _, id := range allocs {
			if !slices.Contains(released, id) {
				mounts = append(mounts, volume.Mount{ID: id, Target: "/local/csi/per-alloc/" + id + "/db[0]/rw-file-system-single-node-writer"})
			}
		}
		return mounts
	}
	j.Unpublish = func(_ context.Context, id, _ string) error {
		released = append(released, id)
		return nil
	}
	start := time.Now()
	for _, at := range times {
		j.Sweep(t.Context(), start.Add(at))
	}
	return released
}

func clientWith(t *testing.T, c *lab.Cluster, name, rules string) *api.Client {
	t.Helper()
	_, err := c.Nomad.ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	require.NoError(t, err)
	token, _, err := c.Nomad.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{name}}, nil)
	require.NoError(t, err)
	client, err := api.NewClient(&api.Config{Address: c.NomadAddr, SecretID: token.SecretID})
	require.NoError(t, err)
	return client
}

func TestJanitorUnmountsOnlyForAllocationsThatCannotBeWriting(t *testing.T) {
	c := lab.New(t, lab.Options{Clients: 2, HeartbeatGrace: 3 * time.Second})
	c.MustCLI(t, "", "namespace", "apply", "team")
	const forever = "while :; do sleep 1; done"
	run := func(name, namespace, script string, node int) *lab.Job {
		return c.Run(t, lab.Task{Name: name, Namespace: namespace, Script: script, Node: c.Nodes[node]})
	}
	ownJob, otherJob, doneJob, cutOffJob := run("own", "", forever, 0), run("other", "team", forever, 0), run("done", "team", "true", 0), run("cut-off", "", forever, 1)
	// One task fails, and another runs after it.
	failing := lab.Task{Name: "failing", Script: "false", Node: c.Nodes[0]}.Job()
	slow := lab.Task{Script: forever}.Job().TaskGroups[0].Tasks[0]
	slow.Name, slow.Lifecycle = "after", &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
	failing.TaskGroups[0].AddTask(slow)
	failingJob := c.Submit(t, failing)

	own, other := ownJob.Await(t, "running", 1)[0].ID, otherJob.Await(t, "running", 1)[0].ID
	done, cutOff := doneJob.Await(t, "complete", 1)[0].ID, cutOffJob.Await(t, "running", 1)[0].ID
	require.NoError(t, c.Nodes[1].KillAgent())
	policy, err := os.ReadFile(lab.RepoFile(t, "consul/acl/nomad-plugin.hcl"))
	require.NoError(t, err)
	client := clientWith(t, c, "plugin", string(policy))
	janitor := func() *nomad.Janitor { return &nomad.Janitor{Client: client, AllocID: own, SeesTasks: true} }

	t.Run("a failed allocation with a task that still runs is not finished", func(t *testing.T) {
		fate, _, err := nomad.FateOf(t.Context(), client, failingJob.Await(t, "failed", 1)[0].ID)
		require.NoError(t, err)
		require.False(t, fate.Over(), "it is %s", fate)
	})
	t.Run("finished and forgotten ones go, once Nomad has had its turn", func(t *testing.T) {
		all := []string{own, other, done, neverRan}
		require.Empty(t, swept(t, janitor(), all, 0, time.Second))
		require.ElementsMatch(t, []string{done, neverRan}, swept(t, janitor(), all, 0, 10*time.Second, time.Hour, 2*time.Hour))
	})
	t.Run("a plugin in a container waits longer for a forgotten one", func(t *testing.T) {
		blind := func() *nomad.Janitor { return &nomad.Janitor{Client: client, AllocID: own} }
		require.Equal(t, []string{done}, swept(t, blind(), []string{done, neverRan}, 0, time.Minute, 2*time.Minute))
		require.Equal(t, []string{neverRan}, swept(t, blind(), []string{neverRan}, 0, 4*time.Minute))
	})
	t.Run("one that the token cannot see is not forgotten", func(t *testing.T) {
		j := janitor()
		j.Client = clientWith(t, c, "narrow", `namespace "default" { capabilities = ["read-job"] }`)
		require.Empty(t, swept(t, j, []string{done, own}, 0, time.Hour, 2*time.Hour))
		require.Contains(t, j.Problem(), "Permission denied")
		swept(t, j, nil, 0)
		require.Empty(t, j.Problem(), "its mount has gone")
	})
	t.Run("a Nomad that does not run this plugin is not believed", func(t *testing.T) {
		j := janitor()
		j.AllocID = "55555555-1111-2222-3333-444444444444"
		require.Empty(t, swept(t, j, []string{neverRan}, 0, time.Hour, 2*time.Hour))
	})
	t.Run("a lost one stays, also after Nomad has forgotten it", func(t *testing.T) {
		cutOffJob.Await(t, "lost", 1)
		require.Empty(t, swept(t, janitor(), []string{cutOff}, 0, time.Hour, 2*time.Hour))
		c.MustCLI(t, "", "job", "stop", "-purge", "-detach", "cut-off")
		lab.Wait(t, "Nomad to forget", func() error {
			if err := c.Nomad.System().GarbageCollect(); err != nil {
				return err
			}
			if fate, _, _ := nomad.FateOf(t.Context(), client, cutOff); fate != nomad.Forgotten {
				return fmt.Errorf("it is %s", fate)
			}
			return nil
		})
		require.Empty(t, swept(t, janitor(), []string{cutOff}, 0, time.Hour, 2*time.Hour))
		require.NoError(t, c.Nodes[1].PowerOff())
		require.Equal(t, []string{cutOff}, swept(t, janitor(), []string{cutOff}, 0, time.Hour))
	})
	t.Run("nothing goes while Nomad does not answer", func(t *testing.T) {
		require.NoError(t, c.Server.PowerOff())
		require.Empty(t, swept(t, janitor(), []string{done, neverRan}, 0, time.Hour, 2*time.Hour))
	})
}
