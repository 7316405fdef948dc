//go:build linux

package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

// awkward holds what HCL, Pack, Levant, JSON, YAML or Nomad's template engine could take for syntax.
const awkward = "\"q\" 'q' `q` $ $$ ${node.unique.id} $${a} $$${a} %{ if a } %%{a} %s {{ env \"HOME\" }} {{{ }} {{- [[ .a ]] " +
	"<no value> \\ \\\\ \\n \\b \\u0024 \\${a} # a: [b, c] &d *e !f\ttab\r\nEOT\n \b\f\x7f\u0085\u2028\ufeff é ñ 日本 🔑 \n"

// choices has, for each group of variables, the changes from the defaults that are worth trying.
var choices = map[string]func(*Settings){
	"driver=docker":    func(s *Settings) { s.Driver = "docker" },
	"driver=podman":    func(s *Settings) { s.Driver, s.Image = "podman", "localhost/pannier:1" },
	"driver=raw_exec":  func(s *Settings) { s.Binary = "/opt/my tools/pannier" },
	"privileged=false": func(s *Settings) { s.Privileged = new(false) },
	"mode=split":       func(s *Settings) { s.Split, s.Controllers = true, 3 },
	"discovery=nomad":  func(s *Settings) { s.Discovery = "nomad" },
	"discovery=none":   func(s *Settings) { s.Discovery = "none" },
	"secrets=nomad":    func(s *Settings) { s.SecretsFrom = "nomad" },
	"secrets=vault":    func(s *Settings) { s.SecretsFrom, s.VaultRole = "vault", "storage" },
	"place=chosen": func(s *Settings) {
		s.Namespace, s.NodePool, s.Datacenters = "storage", "all", []string{"eu-*", "us1"}
		s.Constraints = []map[string]string{
			{"attribute": "${meta.rack}", "operator": "regexp", "value": `^r\d+$`},
			{"attribute": "${meta.disks}", "operator": "is_set"},
			{"attribute": "${node.class}", "value": "big"},
		}
	},
	"task=tuned": func(s *Settings) {
		s.DataDir, s.NodeID, s.CPU, s.Memory, s.LogLevel = "/srv/${node.unique.name}", "${node.unique.name}", 500, 1024, "debug"
		s.Env = map[string]string{"CONSUL_HTTP_ADDR": "${attr.unique.network.ip-address}:8500", "a.b": awkward}
	},
	"backends=nodes": func(s *Settings) {
		s.Backends = []Backend{{Backend: "local", HostPaths: []string{"/mnt/a", "/mnt/b c", "/mnt/a"}}}
		if !s.Split {
			s.Backends[0].Nodes = []string{"alpha", "beta.example.com", "alpha"}
		}
	},
	"backends=smb": func(s *Settings) {
		s.Backends = []Backend{{Backend: "smb", Config: awkward}}
		if s.SecretsFrom != "" {
			s.Backends[0].SecretsPath = "team/storage"
		}
	},
	"backends=disks": func(s *Settings) {
		s.Backends = []Backend{{Backend: "image"}, {Backend: "iscsi", StorageHost: "san", HostPaths: []string{"/srv/luns"}}, {Backend: "kubevirt"}}
	},
	"backends=all": func(s *Settings) {
		s.Backends = []Backend{
			{Backend: "local"},
			{Backend: "nfs", PluginID: "org.example.nfs", ConfigKey: "pannier/nfs.yaml"},
			{Backend: "smb", Config: "stores: {default: {source: //nas/apps}}"},
		}
	},
}

