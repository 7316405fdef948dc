//go:build linux

package nomad_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/test/lab"
)

func TestConsulShowsThePluginsHealth(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 1, Consul: true})
	store, config := c.sharedStore(t)
	setConfig := func(text string) func() {
		return func() {
			_, err := c.Consul.KV().Put(&consul.KVPair{Key: "pannier/config", Value: []byte(text)}, nil)
			require.NoError(t, err)
		}
	}
	setConfig(config)()
	// Nomad's templates log in by workload identity, which needs a newer Consul, so anyone may read the key.
	policy, _, err := c.Consul.ACL().PolicyCreate(&consul.ACLPolicy{Name: "config", Rules: `key "pannier/config" { policy = "read" }`}, nil)
	require.NoError(t, err)
	_, _, err = c.Consul.ACL().TokenUpdate(&consul.ACLToken{
		AccessorID: "00000000-0000-0000-0000-000000000002", Policies: []*consul.ACLTokenPolicyLink{{ID: policy.ID}},
	}, nil)
	require.NoError(t, err)
	plugin := c.installMonolith(t, "config_key=pannier/config")
	first := plugin.Await(t, running, 1)[0]
	c.create(t, "data")
	w := c.startWriter(t, lab.Task{Volume: "data"})
	c.awaitCheck(t, "alive", consul.HealthPassing)

	t.Run("StatusJoinsNomadsClaimsWithAnOperatorsRights", func(t *testing.T) {
		eventually(t, func(collect *assert.CollectT) {
			report := c.statusAsOperator(t)
			require.Len(collect, report.Instances, 1)
			require.Len(collect, report.Volumes, 1)
			volume := report.Volumes[0]
			require.Equal(collect, "data", volume.NomadID)
			require.Len(collect, volume.Holds, 1)
			require.Len(collect, volume.Claims, 1)
			require.Equal(collect, w.alloc.ID, volume.Claims[0].AllocID)
		})
	})
	t.Run("AStoreGoesCriticalAndComesBack", func(t *testing.T) {
		c.awaitStoreWell(t, "default")
		require.NoError(t, os.Rename(store, store+".away"))
		require.Contains(t, c.awaitCheck(t, "store default", consul.HealthCritical), store)
		require.NoError(t, os.Rename(store+".away", store))
		c.awaitStoreWell(t, "default")
	})
	t.Run("ABrokenConfigIsRejectedAndAGoodOneAddsAStore", func(t *testing.T) {
		c.reloading(t, plugin, setConfig(config+"takeoverAftr: 1s\n"))
		require.Contains(t, c.awaitCheck(t, "config", consul.HealthWarning), "takeoverAftr")
		c.create(t, "on-the-last-good-config")

		second := store + "2"
		require.NoError(t, os.Mkdir(second, 0o755))
		c.reloading(t, plugin, setConfig(fmt.Sprintf("%s  second: {path: %s}\n", config, second)))
		c.awaitCheck(t, "config", consul.HealthPassing)
		c.awaitStoreWell(t, "second")
		c.create(t, "on-the-second", `parameters { store = "second" }`)
	})
	t.Run("VolumesWorkWhileConsulIsDown", func(t *testing.T) {
		require.NoError(t, c.KillConsul())
		c.create(t, "without-consul")
		require.Equal(t, "ok", c.sh(t, "without-consul", "echo ok >/data/file; cat /data/file"))
		require.NoError(t, c.StartConsul())
		c.awaitCheck(t, "alive", consul.HealthPassing)
		c.awaitStoreWell(t, "default")
	})

	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
	last := plugin.Await(t, running, 1)[0]
	require.Equal(t, first.ID, last.ID)
	require.Zero(t, last.TaskStates["plugin"].Restarts, "nothing above may restart the plugin")

	plugin.Stop(t)
	eventually(t, func(t *assert.CollectT) {
		checks, _, err := c.Consul.Health().Checks("pannier", nil)
		require.NoError(t, err)
		require.Empty(t, checks)
	})
}

