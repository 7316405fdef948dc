package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func volumeSubject(v *status.Volume) string {
	return fmt.Sprintf("volume %q in namespace %s", v.Label(), cmp.Or(v.Namespace, api.DefaultNamespace))
}

func (e *examination) checkClaims(ctx context.Context) {
	for _, v := range e.cluster.Volumes {
		for _, claim := range v.Claims {
			dead := []string{status.Gone, api.AllocClientStatusLost, api.AllocClientStatusComplete, api.AllocClientStatusFailed}
			if !slices.Contains(dead, claim.Status) || e.cluster.Time.Sub(claim.Changed) < settle {
				continue
			}
			problem := fmt.Sprintf("allocation %s of job %s on %s is %s but keeps its claim", status.Short(claim.AllocID), claim.Job, claim.Node, claim.Status)
			if claim.Status == status.Gone {
				problem = fmt.Sprintf("allocation %s is gone but keeps its claim", status.Short(claim.AllocID))
			}
			mend := "nomad system gc"
			switch {
			case !e.canRelease(v.PluginID, claim):
				problem, mend = problem+", because plugin "+v.PluginID+" is not running to unmount it", e.startPlugin(ctx, v.PluginID)
			case claim.Status == api.AllocClientStatusLost:
				problem += ", so its replacement waits. Its task may still be running; while that node's plugin lives, Pannier refuses a second writer"
			default:
				problem += ", so the next job to want the volume may wait"
			}
			e.find(StuckClaim, volumeSubject(v), problem, mend)
		}
	}
}

// canRelease reports whether the plugins that Nomad calls to release the claim are there. It skips a lost node's.
func (e *examination) canRelease(pluginID string, claim status.Claim) bool {
	plugin := e.cluster.Plugins[pluginID]
	switch {
	case plugin == nil:
		return false
	case claim.Status == api.AllocClientStatusLost:
		return true
	case claim.NodeID == "":
		return plugin.NodesHealthy > 0
	default:
		return plugin.Nodes[claim.NodeID] != nil && plugin.Nodes[claim.NodeID].Healthy
	}
}

// checkStranded finds volumes whose plugin runs nowhere, unless another finding already says to start it.
func (e *examination) checkStranded(ctx context.Context) {
	stranded := map[string][]*status.Volume{}
	for _, v := range e.cluster.Volumes {
		if plugin := e.cluster.Plugins[v.PluginID]; v.NomadID != "" && (plugin == nil || plugin.NodesHealthy == 0) {
			stranded[v.PluginID] = append(stranded[v.PluginID], v)
		}
	}
	// Nomad takes some seconds to notice a plugin that has started.
	for _, i := range e.cluster.Instances {
		if i.Answered() && i.Publishes() {
			delete(stranded, i.PluginID)
		}
	}
	for id, volumes := range stranded {
		if e.starts[id] == "" {
			e.find(Plugin, id, "it runs on no node, so no job can mount "+some(volumes), e.startPlugin(ctx, id))
		}
	}
}

// startPlugin returns the command that runs a plugin's stopped job again, if Nomad still has that job.
func (e *examination) startPlugin(ctx context.Context, pluginID string) string {
	if e.starts[pluginID] == "" {
		e.starts[pluginID] = e.findStopped(ctx, pluginID)
	}
	return e.starts[pluginID]
}

func (e *examination) findStopped(ctx context.Context, pluginID string) string {
	query, cancel := status.Query(ctx, api.AllNamespacesNamespace)
	defer cancel()
	stubs, _, _ := e.client.Jobs().List(query) // without the right to list, the mend is only less exact
	stubs = slices.DeleteFunc(stubs, func(job *api.JobListStub) bool {
		return !job.Stop || job.Type != api.JobTypeSystem && job.Type != api.JobTypeService
	})
	// The job of a driver that Pannier replaced may be there too, under the same plugin ID.
	slices.SortFunc(stubs, func(a, b *api.JobListStub) int { return cmp.Compare(b.JobModifyIndex, a.JobModifyIndex) })
	for _, stub := range stubs {
		query.Namespace = stub.Namespace
		versions, _, _, _ := e.client.Jobs().Versions(stub.ID, false, query)
		if at := slices.IndexFunc(versions, func(job *api.Job) bool { return !*job.Stop }); at >= 0 && mounts(versions[at], pluginID) {
			return command("nomad", "job", "revert", "-namespace", stub.Namespace, "-detach", stub.ID, strconv.FormatUint(*versions[at].Version, 10))
		}
	}
	return "# run the job of plugin " + pluginID + " again with `nomad job run`; if it is running, see why it is not placed or not healthy with `nomad job status`"
}

func mounts(job *api.Job, pluginID string) bool {
	return slices.ContainsFunc(job.TaskGroups, func(group *api.TaskGroup) bool {
		return slices.ContainsFunc(group.Tasks, func(task *api.Task) bool {
			plugin := task.CSIPluginConfig
			return plugin != nil && plugin.ID == pluginID && plugin.Type != api.CSIPluginTypeController
		})
	})
}

func (e *examination) checkOrphans() {
	taken := map[[2]string]bool{}
	for _, stub := range e.cluster.Registered {
		taken[[2]string{stub.Namespace, stub.ID}] = true
	}
	for _, v := range e.cluster.Volumes {
		// A plugin that this Nomad does not run has other masters.
		if v.NomadID != "" || e.cluster.Plugins[v.PluginID] == nil || e.cluster.Time.Sub(v.Created) < settle {
			continue
		}
		namespace := cmp.Or(v.Namespace, api.DefaultNamespace)
		id := cmp.Or(strings.TrimPrefix(v.Name, namespace+"."), v.Name) // the shipped examples start a name with its namespace
		// Registering over another volume would point its jobs at this data.
		if taken[[2]string{namespace, id}] {
			id += "-" + volume.Digest(v.ID)[:6]
		}
		e.find(OrphanVolume, fmt.Sprintf("volume %q in store %q of %s", v.Name, v.Store, v.PluginID),
			"Nomad does not know it, so no job can use it and nothing will delete it. The mend registers it for one writer and with no secrets, "+
				"so change that if its jobs need more, or `nomad volume delete` it afterwards if it is not wanted",
			command("printf", "%s", registration(v, namespace, id))+" | nomad volume register -")
	}
}

func registration(v *status.Volume, namespace, id string) string {
	type capability struct {
		Access     volume.Access `json:"access_mode"`
		Attachment string        `json:"attachment_mode"`
	}
	spec, _ := json.Marshal(struct { // text always encodes
		Type       string       `json:"type"`
		ID         string       `json:"id"`
		Name       string       `json:"name"`
		Namespace  string       `json:"namespace"`
		PluginID   string       `json:"plugin_id"`
		ExternalID string       `json:"external_id"`
		Capability []capability `json:"capability"`
	}{"csi", id, v.Name, namespace, v.PluginID, v.ID, []capability{{volume.SingleNodeWriter, "file-system"}}})
	return string(spec)
}
