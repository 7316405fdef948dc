package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// inPlugin runs a command of Pannier's where the plugin runs, with its config and secrets.
func inPlugin(i *status.Instance, subcommand []string, args ...string) string {
	words := []string{"pannier"}
	if p := i.Process; i.AllocID != "" {
		words = []string{"nomad", "alloc", "exec", "-namespace", p.Namespace, "-i=false", "-task", p.Task, status.Short(i.AllocID), p.Program}
	}
	return onHostOf(i, command(slices.Concat(words, subcommand, i.Process.StoreFlags, args)...))
}

func onHostOf(i *status.Instance, line string) string {
	if i.AllocID != "" {
		return line
	}
	return line + " # on " + status.Printable(i.Host())
}

// reload makes the plugin read its files and look at its mounts again.
func reload(i *status.Instance) string {
	if p := i.Process; i.AllocID != "" {
		return command("nomad", "alloc", "signal", "-namespace", p.Namespace, "-s", "SIGHUP", "-task", p.Task, status.Short(i.AllocID))
	}
	if i.Process.PID == 1 { // the number is its container's, and would name the host's init
		return "# send SIGHUP to the plugin's container on " + i.Host()
	}
	return onHostOf(i, "kill -HUP "+strconv.Itoa(i.Process.PID))
}

func (e *examination) checkPlugins() {
	for _, failure := range e.cluster.Failures {
		problem, mend := cutMend(failure)
		e.find(Access, "this command", problem, mend)
	}
	for _, i := range e.cluster.Instances {
		switch {
		case !i.Answered():
			e.find(Plugin, i.String(), i.Error, "# start the plugin, or open its port to this host; a dead plugin leaves the catalog by itself")
		case i.Error != "":
			problem, mend := cutMend(i.Error)
			e.find(Access, i.String(), problem, mend)
		}
		if i.Consul != "" {
			problem, mend := cutMend(i.Consul)
			e.find(Consul, i.String(), problem, mend+" (in the plugin's job); with no Consul, run the job with -var discovery=nomad")
		}
		if i.Rejected != "" {
			e.find(Config, i.String(), "a reload was rejected, so the config before it is in force, and the plugin would not start again: "+
				i.Rejected+". Correct that, then run the mend", reload(i))
		}
		if i.Cleanup != "" {
			e.note("%s cannot clean up leaked mounts: %s", i, i.Cleanup)
		}
	}
}

// cutMend splits one of Pannier's messages, which end with the mend after a semicolon.
func cutMend(message string) (problem, mend string) {
	if at := strings.LastIndex(message, "; "); at >= 0 {
		return message[:at], "# " + message[at+2:]
	}
	return message, "# see that it answers, then run `pannier doctor` again"
}

func (e *examination) checkStores() {
	for _, s := range e.cluster.Sightings() {
		// A plugin that gave no details has a finding already.
		if s.State != volume.Passing && s.Reason != "" {
			e.sickStore(s.Health, s.Hosts(), s.By[0])
		}
	}
}

func (e *examination) sickStore(h volume.Health, hosts string, i *status.Instance) {
	problem, mend := cutMend(h.Reason)
	switch {
	case h.Cause == volume.Unsupported:
		problem, mend = h.Reason, command("pannier", "doctor", "--backend", i.Backend)+" # on "+status.Printable(hosts)
	case h.Cause == volume.Full:
		// Purging cannot be undone, so it is offered and not given to be pasted.
		problem, mend = h.Reason, "# grow the file system, or give up the deleted volumes for good: "+
			inPlugin(i, []string{"trash", "purge"}, "--store="+h.Store, "--all")
	case !strings.Contains(h.Reason, "; "):
		mend = "# bring the store back; the plugin notices by itself"
	}
	e.find(Store, fmt.Sprintf("store %q on %s", h.Store, hosts), string(h.State)+": "+problem, mend)
}

func (e *examination) checkNodeIDs() {
	type key struct{ pluginID, backend, node string }
	sharing := map[key][]*status.Instance{}
	for _, i := range e.cluster.Instances {
		if i.Answered() && i.Publishes() {
			k := key{i.PluginID, i.Backend, i.Node}
			sharing[k] = append(sharing[k], i)
		}
	}
	for k, instances := range sharing {
		if len(instances) < 2 {
			continue
		}
		var where []string
		for _, i := range instances {
			where = append(where, fmt.Sprintf("%s (%s)", cmp.Or(i.Process.Host, "a host"), i.Address))
		}
		mend := "# start each with a --node-id of its own"
		switch p := instances[0].Process; {
		case slices.ContainsFunc(instances[0].Stores, func(h volume.Health) bool { return !h.Shared }):
			mend += "; a local volume stays tied to the ID that it was made under, so keep this one on the host that has them"
		case p.Job != "":
			mend = command("nomad", "job", "inspect", "-namespace", p.Namespace, p.Job) + " | " +
				command("sed", "-E", `s/"--node-id=[^"]*"/"--node-id=${node.unique.id}"/`) + " | nomad job run -json -detach -"
			if !p.NodeIDFlag {
				mend = "# in job " + p.Job + ", give the plugin the node ID ${node.unique.id}, by --node-id or by the flag that gives it one now"
			}
		}
		e.find(DuplicateNodeID, fmt.Sprintf("node ID %q of %s", k.node, cmp.Or(k.pluginID, k.backend)),
			"it is used on "+strings.Join(where, " and ")+", so neither Nomad nor `pannier release` can tell them apart", mend)
	}
}
