//go:build linux

package jobs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireComplaint ignores where the lines break, because the programs wrap their messages.
func requireComplaint(t *testing.T, err error, want string) {
	t.Helper()
	require.Error(t, err)
	require.Contains(t, strings.Join(strings.Fields(err.Error()), " "), want)
}

func TestEveryFormRefusesAWrongValueInTheSameWords(t *testing.T) {
	t.Parallel()
	c := sharedServer(t)
	one := func(b Backend) Settings { return Settings{Backends: []Backend{b}} }
	for want, s := range map[string]Settings{
		"backend must be local, nfs, smb, beegfs, lustre, image, iscsi or kubevirt": one(Backend{Backend: "ceph"}),
		"plugin_id must be a name":                           one(Backend{Backend: "nfs", PluginID: "${node.unique.name}"}),
		"config_key must be a path":                          one(Backend{Backend: "nfs", ConfigKey: `a" }}`}),
		"Each item of nodes must be a name":                  one(Backend{Backend: "local", Nodes: []string{"a", ""}}),
		"Each item of host_paths must be an absolute path":   one(Backend{Backend: "local", HostPaths: []string{"/a:/b"}}),
		"Set config or config_key, not both":                 one(Backend{Backend: "nfs", Config: "stores:", ConfigKey: "a"}),
		"Remove nodes and host_paths":                        one(Backend{Backend: "nfs", Nodes: []string{"a"}}),
		"Remove storage_host":                                one(Backend{Backend: "nfs", StorageHost: "a"}),
		"Set secrets_from to nomad or vault":                 one(Backend{Backend: "smb", SecretsPath: "a"}),
		"Set secrets_from to vault":                          {SecretsFrom: "nomad", VaultRole: "a"},
		"secrets_from must be none, nomad or vault":          {SecretsFrom: "consul"},
		"driver must be raw_exec, docker or podman":          {Driver: "exec"},
		"discovery must be consul, nomad or none":            {Discovery: "consul\n"},
		"job_name must be a name":                            {JobName: "my job"},
		"data_dir must be an absolute path other than /":     {DataDir: "/"},
		"binary must be an absolute path":                    {Binary: "bin/pannier"},
		"node_id must be a value that differs":               {NodeID: "node1"},
		"memory must be a whole number":                      {Memory: -1},
		"controllers must be a whole number":                 {Split: true, Controllers: -1},
		"Each item of datacenters must be one word":          {Datacenters: []string{"dc1, dc2"}},
		"Each item of constraints must have an attribute":    {Constraints: []map[string]string{{"value": "a"}}},
		"may have an operator and a value, and nothing else": {Constraints: []map[string]string{{"attribute": "a", "vaule": "b"}}},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := renderPlain(t, c, s)
			requireComplaint(t, err, want)
			for _, form := range []Form{Pack, Levant} {
				_, err := renderText(t, form, s)
				requireComplaint(t, err, want)
			}
		})
	}
}

func TestPackAndLevantRefuseAMissingOrMisshapenValueAtRenderTime(t *testing.T) {
	t.Parallel()
	// Each file is both JSON for Pack and YAML for Levant.
	for file, want := range map[string]string{
		`{"backends": []}`:                                         "backends must be a list of one or more maps",
		`{"backends": ["nfs"]}`:                                    "backends must be a list of one or more maps",
		`{"backends": "nfs"}`:                                      "backends must be a list",
		`{"backends": [{"plugin_id": "nas"}]}`:                     `backend must be local, nfs, smb, beegfs, lustre, image, iscsi or kubevirt. It is ""`,
		`{"backends": [{"type": "nfs"}]}`:                          `There is no variable "type" here: use one of backend, config,`,
		`{"backends": [{"backend": "nfs"}, {"backend": "nfs"}]}`:   "Two items of backends have the plugin ID pannier-nfs",
		`{"backends": [{"backend": "nfs", "config": {"a": "b"}}]}`: "config must be text",
		`{"backends": [{"backend": "local", "nodes": [1]}]}`:       "each item of nodes must be text: put it in quotes",
		`{"driver": "docker", "image": ""}`:                        "image must be one word",
		`{"datacenters": "dc1"}`:                                   "datacenters must be a list",
		`{"namespace": false}`:                                     "namespace must be text",
		`{"env": {"UMASK": 18}}`:                                   "env.UMASK must be text",
		`{"env": ["A=b"]}`:                                         "env must be a map",
		`{"privileged": "maybe"}`:                                  "privileged must be true or false",
		`{"cpu": 1.5}`:                                             "cpu must be a whole number",
		`{"mode": "both"}`:                                         "mode must be monolith",
		`{"drivr": "docker"}`:                                      `"drivr"`,
	} {
		t.Run(file, func(t *testing.T) {
			_, err := renderPack(t, tempFile(t, "variables.json", []byte(file)))
			requireComplaint(t, err, want)
			_, err = renderLevant(t, tempFile(t, "variables.yaml", []byte(file)))
			requireComplaint(t, err, want)
		})
	}
}

func TestNoFormSplitsAnUnsharedStoreFromItsController(t *testing.T) {
	t.Parallel()
	c := sharedServer(t)
	for _, form := range Forms {
		_, err := tryRender(t, c, form, Settings{Split: true, Backends: []Backend{{Backend: "local", Nodes: []string{"a"}}}})
		requireComplaint(t, err, "Remove nodes, or run the monolith")
		_, err = tryRender(t, c, form, Settings{Split: true, Backends: []Backend{{Backend: "iscsi"}}})
		requireComplaint(t, err, "Set storage_host")
	}
}
