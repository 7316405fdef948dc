// Package status finds a cluster's plugins, and joins what they report with Nomad's volumes and claims.
package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

const (
	askTimeout  = 5 * time.Second              // for an answer that comes from memory
	listTimeout = web.ListTimeout + askTimeout // for a listing; a plugin gives up sooner, and says why
	atOnce      = 16
)

// Options says where to look.
type Options struct {
	Client   *api.Client // Nomad's
	Addrs    []string    // if any, these plugins alone
	PluginID string      // if given, this plugin ID alone
	Token    string      // for plugins that were given --http-token-path
	Progress *Progress   // may be nil
}

// Instance is one running plugin, or one that should be.
type Instance struct {
	web.Report
	Address string `json:"address"`
	Error   string `json:"error,omitempty"` // why it gave no report, or no details

	token string
	// registrant is the allocation that put it among Nomad's services, which any job can do.
	registrant string
}

// Answered reports whether the plugin gave a report, with details or not.
func (i *Instance) Answered() bool { return i.State != "" }

// Host names the plugin's machine for people.
func (i *Instance) Host() string { return cmp.Or(i.Process.Host, i.Node, i.Address) }

func (i *Instance) String() string {
	if i.Mode == "" {
		return "the plugin at " + i.Address
	}
	return fmt.Sprintf("%s (%s on %s)", cmp.Or(i.PluginID, i.Backend), i.Mode, i.Host())
}

// Claim is Nomad's record that an allocation uses a volume.
type Claim struct {
	AllocID string    `json:"allocId"`
	Job     string    `json:"job,omitempty"`
	Node    string    `json:"node,omitempty"`
	NodeID  string    `json:"nodeId,omitempty"`
	Status  string    `json:"status"` // the allocation's client status, or Gone
	Changed time.Time `json:"changed,omitzero"`
	Write   bool      `json:"write"`
}

// Gone is the status of a claim whose allocation Nomad has forgotten.
const Gone = "gone"

// Volume is a volume that a store holds, that Nomad knows, or both.
type Volume struct {
	web.Volume
	PluginID string  `json:"pluginId"`
	NomadID  string  `json:"nomadId,omitempty"` // empty if Nomad does not know it, or could not be asked
	InStore  bool    `json:"inStore"`           // false for a registered folder, and when the store could not be listed
	Claims   []Claim `json:"claims,omitempty"`

	// From is the plugin that listed it.
	From *Instance `json:"-"`
}

// Label is the name that an operator knows the volume by.
func (v *Volume) Label() string { return cmp.Or(v.NomadID, v.Name) }

// Cluster is all that was found.
type Cluster struct {
	Time      time.Time   `json:"time"`
	Nomad     bool        `json:"nomad"` // whether Nomad's volumes are in it
	Instances []*Instance `json:"instances"`
	Volumes   []*Volume   `json:"volumes"`
	Failures  []string    `json:"failures,omitempty"` // what should have answered and did not
	Notes     []string    `json:"notes,omitempty"`    // what else is missing, and why

	// Plugins holds Nomad's view of each of Pannier's plugin IDs.
	Plugins map[string]*api.CSIPlugin `json:"-"`
	// Registered holds all of Nomad's CSI volumes, of any plugin.
	Registered []*api.CSIVolumeListStub `json:"-"`
}

type collector struct {
	Options
	readers chan struct{} // Nomad refuses a caller's connections beyond the hundredth
	listed  []*api.CSIPluginListStub
	mu      sync.Mutex
	Cluster
}

// Collect asks Consul, Nomad and each plugin. Whatever does not answer is named in the result.
func Collect(ctx context.Context, options Options) *Cluster {
	options.Progress = cmp.Or(options.Progress, new(Progress))
	c := &collector{Options: options, readers: make(chan struct{}, atOnce), Cluster: Cluster{
		Time: time.Now(), Instances: []*Instance{}, Volumes: []*Volume{}, Plugins: map[string]*api.CSIPlugin{},
	}}
	c.discover(ctx)
	var stored, registered []*Volume
	var wg sync.WaitGroup
	wg.Go(func() { stored = c.listStores(ctx) })
	wg.Go(func() { registered = c.listNomad(ctx) })
	wg.Wait()
	c.join(stored, registered)
	if c.PluginID != "" && len(c.Instances)+len(c.Volumes)+len(c.Plugins) == 0 {
		c.fail("no plugin of Pannier's has the ID %q; give one that `pannier status` lists", c.PluginID)
	}
	slices.Sort(c.Failures)
	slices.Sort(c.Notes)
	c.Failures, c.Notes = slices.Compact(c.Failures), slices.Compact(c.Notes)
	return &c.Cluster
}

func (c *collector) fail(format string, args ...any) { c.add(&c.Failures, format, args...) }
func (c *collector) note(format string, args ...any) { c.add(&c.Notes, format, args...) }

func (c *collector) add(list *[]string, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*list = append(*list, fmt.Sprintf(format, args...))
}

// Each calls f for all items, a few at a time.
func Each[T any](items []T, f func(T)) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error { f(item); return nil })
	}
	_ = group.Wait()
}

// lister is a plugin that can list a store, under its own name for it.
type lister struct {
	*Instance
	store string
}

func (l lister) rank() int {
	switch {
	case slices.Contains(l.Measures, l.store):
		return 0
	case l.Controls():
		return 1
	default:
		return 2
	}
}

// listStores lists each store once, however many plugins reach it.
func (c *collector) listStores(ctx context.Context) (volumes []*Volume) {
	byIdentity := map[string][]lister{}
	for _, instance := range c.Instances {
		for _, store := range instance.Stores {
			// A store's first volume may be newer than its last check, which then shows no identity.
			identity := cmp.Or(store.StoreID, instance.Address+" "+store.Store)
			if instance.Detailed && store.State != volume.Critical {
				byIdentity[identity] = append(byIdentity[identity], lister{instance, store.Store})
			}
		}
	}
	counted(&c.Progress.stores, slices.Collect(maps.Values(byIdentity)), func(listers []lister) {
		best := slices.MinFunc(listers, func(a, b lister) int { return cmp.Compare(a.rank(), b.rank()) })
		listed, err := best.volumes(ctx, best.store)
		if err != nil {
			c.fail("cannot list store %q of %s: %v", best.store, best.Instance, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		volumes = append(volumes, listed...)
	})
	return volumes
}

func (c *collector) join(stored, registered []*Volume) {
	byID := make(map[string]*Volume, len(stored))
	for _, v := range stored {
		byID[v.ID] = v
	}
	for _, v := range registered {
		if found := byID[v.ID]; found != nil {
			namespace := v.Namespace
			v.Volume, v.InStore, v.From = found.Volume, true, found.From
			v.Namespace = namespace
		}
	}
	// Nomad may know a volume by a plugin ID that was not asked for.
	for _, stub := range c.Registered {
		delete(byID, stub.ExternalID)
	}
	c.Volumes = append(c.Volumes, registered...)
	for _, v := range byID {
		c.Volumes = append(c.Volumes, v)
	}
	slices.SortFunc(c.Volumes, func(a, b *Volume) int {
		return cmp.Or(cmp.Compare(a.PluginID, b.PluginID), cmp.Compare(a.Label(), b.Label()),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.ID, b.ID))
	})
}
