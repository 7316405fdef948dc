//go:build linux

package nomad_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/doctor"
	"github.com/pannier-csi/pannier/test/lab"
)

// heartbeatGrace is long enough that a busy machine loses no node by accident.
const heartbeatGrace = 15 * time.Second

// stopPluginBeforeItsConsumer leaves a finished allocation with its claim and its mount.
func stopPluginBeforeItsConsumer(t *testing.T) (*cluster, *writer) {
	t.Helper()
	c := newCluster(t, lab.Options{Clients: 1, Consul: true})
	plugin := c.installMonolith(t)
	c.create(t, "data")
	w := c.startWriter(t, lab.Task{Volume: "data"})
	plugin.Stop(t)
	w.requireWriting(t)
	w.Stop(t)
	require.NotEmpty(t, c.Nodes[0].Mounts(t, "/per-alloc/"+w.alloc.ID))
	return c, w
}

func (c *cluster) requireRecovered(t *testing.T, w *writer) {
	t.Helper()
	c.AwaitPlugin(t, local, 1, 1)
	c.AwaitUnclaimed(t, "data")
	awaitNoMounts(t, c.Nodes[0])
	require.Equal(t, []string{w.alloc.ID}, turns(t, c.sh(t, "data", "cat /data/log")))
	c.awaitNoFindings(t, c.Nodes[0])
	c.MustCLI(t, "", "volume", "delete", "data")
}

func TestDoctorMendsAClaimStuckByAStoppedPlugin(t *testing.T) {
	c, w := stopPluginBeforeItsConsumer(t)
	c.mend(t, c.Nodes[0], "stuck-claim")
	c.requireRecovered(t, w)
}

func TestANewPluginUnmountsWhatNomadHasForgotten(t *testing.T) {
	c, w := stopPluginBeforeItsConsumer(t)
	// This ends the client's retries, so that Nomad never asks for the unmount.
	require.NoError(t, c.Nomad.System().GarbageCollect())
	c.awaitFinding(t, c.Nodes[0], "leaked-mount")
	c.install(t, monolithJob)
	c.requireRecovered(t, w)
}

// startOnSharedStore gives two nodes one store, and runs a service job that writes to it on one of them.
func startOnSharedStore(t *testing.T, serverHCL string) (c *cluster, w *writer, other *lab.Node) {
	t.Helper()
	c = newCluster(t, lab.Options{Clients: 2, Consul: true, HeartbeatGrace: heartbeatGrace, ServerHCL: serverHCL})
	_, config := c.sharedStore(t)
	c.installMonolith(t, "config="+config)
	c.create(t, "data")
	w = c.startWriter(t, lab.Task{Volume: "data", Service: true})
	if other = c.Nodes[0]; other == w.node() {
		other = c.Nodes[1]
	}
	return c, w, other
}

func TestAKilledClientWhoseTaskStillWritesGetsNoSecondWriter(t *testing.T) {
	c, w, other := startOnSharedStore(t, "")
	first, cutOff := w.alloc.ID, w.node()
	require.NoError(t, cutOff.KillAgent())
	w.Await(t, nomad.AllocClientStatusLost, 1)

	// Once the claim is freed, Nomad sends the replacement on, and only the plugin stands in its way.
	c.mend(t, other, "stuck-claim")
	for _, refused := range w.Await(t, failed, 2) {
		require.Equal(t, other.ID, refused.NodeID)
		require.Contains(t, lab.Events(refused), "FailedPrecondition")
		require.Empty(t, c.Log(refused, "stdout"))
	}
	w.requireWriting(t)

	require.NoError(t, cutOff.PowerOff())
	w.follow(t)
	require.Equal(t, other, w.node())
	require.Equal(t, []string{first, w.alloc.ID}, w.finish(t))
}

func TestADeadNodesJobComesBackByItself(t *testing.T) {
	// Nomad frees a lost allocation's claim every five minutes, unless told otherwise.
	c, w, other := startOnSharedStore(t, "csi_volume_claim_gc_interval = \"2s\"\ncsi_volume_claim_gc_threshold = \"1s\"")
	first, dead := w.alloc.ID, w.node()
	require.NoError(t, dead.PowerOff())

	w.follow(t)
	require.Equal(t, other, w.node())

	require.NoError(t, dead.PowerOn())
	c.awaitServing(t, c.Job(t, local))
	require.Equal(t, []string{first, w.alloc.ID}, w.finish(t))
	require.Contains(t, c.run(t, lab.Task{Volume: "data", Node: dead, Script: "touch /data/back; ls /data"}), "back")
	c.MustCLI(t, "", "volume", "delete", "data")
}

// doctor runs `pannier doctor` on a node, and checks that its exit code says whether it found anything.
func (c *cluster) doctor(t *testing.T, node *lab.Node) []doctor.Finding {
	t.Helper()
	cmd := node.Command(c.binary, "doctor", "--json", "--nomad-data-dir", lab.NomadDataDir)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var result doctor.Result
	require.NoError(t, json.Unmarshal(out, &result), "%v: %s%s", err, out, &stderr)
	require.Equal(t, min(1, len(result.Findings)), cmd.ProcessState.ExitCode(), "%s%s", out, &stderr)
	return result.Findings
}

func (c *cluster) awaitFinding(t *testing.T, node *lab.Node, check doctor.Check) (found doctor.Finding) {
	t.Helper()
	lab.Wait(t, "doctor to find a "+string(check), func() error {
		findings := c.doctor(t, node)
		for _, found = range findings {
			if found.Check == check {
				return nil
			}
		}
		return fmt.Errorf("it found %+v", findings)
	})
	t.Logf("doctor: %s: %s\n  %s", found.Subject, found.Problem, found.Mend)
	return found
}

// awaitNoFindings overlooks the stores, since the disk that runs the tests may be nearly full.
func (c *cluster) awaitNoFindings(t *testing.T, node *lab.Node) {
	t.Helper()
	lab.Wait(t, "doctor to find nothing", func() error {
		for _, finding := range c.doctor(t, node) {
			if finding.Check != "store" {
				return fmt.Errorf("it found %+v", finding)
			}
		}
		return nil
	})
}

// mend waits for a finding, and runs the command that doctor prints for it.
func (c *cluster) mend(t *testing.T, node *lab.Node, check doctor.Check) {
	t.Helper()
	cmd := node.Command("sh", "-c", c.awaitFinding(t, node, check).Mend)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(c.binary)+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
