package kubevirt

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func (in infra) right(verb string, r resource) kubeapi.Right {
	return kubeapi.Right{Namespace: in.namespace, Verb: verb, Group: r.group, Resource: r.plural}
}

// rights lists what a controller cannot work without, and what only some calls need.
func (in infra) rights() (needed, useful []kubeapi.Right) {
	verbs := func(r resource, verbs ...string) (all []kubeapi.Right) {
		for _, verb := range verbs {
			all = append(all, in.right(verb, r))
		}
		return all
	}
	orders := func(r resource) []kubeapi.Right {
		all := verbs(r.actions(), "update", "update")
		all[0].Subresource, all[1].Subresource = "addvolume", "removevolume"
		return all
	}
	needed = slices.Concat(verbs(dataVolumes, "get", "create", "delete"), verbs(claims, "get", "patch"), verbs(vms, "get", "list"), verbs(instances, "get", "list"), orders(vms))
	useful = slices.Concat(verbs(dataVolumes, "list"), verbs(claims, "list"), verbs(volumeSnapshots, "get", "list", "create", "patch", "delete"), orders(instances))
	return needed, useful
}

func (in infra) lacking(ctx context.Context, rights []kubeapi.Right) (lacking []string, err error) {
	for _, right := range rights {
		may, err := in.api.May(ctx, right)
		if err != nil {
			return nil, err
		}
		if !may {
			lacking = append(lacking, right.String())
		}
	}
	return lacking, nil
}

// examine returns the state of the cluster and the reason for it. An error is critical.
func (in infra) examine(ctx context.Context) (volume.State, string, error) {
	for _, r := range []resource{dataVolumes, vms, vms.actions()} {
		if _, err := kubeapi.Get[struct{}](ctx, in.api, "/apis/"+r.apiVersion()); err != nil {
			return "", "", err
		}
	}
	needed, useful := in.rights()
	const lack = "the account may not %s in the namespace %q%s; add that to its Role"
	lacking, err := in.lacking(ctx, needed)
	if len(lacking) > 0 {
		err = volume.Denied.Errorf(lack, strings.Join(lacking, ", "), in.namespace, "")
	}
	if err != nil {
		return "", "", err
	}
	if lacking, err = in.lacking(ctx, useful); len(lacking) > 0 {
		return volume.Warning, fmt.Sprintf(lack, strings.Join(lacking, ", "), in.namespace, ", so some calls fail or a delete cannot be undone"), nil
	}
	return volume.Passing, fmt.Sprintf("KubeVirt and CDI answer at %s, for the namespace %q", in.server, in.namespace), err
}

// Check asks whether KubeVirt and CDI answer, and whether the account has its rights.
func (c *Controller) Check(ctx context.Context) []volume.Health {
	limited, cancel := context.WithTimeout(ctx, c.opts.Config.Current().Duration(config.CallTimeout)/5)
	defer cancel()
	h := volume.Health{Store: defaultStore, Named: true, Shared: true}
	in, err := c.infra()
	if err == nil {
		h.StoreID = volume.Digest(in.server, in.namespace, in.selector)[:12]
		h.State, h.Reason, err = in.examine(limited)
	}
	if err != nil {
		h.State, h.Cause, h.Reason = volume.Critical, volume.KindOf(err), err.Error()
	} else if h.State == volume.Warning {
		h.Cause = volume.Denied
	}
	if ctx.Err() != nil { // that says nothing of the cluster
		return c.Health()
	}
	if old := c.health.Swap(&h); h.State != volume.Passing && (old == nil || old.State != h.State) {
		c.opts.Log.Warn("the infrastructure cluster needs attention", "reason", h.Reason)
	}
	return []volume.Health{h}
}

// Health returns the result of the last check. All stores lead to one cluster, so it is that of the default one.
func (c *Controller) Health() []volume.Health {
	if h := c.health.Load(); h != nil {
		return []volume.Health{*h}
	}
	return []volume.Health{{Store: defaultStore, Named: true, Shared: true, State: volume.Warning, Reason: "the first check has not ended"}}
}

// Volumes lists the volumes with the VMs that have them.
func (c *Controller) Volumes(ctx context.Context, _ string) (details []volume.Detail, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	in, err := c.infra()
	if err != nil {
		return nil, err
	}
	drives, err := in.listDrives(ctx, "")
	if err != nil {
		return nil, err
	}
	all, err := in.listMachines(ctx)
	having := map[string][]machine{}
	for _, m := range all {
		for _, s := range slices.Concat(m.wanted(), m.running()) {
			having[s.source.disk()] = slices.Compact(append(having[s.source.disk()], m))
		}
	}
	for _, d := range slices.DeleteFunc(drives, func(d *drive) bool { return !d.live() }) {
		detail := volume.Detail{
			ID: d.id(), Name: d.name(), Store: d.origin.Parameters.Text(layout.KeyStore), Created: d.meta.Created, Capacity: in.size(d), SizeEnforced: true,
		}
		for _, m := range having[d.meta.Name] {
			h, use := d.state.Holds[m.name], "write"
			if h.Access == volume.MultiNodeReader {
				use = "read"
			}
			detail.Holds = append(detail.Holds, volume.Hold{Node: m.name, Holder: m.name, Use: use, Silent: h.outlived(m)})
		}
		details = append(details, detail)
	}
	return details, err
}

// patrol repeats a chore at half of takeoverAfter, until ctx ends.
func (c *Controller) patrol(ctx context.Context, chore func()) {
	pace.Every(ctx, func() time.Duration {
		return min(c.opts.Config.Current().Duration(config.TakeoverAfter)/2, 30*time.Second)
	}, chore)
}

// inspector shows a plugin. It has no controller or no node, if the plugin has none.
type inspector struct {
	controller *Controller
	mounts     func() []volume.Mount
}

func (i inspector) Health() []volume.Health {
	if i.controller == nil {
		return nil
	}
	return i.controller.Health()
}

func (i inspector) Check(ctx context.Context) []volume.Health {
	if i.controller == nil {
		return nil
	}
	return i.controller.Check(ctx)
}

func (i inspector) Volumes(ctx context.Context, store string) ([]volume.Detail, error) {
	if i.controller == nil {
		return nil, nil
	}
	return i.controller.Volumes(ctx, store)
}

func (i inspector) Mounts() []volume.Mount {
	if i.mounts == nil {
		return nil
	}
	return i.mounts()
}

// Copies lists none, since the storage makes them.
func (inspector) Copies() []volume.Copy { return nil }

// Elect elects nobody, since no plugin can look into a disk that is another VM's.
func (inspector) Elect(context.Context, string, time.Duration) (bool, error) { return false, nil }

func (inspector) Usage(_ context.Context, id string, _ func(context.Context) error) (volume.Usage, error) {
	return volume.Usage{}, volume.Unsupported.Errorf("only the VM that has volume %q can see its files; run df there", id)
}
