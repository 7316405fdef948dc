package nomad

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	apiPatience = 10 * time.Second
	// commitTime is how long Nomad gets to record a volume after the plugin has made it.
	commitTime = 2 * time.Second
)

// CheckRepeat guards a create that found its name taken. Nomad sends no create for a volume that it knows, so if it
// has this one, the call is for another of the same name, most likely in another namespace.
func (t *Task) CheckRepeat(ctx context.Context, name, id string) error {
	if t.AllocID == "" {
		return nil
	}
	if err := t.checkUnknown(ctx, name, id); err != nil {
		return err
	}
	// Of two creates that come together, the second is here before Nomad has recorded the first.
	pace.Sleep(ctx, commitTime)
	return t.checkUnknown(ctx, name, id)
}

func (t *Task) checkUnknown(ctx context.Context, name, id string) error {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	client, err := t.Client()
	var known []*api.CSIVolumeListStub
	if err == nil {
		query := &api.QueryOptions{Namespace: api.AllNamespacesNamespace, Filter: "ExternalID == " + strconv.Quote(id)}
		known, _, err = client.CSIVolumes().List(query.WithContext(ctx))
	}
	if err != nil {
		return volume.Exists.Errorf("a volume named %q exists, and Nomad's API would not say whether another namespace has it (%v); choose another name, "+
			"or if it is yours, register it with external_id = %q or give the plugin's job its ACL policy", name, err, id)
	}
	for _, other := range known {
		if other.ExternalID == id {
			return volume.Exists.Errorf("the name %q is taken by volume %q in the namespace %q, and the two would share their data; choose another name, such as one that starts with your namespace",
				name, other.ID, other.Namespace)
		}
	}
	return nil
}

// CheckAlone fails if this plugin ID runs on several nodes, between which Nomad routes calls without regard to where
// a volume is. If Nomad will not say, the volume is made: a call that goes astray is refused, and loses nothing.
func (t *Task) CheckAlone(ctx context.Context) error {
	t.mu.Lock()
	known := time.Now().Before(t.aloneUntil)
	t.mu.Unlock()
	client, err := t.Client()
	if known || t.AllocID == "" || t.PluginID == "" || err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiPatience/5)
	defer cancel()
	plugin, _, err := client.CSIPlugins().Info(url.PathEscape(t.PluginID), new(api.QueryOptions).WithContext(ctx))
	if err == nil && len(plugin.Controllers) > 1 {
		return volume.Refused.Errorf("it is on one node alone, but plugin %q has controllers on %d nodes; name the nodes in the job's `nodes` variable "+
			"(for iscsi, the one in `storage_host`), or for local set `shared: true` if all of them mount the store's file system", t.PluginID, len(plugin.Controllers))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.aloneUntil = time.Now().Add(5 * time.Second)
	return nil
}
