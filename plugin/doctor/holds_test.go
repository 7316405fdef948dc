package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func TestAHoldThatARunningTaskMayNeedIsNeverOfferedForRelease(t *testing.T) {
	silent, live := volume.Hold{Node: "a", Silent: true}, volume.Hold{Node: "b"}
	for name, c := range map[string]struct {
		claim status.Claim
		holds []volume.Hold
		want  Check
	}{
		"its task runs":                         {status.Claim{Status: "running", NodeID: "a"}, []volume.Hold{silent, live}, Plugin},
		"a task runs on a node of another name": {status.Claim{Status: "running", NodeID: "x"}, []volume.Hold{silent}, Plugin},
		"its client is disconnected":            {status.Claim{Status: "unknown", Node: "a"}, []volume.Hold{silent}, Plugin},
		"the task has moved":                    {status.Claim{Status: "running", NodeID: "b"}, []volume.Hold{silent, live}, StaleHold},
		"its task is lost":                      {status.Claim{Status: "lost", NodeID: "a"}, []volume.Hold{silent}, StaleHold},
	} {
		v := &status.Volume{PluginID: "p", Claims: []status.Claim{c.claim}, From: &status.Instance{}}
		v.Holds = c.holds
		e := examination{cluster: &status.Cluster{Volumes: []*status.Volume{v}}, starts: map[string]string{"p": "start"}}
		e.checkHolds(t.Context())
		require.Len(t, e.Findings, 1, name)
		require.Equal(t, c.want, e.Findings[0].Check, name)
	}
}

func TestAReleaseIsNotGivenToBePastedWhileClaimsAreUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		cluster status.Cluster
		allocID string
		pasted  bool
	}{
		"Nomad answered":         {status.Cluster{Nomad: true}, "a1", true},
		"there is no Nomad":      {status.Cluster{}, "", true},
		"its agent is down":      {status.Cluster{}, "a1", false},
		"a claim was unreadable": {status.Cluster{Nomad: true, Failures: []string{"cannot read the claims"}}, "a1", false},
	} {
		v := &status.Volume{From: &status.Instance{}}
		v.From.AllocID, v.Holds = c.allocID, []volume.Hold{{Node: "a", Silent: true}}
		c.cluster.Volumes = []*status.Volume{v}
		e := examination{cluster: &c.cluster}
		e.checkHolds(t.Context())
		require.Contains(t, e.Findings[0].Mend, " release ", name)
		require.Equal(t, c.pasted, e.Findings[0].Mend[0] != '#', name)
	}
}