// The local back end's one secret is its Consul token. TestFileServers rotates an SMB password.
func TestSecretsRotateUnderAWritingJob(t *testing.T) {
	t.Parallel()
	t.Run("InNomadVariables", func(t *testing.T) {
		c := newCluster(t, lab.Options{Clients: 1, Consul: true})
		c.rotateToken(t, func(token string) { c.PutSecrets(t, local, map[string]string{"consul_token": token}) })
	})
	t.Run("InVault", func(t *testing.T) {
		c := newCluster(t, lab.Options{Clients: 1, Consul: true, Vault: true})
		c.vars = append(c.vars, "secrets_from=vault", "secrets_path=kv/pannier")
		c.rotateToken(t, func(token string) {
			// Nomad reads a secret again as its lease runs out, and renders only after five quiet seconds.
			require.NoError(t, c.VaultWrite("kv/pannier", fmt.Sprintf(`{"consul_token": %q, "ttl": "10s"}`, token)))
		})
	})
}

func (c *cluster) rotateToken(t *testing.T, store func(token string)) {
	path, config := c.sharedStore(t)
	job := c.ParseFile(t, monolithJob, append(c.vars, "config="+config)...)
	c.Authorize(t, local)
	old := c.PluginConsulToken(t)
	store(old)
	plugin := c.Submit(t, job)
	c.AwaitPlugin(t, local, 1, 1)
	c.awaitStoreWell(t, "default")
	c.create(t, "data")
	w := c.startWriter(t, lab.Task{Volume: "data"})

	token := c.PluginConsulToken(t)
	c.reloading(t, plugin, func() { store(token) })
	revoked, _, err := c.Consul.ACL().TokenReadSelf(&consul.QueryOptions{Token: old})
	require.NoError(t, err)
	_, err = c.Consul.ACL().TokenDelete(revoked.AccessorID, nil)
	require.NoError(t, err)

	// Only a plugin that has taken up the new token can still tell Consul why a store is sick.
	require.NoError(t, os.Rename(path, path+".away"))
	eventually(t, func(collect *assert.CollectT) {
		require.Contains(collect, c.awaitCheck(t, "store default", consul.HealthCritical), path)
	})
	require.NoError(t, os.Rename(path+".away", path))
	c.awaitStoreWell(t, "default")

	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
	log := c.Log(plugin.Await(t, running, 1)[0], "stderr")
	require.NotContains(t, log, old)
	require.NotContains(t, log, token)
}

// awaitCheck waits until the plugin's Consul check has one of the states, and returns its output.
func (c *cluster) awaitCheck(t *testing.T, name string, states ...string) (output string) {
	t.Helper()
	lab.Wait(t, fmt.Sprintf("check %q to be %v", name, states), func() error {
		checks, _, err := c.Consul.Health().Checks("pannier", nil)
		if err != nil {
			return err
		}
		var seen []string
		for _, check := range checks {
			if check.Name == name && slices.Contains(states, check.Status) {
				output = check.Output
				return nil
			}
			seen = append(seen, fmt.Sprintf("%s is %s (%s)", check.Name, check.Status, check.Output))
		}
		return fmt.Errorf("the checks are %q", seen)
	})
	return output
}

// awaitStoreWell takes a warning too, since the disk that runs the tests may be nearly full.
func (c *cluster) awaitStoreWell(t *testing.T, store string) {
	t.Helper()
	c.awaitCheck(t, "store "+store, consul.HealthPassing, consul.HealthWarning)
}

// statusAsOperator runs `pannier status` with tokens that have only the shipped operator policies.
func (c *cluster) statusAsOperator(t *testing.T) (report status.Cluster) {
	t.Helper()
	_, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "operator", Rules: lab.ReadRepoFile(t, "consul/acl/nomad-operator.hcl")}, nil)
	require.NoError(t, err)
	token, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"operator"}}, nil)
	require.NoError(t, err)

	cmd := c.Server.Command(c.binary, "status", "--json")
	cmd.Env = append(cmd.Env, "NOMAD_TOKEN="+token.SecretID,
		"CONSUL_HTTP_TOKEN="+c.ConsulTokenWith(t, lab.ReadRepoFile(t, "consul/acl/consul-operator.hcl")))
	out, err := cmd.Output()
	require.NoError(t, json.Unmarshal(out, &report), "%v: %s", err, out)
	return report
}
