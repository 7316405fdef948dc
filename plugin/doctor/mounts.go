package doctor

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// The plugin ID in a target path, as the host names it.
var hostTarget = regexp.MustCompile(`/csi/(?:node|monolith)/([^/]+)/per-alloc/`)

// suspect is an allocation that has mounts and no running claim.
type suspect struct {
	plugin *status.Instance // which reports the mounts, if any does
	points []string         // the mounts on this host
}

func (e *examination) suspects() map[string]*suspect {
	suspects := map[string]*suspect{}
	at := func(target string) *suspect {
		id := nomad.AllocOf(target)
		if suspects[id] == nil {
			suspects[id] = &suspect{}
		}
		return suspects[id]
	}
	ours := map[string]bool{}
	for _, i := range e.cluster.Instances {
		ours[i.PluginID] = true
		for _, m := range i.Mounts {
			at(m.Target).plugin = i
		}
	}
	for _, v := range e.cluster.Volumes {
		ours[v.PluginID] = true
	}
	for _, m := range e.mounts {
		if match := hostTarget.FindStringSubmatch(m.Mountpoint); match != nil && ours[match[1]] {
			s := at(m.Mountpoint)
			s.points = append(s.points, m.Mountpoint)
		}
	}
	delete(suspects, "")
	for _, v := range e.cluster.Volumes {
		for _, claim := range v.Claims {
			if claim.Status == api.AllocClientStatusRunning {
				delete(suspects, claim.AllocID)
			}
		}
	}
	return suspects
}

func (e *examination) checkMounts(ctx context.Context) {
	suspects := e.suspects()
	if len(suspects) == 0 {
		return
	}
	inhabited, err := nomad.Inhabited()
	if err != nil {
		e.note("cannot look for leaked mounts, because this host's processes cannot be read: %v", err)
		return
	}
	status.Each(slices.Collect(maps.Keys(suspects)), func(id string) {
		fate, changed, err := nomad.FateOf(ctx, e.client, id)
		if err != nil {
			e.note("cannot tell whether a mount has leaked: %v", status.Explain(err))
		}
		if !fate.Over() || e.cluster.Time.Sub(changed) < settle {
			return
		}
		s, problem := suspects[id], "the allocation has finished, but its volumes are still mounted"
		if fate == nomad.Forgotten {
			problem = "Nomad has forgotten the allocation, but its volumes are still mounted"
		}
		var mend string
		host := e.host.Name
		switch {
		case inhabited[id]:
			problem += ", and a task of it still runs"
			mend = "# start this host's Nomad client, which ends the task; until then the mount keeps other writers out"
		case s.plugin != nil:
			host, mend = s.plugin.Host(), sweep(s.plugin)
		default:
			mend = command(append([]string{"umount"}, s.points...)...)
		}
		e.find(LeakedMount, fmt.Sprintf("allocation %s on %s", status.Short(id), host), problem, mend)
	})
}

// sweep has the plugin unmount, since it also drops the holds and makes sure first that no task is left.
func sweep(i *status.Instance) string {
	switch p := i.Process; {
	case i.AllocID == "":
		return "# run `pannier doctor` on " + i.Host() + " after stopping this plugin, which Nomad does not run"
	case strings.Contains(i.Cleanup, "Permission denied"):
		return command("nomad", "acl", "policy", "apply", "-namespace", p.Namespace, "-job", p.Job, "pannier-plugin-"+volume.Digest(p.Namespace, p.Job)[:6],
			"consul/acl/nomad-plugin.hcl") + " && " + reload(i)
	case i.Cleanup != "":
		return "# the plugin unmounts them once it can ask Nomad: " + i.Cleanup
	default:
		return reload(i)
	}
}
