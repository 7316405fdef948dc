//go:build linux

package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/test/lab"
)

var passwords = []string{
	awkward + "end", "no", "0750", "~", " edges ", "a,b=c", "#a", "\n\nstarts with line ends", "\x01\x1b", "\u009f\uffff", "e\u0301",
}

// secretItems gives each password a store of its own, beside a login for the default store and the items that are no login.
func secretItems() map[string]string {
	items := map[string]string{"username": "DOMAIN\\user", "password": "plain", "consul_token": "for consul", "http_token": "for http", "ttl": "1m"}
	for i, password := range passwords {
		items[fmt.Sprintf("my_nas-%d_username", i)] = "user"
		items[fmt.Sprintf("my_nas-%d_password", i)] = password
	}
	return items
}

// renderedFiles runs the job with a script in the plugin's place, and returns a folder with what Nomad rendered for it.
func renderedFiles(t *testing.T, c *lab.Cluster, form Form, s Settings) string {
	out, err := os.MkdirTemp(c.Dir, "")
	require.NoError(t, err)
	s.Binary, s.Env = filepath.Join(out, "plugin"), map[string]string{"OUT": out}
	script := `#!/bin/sh -e
cp "$NOMAD_TASK_DIR"/*.yaml "$NOMAD_SECRETS_DIR"/*.yaml "$NOMAD_SECRETS_DIR"/*-token "$OUT"
touch "$OUT/done"
exec sleep 600
`
	require.NoError(t, os.WriteFile(s.Binary, []byte(script), 0o755))
	c.Submit(t, Render(t, c, form, s)[0]).Await(t, nomad.AllocClientStatusRunning, 1)
	lab.Wait(t, "the script to copy the files", func() error {
		_, err := os.Stat(filepath.Join(out, "done"))
		return err
	})
	return out
}

// requireFilesIntact reads the secrets with the plugin's own parser.
func requireFilesIntact(t *testing.T, dir string) {
	for name, want := range map[string]string{"config.yaml": awkward, "consul-token": "for consul", "http-token": "for http"} {
		require.Equal(t, want, string(readFile(t, filepath.Join(dir, name))), name)
	}
	stores := "stores:\n  default: {source: //nas/apps}\n"
	for i := range passwords {
		stores += fmt.Sprintf("  my_nas-%d: {source: //nas/apps}\n", i)
	}
	got := loadConfig(t, "smb", stores, filepath.Join(dir, "secrets.yaml")).Stores
	require.Equal(t, "DOMAIN\\user", got["default"].Secrets["username"].Reveal())
	require.Equal(t, "plain", got["default"].Secrets["password"].Reveal())
	for i, want := range passwords {
		require.Equal(t, want, got[fmt.Sprint("my_nas-", i)].Secrets["password"].Reveal())
	}
}

// loadConfig reads a config as the plugin does when it starts.
func loadConfig(t *testing.T, name, text, secretsPath string) *config.Config {
	b, err := backend.Find(name)
	require.NoError(t, err)
	live, err := config.Load(config.Source{
		ConfigPath: tempFile(t, "config.yaml", []byte(text)), SecretsPath: secretsPath, Keys: b.AllKeys(),
		Complete: func(c *config.Config) error { return b.Complete(c, t.TempDir()) },
	})
	require.NoError(t, err)
	return live.Current()
}

func TestAnyConfigAndPasswordSurviveAVariableAndNomadVariables(t *testing.T) {
	t.Parallel()
	for program, forms := range map[string][]Form{"nomad": Forms, "nomad-1.6.3": {Plain}} {
		c := lab.New(t, lab.Options{Nomad: program, Clients: 1})
		for _, form := range forms {
			t.Run(program+"/"+string(form), func(t *testing.T) {
				name := string(form)
				_, _, err := c.Nomad.Variables().Create(&nomad.Variable{Path: "nomad/jobs/" + name, Items: secretItems()}, nil)
				require.NoError(t, err)
				requireFilesIntact(t, renderedFiles(t, c, form, Settings{
					JobName: name, SecretsFrom: "nomad", Backends: []Backend{{Backend: "smb", PluginID: name, Config: awkward}},
				}))
			})
		}
	}
}

func TestAnyConfigAndPasswordSurviveConsulAndVault(t *testing.T) {
	t.Parallel()
	// The Consul that the tests can install is too old to take a workload identity.
	c := lab.New(t, lab.Options{Clients: 1, Consul: true, Vault: true, ConsulHCL: `acl { default_policy = "allow" }`})
	_, err := c.Consul.KV().Put(&consul.KVPair{Key: "pannier/smb", Value: []byte(awkward)}, nil)
	require.NoError(t, err)
	items := string(encode(t, secretItems()))
	require.NoError(t, c.VaultWrite("secret/data/v2", `{"data": `+items+`}`))
	require.NoError(t, c.VaultWrite("sys/mounts/old", `{"type": "kv"}`))
	require.NoError(t, c.VaultWrite("old/pannier", items))
	require.NoError(t, c.VaultWrite("sys/policies/acl/tasks", `{"policy": "path \"*\" { capabilities = [\"read\"] }"}`))

	for version, path := range map[string]string{"v1": "old/pannier", "v2": ""} {
		t.Run("KV "+version, func(t *testing.T) {
			requireFilesIntact(t, renderedFiles(t, c, Plain, Settings{
				JobName: version, SecretsFrom: "vault",
				Backends: []Backend{{Backend: "smb", PluginID: version, ConfigKey: "pannier/smb", SecretsPath: path}},
			}))
		})
	}
}
