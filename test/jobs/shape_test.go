//go:build linux

package jobs

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

// The forms are equal, so one of them is enough for each of these.
func TestTheJobsHaveTheShapeThatWasAskedFor(t *testing.T) {
	t.Parallel()
	c := sharedServer(t)
	all := []Backend{{Backend: "local", HostPaths: []string{"/mnt/big"}}, {Backend: "nfs"}, {Backend: "smb"}}

	t.Run("the defaults need only the binary", func(t *testing.T) {
		task := Render(t, c, Plain, Settings{})[0].TaskGroups[0].Tasks[0]
		require.Equal(t, "raw_exec", task.Driver)
		require.JSONEq(t, `{"command": "/usr/local/bin/pannier", "args": ["serve", "--backend=local", "--mode=monolith",
			"--plugin-id=pannier-local", "--node-id=${node.unique.id}", "--data-dir=/var/lib/pannier", "--log-level=info",
			"--http-addr=${NOMAD_ADDR_http}", "--consul"]}`, string(encode(t, task.Config)))
		require.Empty(t, task.Templates)
	})

	t.Run("a second back end does not replace the job of the first", func(t *testing.T) {
		var ids []string
		for _, job := range Render(t, c, Plain, Settings{Split: true, Backends: []Backend{{Backend: "smb"}, {Backend: "nfs", PluginID: "a.b"}}}) {
			ids = append(ids, *job.ID)
		}
		require.Equal(t, []string{"pannier-smb-controller", "a-b-controller", "pannier-smb-node", "a-b-node"}, ids)
	})

	t.Run("each named node has a plugin ID of its own", func(t *testing.T) {
		placed := map[string][]*nomad.Constraint{}
		for _, group := range Render(t, c, Pack, Settings{Backends: []Backend{{Backend: "local", Nodes: []string{"a", "b"}}}})[0].TaskGroups {
			placed[group.Tasks[0].CSIPluginConfig.ID] = group.Constraints
		}
		require.Equal(t, map[string][]*nomad.Constraint{
			"pannier-local-a": {nomad.NewConstraint("${node.unique.name}", "=", "a")},
			"pannier-local-b": {nomad.NewConstraint("${node.unique.name}", "=", "b")},
		}, placed)
	})

	t.Run("a container sees only the folders that its back end needs", func(t *testing.T) {
		groups := Render(t, c, Pack, Settings{Driver: "docker", Backends: all})[0].TaskGroups
		for i, want := range [][]string{
			{"/var/lib/pannier:/var/lib/pannier:rslave", "/mnt/big:/mnt/big:rslave"},
			{"/var/lib/pannier:/var/lib/pannier:rshared"},
			{"/var/lib/pannier:/var/lib/pannier:rshared"},
		} {
			require.ElementsMatch(t, want, groups[i].Tasks[0].Config["volumes"])
		}
	})

	t.Run("only a back end with a login gets the secrets file", func(t *testing.T) {
		var with []string
		for _, group := range Render(t, c, Pack, Settings{SecretsFrom: "nomad", Backends: all})[0].TaskGroups {
			for _, file := range group.Tasks[0].Templates {
				if *file.DestPath == "secrets/secrets.yaml" {
					with = append(with, *group.Name)
				}
			}
		}
		require.Equal(t, []string{"pannier-smb"}, with)
	})

	t.Run("Levant takes numbers and flags from its command line", func(t *testing.T) {
		text, err := renderLevant(t, tempFile(t, "empty.yaml", nil), "mode=controller", "controllers=2", "driver=docker", "privileged=false")
		require.NoError(t, err)
		want := Render(t, c, Pack, Settings{Split: true, Controllers: 2, Driver: "docker", Privileged: new(false)})
		require.Equal(t, want[:1], mustParse(t, c, text))
	})

	t.Run("Levant's job names a namespace, without which its deploy crashes", func(t *testing.T) {
		text, err := renderLevant(t, tempFile(t, "empty.yaml", nil))
		require.NoError(t, err)
		require.Regexp(t, `namespace += "default"`, text)
	})

	for example, s := range map[string]Settings{"local": {}, "nas": {Split: true}} {
		t.Run("the example variable files agree: "+example, func(t *testing.T) {
			pack, err := renderPack(t, lab.RepoFile(t, "packs/pannier/examples/"+example+".hcl"))
			require.NoError(t, err)
			levant, err := renderLevantModes(t, lab.RepoFile(t, "jobs/levant/"+example+".yaml"), s.modes())
			require.NoError(t, err)
			jobs := mustParse(t, c, pack.jobs...)
			require.Len(t, jobs[0].TaskGroups, 2)
			require.Equal(t, jobs, mustParse(t, c, levant...))
			for _, group := range jobs[0].TaskGroups {
				if files := group.Tasks[0].Templates; len(files) > 0 {
					require.Contains(t, loadConfig(t, strings.TrimPrefix(*group.Name, "pannier-"), *files[0].EmbeddedTmpl, "").Stores, "default")
				}
			}
		})
	}
}

func mustParse(t *testing.T, c *lab.Cluster, texts ...string) []*nomad.Job {
	jobs, err := parseAll(c, texts)
	require.NoError(t, err)
	return jobs
}