// matrix gives the defaults, each choice alone, and seeded mixes of at most one choice from each group.
func matrix() map[string]Settings {
	// Backwards, so that the back ends are chosen when the mode and the secrets are known.
	names := slices.Sorted(maps.Keys(choices))
	slices.Reverse(names)
	mixes := [][]string{nil}
	for _, name := range names {
		mixes = append(mixes, []string{name})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 10 {
		picked := map[string]string{}
		for _, i := range random.Perm(len(names)) {
			if group, _, _ := strings.Cut(names[i], "="); random.IntN(5) < 3 {
				picked[group] = names[i]
			}
		}
		mix := slices.Sorted(maps.Values(picked))
		slices.Reverse(mix)
		mixes = append(mixes, mix)
	}
	cases := map[string]Settings{}
	for _, mix := range mixes {
		s := Settings{JobName: "storage"}
		for _, name := range mix {
			choices[name](&s)
		}
		cases[cmp.Or(strings.Join(mix, ","), "defaults")] = s
	}
	return cases
}

// joinGroups makes one job of the plain jobs that have the same ID, and requires that they differ only in their groups.
func joinGroups(t *testing.T, jobs []*nomad.Job) []*nomad.Job {
	var joined []*nomad.Job
	for _, job := range jobs {
		if len(joined) == 0 || *joined[len(joined)-1].ID != *job.ID {
			joined = append(joined, job)
			continue
		}
		last := joined[len(joined)-1]
		last.TaskGroups = append(last.TaskGroups, job.TaskGroups...)
		job.TaskGroups = last.TaskGroups
		require.Equal(t, last, job)
	}
	return joined
}

func TestTheThreeFormsGiveTheSameValidJobs(t *testing.T) {
	t.Parallel()
	c := sharedServer(t)
	_, err := c.Nomad.Namespaces().Register(&nomad.Namespace{Name: "storage"}, nil)
	require.NoError(t, err)
	t.Logf("rendered by a stand-in: Pack %t, Levant %t", Pack.StandIn(), Levant.StandIn())
	for name, s := range matrix() {
		t.Run(name, func(t *testing.T) {
			plain := joinGroups(t, Render(t, c, Plain, s))
			require.Len(t, plain, len(s.modes()))
			for _, form := range []Form{Pack, Levant} {
				require.JSONEq(t, string(encode(t, plain)), string(encode(t, Render(t, c, form, s))), form)
			}
			for _, job := range plain {
				result, _, err := c.Nomad.Jobs().Validate(job, nil)
				require.NoError(t, err)
				require.Empty(t, result.Error)
				requireSafe(t, job)
			}
		})
	}
}

// requireSafe checks what no variable may take away.
func requireSafe(t *testing.T, job *nomad.Job) {
	require.Equal(t, 1, *job.Update.MaxParallel)
	for _, group := range job.TaskGroups {
		task := group.Tasks[0]
		plugin := task.CSIPluginConfig
		if plugin.Type == nomad.CSIPluginTypeController {
			require.Equal(t, "distinct_hosts", group.Constraints[0].Operand)
		} else {
			require.Equal(t, nomad.JobTypeSystem, *job.Type, "a node plugin has to be wherever its volumes are")
		}
		require.Subset(t, task.Config["args"], []string{"--plugin-id=" + plugin.ID, fmt.Sprint("--mode=", plugin.Type)})
		require.Equal(t, "/csi", plugin.MountDir)
		require.Empty(t, plugin.StagePublishBaseDir, "Nomad's default is outside mount_dir")
		require.Equal(t, 2*time.Minute, plugin.HealthTimeout)
		require.Equal(t, 30*time.Second, *task.KillTimeout)
		require.Equal(t, "delay", *group.RestartPolicy.Mode)
		require.Equal(t, "host", group.Networks[0].Mode)
		require.Empty(t, group.Networks[0].ReservedPorts)
		if task.Driver != "raw_exec" {
			require.Equal(t, "host", task.Config["network_mode"], "mounts would die with the container's network")
		}
		for _, file := range task.Templates {
			require.Equal(t, "signal SIGHUP 0600", *file.ChangeMode+" "+*file.ChangeSignal+" "+*file.Perms)
			require.True(t, *file.DestPath == "local/config.yaml" || strings.HasPrefix(*file.DestPath, "secrets/"))
		}
	}
}

func TestNomad16ParsesTheJobFilesAsItParsesThePack(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Nomad: "nomad-1.6.3"})
	for _, split := range []bool{false, true} {
		s := Settings{JobName: "storage", Split: split}
		for _, name := range []string{"driver=docker", "discovery=nomad", "secrets=nomad", "place=chosen", "task=tuned", "backends=smb"} {
			choices[name](&s)
		}
		require.Equal(t, Render(t, c, Plain, s), Render(t, c, Pack, s))
	}
}
