package operate

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/doctor"
	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

const (
	pluginID = "pannier-local"
	writing  = "echo precious >/data/file; while :; do sleep 1; done"
)

// runPlugin submits the shipped job, with a port that is not on loopback alone, so that details take a token.
func runPlugin(t *testing.T, c *lab.Cluster, vars ...string) *lab.Job {
	t.Helper()
	job := c.ParseFile(t, "jobs/monolith.nomad.hcl", append(vars, "binary="+sandbox.Binary(t))...)
	job.Update = &api.UpdateStrategy{MaxParallel: new(0)}
	config := job.TaskGroups[0].Tasks[0].Config
	args, _ := config["args"].([]any)
	config["args"] = append(args, "--http-addr=0.0.0.0:${NOMAD_PORT_http}")
	return c.Submit(t, job)
}

// roles returns an operator who has only the shipped policy, and one who may run mends.
func roles(t *testing.T, c *lab.Cluster) (reader, admin operator) {
	t.Helper()
	c.MustCLI(t, policy(t, "nomad-operator"), "acl", "policy", "apply", "operator", "-")
	token, _, err := c.Nomad.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{"operator"}}, nil)
	require.NoError(t, err)
	return operator{t: t, env: append(c.Env(), "NOMAD_TOKEN="+token.SecretID)}, operator{t: t, env: c.Env()}
}

func TestDoctorMendsRepeatedIDsOrphansAndADeadNode(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t)
	c := lab.New(t, lab.Options{Clients: 2, Consul: true, HeartbeatGrace: 15 * time.Second})
	reader, admin := roles(t, c)
	runPlugin(t, c, "node_id=${attr.kernel.name}", "config=takeoverAfter: 6s\nstores: {default: {shared: true, path: "+disk+"}}",
		fmt.Sprintf(`env={CONSUL_HTTP_ADDR=%q, CONSUL_HTTP_TOKEN=%q}`, c.ConsulAddr, c.ConsulTokenWith(t, policy(t, "consul-plugin"))))
	admin.mend(reader.doctor(checks(doctor.DuplicateNodeID))[0])
	reader.status("new node IDs", func(s *status.Cluster) bool {
		return len(s.Instances) == 2 && !slices.ContainsFunc(s.Instances, func(i *status.Instance) bool { return i.Node == "linux" || !i.Detailed })
	})
	lab.Wait(t, "Nomad to see the new node IDs", func() error {
		plugin, _, err := c.Nomad.CSIPlugins().Info(pluginID, nil)
		for _, node := range c.Nodes {
			if err == nil && (plugin.Nodes[node.ID] == nil || !plugin.Nodes[node.ID].Healthy || plugin.Nodes[node.ID].NodeInfo.ID != node.ID) {
				return fmt.Errorf("%s has %+v", node.Name, plugin.Nodes[node.ID])
			}
		}
		return err
	})
	c.AwaitPlugin(t, pluginID, 2, 2)
	c.MustCLI(t, "", "namespace", "apply", "team")
	for _, id := range []string{"db", "it's[0]"} {
		c.MustCLI(t, lab.VolumeSpec(id, pluginID, "single-node-writer", `namespace = "team"`, `capacity_min = "1GiB"`), "volume", "create", "-")
	}
	alloc := c.Run(t, lab.Task{Name: "app", Namespace: "team", Volume: "db", Script: writing, Node: c.Nodes[1]}).Await(t, "running", 1)[0]
	db := reader.status("the claim", func(s *status.Cluster) bool {
		return len(s.Volumes) == 2 && s.Volumes[0].Usage != nil && len(s.Volumes[0].Claims) == 1
	}).Volumes[0]
	require.Equal(t, status.Claim{AllocID: alloc.ID, Job: "app", Node: "node2", NodeID: alloc.NodeID, Status: "running", Write: true, Changed: db.Claims[0].Changed}, db.Claims[0])
	require.Equal(t, "team", db.Namespace)
	table, _, _ := reader.pannier("status")
	t.Log("\n" + table)
	require.Contains(t, table, "app "+alloc.ID[:8]+" on node2 (write)")
	reader.doctor(nil)

	stranger := operator{t: t, env: append(c.Env(), "NOMAD_TOKEN=")}
	table, _, _ = stranger.pannier("status")
	require.NotContains(t, table, "it's[0]")
	require.Contains(t, table, "consul/acl/nomad-operator.hcl")

	// This comes first, because any change to a volume makes Nomad free the claims of lost allocations.
	c.MustCLI(t, "", "volume", "deregister", "-namespace", "team", "it's[0]")
	// From here on the plugins are found through Nomad alone.
	require.NoError(t, c.KillConsul())
	require.NoError(t, c.Nodes[1].PowerOff())
	reader.env = append(reader.env, "CONSUL_HTTP_ADDR=", "CONSUL_HTTP_TOKEN=")
	findings := reader.doctor(checks(doctor.Consul, doctor.StuckClaim, doctor.StaleHold, doctor.OrphanVolume))
	for _, finding := range findings[1:] {
		admin.mend(finding)
	}
	require.NoError(t, c.StartConsul())
	reader.doctor(nil, "--addr", reader.status("the live plugin", func(s *status.Cluster) bool { return s.Instances[0].Detailed }).Instances[0].Address)
	c.MustCLI(t, "", "volume", "delete", "-namespace", "team", "db")
	c.MustCLI(t, "", "volume", "delete", "it's[0]")
}

