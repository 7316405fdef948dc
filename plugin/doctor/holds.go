package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func (e *examination) checkHolds(ctx context.Context) {
	type key struct {
		from        *status.Instance
		store, node string
	}
	held, inUse := map[key][]*status.Volume{}, map[key]bool{}
	for _, v := range e.cluster.Volumes {
		for _, hold := range v.Holds {
			// The holds of one volume come together.
			if k := (key{v.From, v.Store, hold.Node}); hold.Silent && (held[k] == nil || held[k][len(held[k])-1] != v) {
				held[k], inUse[k] = append(held[k], v), inUse[k] || backsATask(v, hold)
			}
		}
	}
	for k, volumes := range held {
		subject := fmt.Sprintf("node %s in store %q", k.node, k.store)
		// Releasing would let a volume be deleted under its task.
		if inUse[k] {
			e.find(Plugin, subject, "its plugin has fallen silent while running tasks use "+some(volumes)+", so another node could take those over",
				e.startPlugin(ctx, volumes[0].PluginID))
			continue
		}
		mend := inPlugin(k.from, []string{"release"}, "--store="+k.store, "--", k.node)
		if len(e.cluster.Failures) > 0 || !e.cluster.Nomad && k.from.AllocID != "" {
			mend = "# Nomad's claims may be missing here, so first make sure that no task runs on that node: " + mend
		}
		e.find(StaleHold, subject,
			"it has fallen silent while holding "+some(volumes)+", which blocks deleting. Run the mend if the node is gone for good", mend)
	}
}

// backsATask reports whether an allocation that may be running could be the one behind a silent hold.
func backsATask(v *status.Volume, silent volume.Hold) bool {
	unexplained := 0 // each allocation has a hold of its own
	for _, claim := range v.Claims {
		if claim.Status == api.AllocClientStatusRunning || claim.Status == api.AllocClientStatusUnknown {
			if claim.NodeID == silent.Node || claim.Node == silent.Node {
				return true
			}
			unexplained++
		}
	}
	return unexplained > len(slices.DeleteFunc(slices.Clone(v.Holds), func(h volume.Hold) bool { return h.Silent }))
}

// some names the first few volumes.
func some(volumes []*status.Volume) string {
	var names []string
	for _, v := range volumes[:min(len(volumes), 3)] {
		names = append(names, fmt.Sprintf("%q", v.Label()))
	}
	if len(volumes) > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(volumes)-len(names))
	}
	return strings.Join(names, ", ")
}