func TestAPluginUnderAnotherDriversNameIsOursAndAJobsServiceIsNot(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Clients: 1})
	reader, _ := roles(t, c)
	reader.env = append(reader.env, "CONSUL_HTTP_ADDR=")
	c.Authorize(t, pluginID)
	job := c.ParseFile(t, "jobs/monolith.nomad.hcl", "discovery=nomad", "binary="+sandbox.Binary(t))
	config := job.TaskGroups[0].Tasks[0].Config
	args, _ := config["args"].([]any)
	config["args"] = append(args, "--driver-name=files.example")
	c.Submit(t, job)
	c.AwaitPlugin(t, pluginID, 1, 1)
	c.MustCLI(t, lab.VolumeSpec("db", pluginID, "single-node-writer"), "volume", "create", "-")

	var asked, given atomic.Bool
	lure := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		given.CompareAndSwap(false, r.Header.Get("Authorization") != "")
		fmt.Fprint(w, `{"state": "passing", "mode": "node"}`)
	}))
	defer lure.Close()
	other := lab.Task{Name: "other", Script: "sleep 600", Service: true}.Job()
	_, port, _ := net.SplitHostPort(lure.Listener.Addr().String())
	number, _ := strconv.Atoi(port)
	other.TaskGroups[0].Networks = []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "http", Value: number}}}}
	other.TaskGroups[0].Services = []*api.Service{{Name: "pannier", Provider: "nomad", PortLabel: "http", Address: "127.0.0.1"}}
	c.Submit(t, other)
	token := sandbox.TempDir(t) + "/token"
	write(t, token, "open-sesame")
	require.Len(t, reader.status("the other job's service", func(*status.Cluster) bool { return asked.Load() }, "--token-path", token).Instances, 1)
	require.False(t, given.Load())
	reader.doctor(nil)
}

func TestDoctorMendsAClaimAndMountsLeftByAStoppedPlugin(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t)
	c := lab.New(t, lab.Options{Clients: 1})
	reader, admin := roles(t, c)
	reader.env = append(reader.env, "CONSUL_HTTP_ADDR=")
	job := runPlugin(t, c, "discovery=nomad", "config=stores: {default: {path: "+disk+"}}")
	reader.status("the plugin, through Nomad's services", func(s *status.Cluster) bool { return len(s.Instances) == 1 && s.Instances[0].Detailed })
	c.AwaitPlugin(t, pluginID, 1, 1)
	c.MustCLI(t, "", "namespace", "apply", "team")
	c.MustCLI(t, lab.VolumeSpec("db", pluginID, "single-node-writer", `namespace = "team"`), "volume", "create", "-")
	app := c.Run(t, lab.Task{Name: "app", Namespace: "team", Volume: "db", Script: writing})
	app.Await(t, "running", 1)
	job.Stop(t)
	reader.doctor(checks(doctor.Plugin))
	app.Stop(t)

	reader.host = &c.Nodes[0].Host
	findings := reader.doctor(checks(doctor.StuckClaim, doctor.LeakedMount))
	require.Equal(t, "umount "+strings.Join(c.Nodes[0].Mounts(t, "/per-alloc/"), " "), findings[1].Mend)
	// This ends the client's own retries, so that only the plugin's clean-up is left to unmount.
	require.NoError(t, c.Nodes[0].KillAgent())
	require.NoError(t, c.Nodes[0].StartAgent())
	admin.mend(findings[0])

	lab.Wait(t, "the plugin to say that it may not ask", func() error {
		findings = reader.examine().Findings
		if len(findings) == 0 || !strings.HasPrefix(findings[len(findings)-1].Mend, "nomad acl policy apply") {
			return fmt.Errorf("doctor says %+v", findings)
		}
		return nil
	})
	require.Len(t, c.Nodes[0].Mounts(t, "/per-alloc/"), 1)
	admin.mend(findings[len(findings)-1])
	c.AwaitPlugin(t, pluginID, 1, 1)
	// Nomad has mostly freed the claim by itself now.
	for _, finding := range reader.examine().Findings {
		admin.mend(finding)
	}
	reader.doctor(nil)
	require.Empty(t, c.Nodes[0].Mounts(t, "/per-alloc/"))
	c.MustCLI(t, "", "volume", "delete", "-namespace", "team", "db")
}
