package status

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/pannier-csi/pannier/consul"
	"github.com/pannier-csi/pannier/plugin/web"
)

// discover fills in the instances and their reports.
func (c *collector) discover(ctx context.Context) {
	var inConsul, inNomad []*Instance
	var consulErr error
	var wg sync.WaitGroup
	if len(c.Addrs) == 0 {
		wg.Go(func() { inConsul, consulErr = askConsul(ctx) })
	}
	if c.Nomad = c.askNomad(ctx); c.Nomad && len(c.Addrs) == 0 {
		inNomad = c.nomadServices(ctx)
	}
	wg.Wait()
	for _, addr := range c.Addrs {
		inNomad = append(inNomad, &Instance{Address: addr})
	}
	c.visit(ctx, append(inConsul, inNomad...))
	c.readPlugins(ctx)
	if len(c.Addrs) == 0 {
		c.visit(ctx, c.unlisted(ctx))
	}
	slices.SortFunc(c.Instances, func(a, b *Instance) int {
		return cmp.Or(cmp.Compare(a.PluginID, b.PluginID), cmp.Compare(a.Mode, b.Mode),
			cmp.Compare(a.Host(), b.Host()), cmp.Compare(a.Address, b.Address))
	})
	switch {
	case consulErr != nil && consul.Configured():
		c.fail("%v", consulErr)
	case consulErr != nil && len(c.Instances) == 0:
		c.note("%v", consulErr)
	}
}

func askConsul(ctx context.Context) (instances []*Instance, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	found, err := consul.Discover(ctx)
	for _, f := range found {
		identity := web.Identity{PluginID: f.PluginID, Backend: f.Backend, Mode: f.Mode, Node: f.Node}
		instances = append(instances, &Instance{Address: f.Address, Report: web.Report{Identity: identity}})
	}
	return instances, err
}

// visit gets the reports of the instances whose addresses are new.
func (c *collector) visit(ctx context.Context, instances []*Instance) {
	unwanted := func(i *Instance) bool { return c.PluginID != "" && i.Mode != "" && i.PluginID != c.PluginID }
	byAddress := map[string]*Instance{}
	for _, i := range c.Instances {
		byAddress[i.Address] = i
	}
	behind := map[*Instance]*Instance{}
	instances = slices.DeleteFunc(instances, func(i *Instance) bool {
		if unwanted(i) {
			return true
		}
		if first := byAddress[i.Address]; first != nil {
			behind[i] = first
			return true
		}
		byAddress[i.Address] = i
		return false
	})
	// All at once: each is another host, and a dead one takes the whole timeout.
	var wg sync.WaitGroup
	c.Progress.plugins.all.Add(int64(len(instances)))
	for _, instance := range instances {
		wg.Go(func() {
			defer c.Progress.plugins.done.Add(1)
			if err := c.report(ctx, instance); err != nil {
				instance.Error = err.Error()
			}
		})
	}
	wg.Wait()
	for _, i := range instances {
		// One plugin may be listed under two addresses.
		same := func(other *Instance) bool {
			return i.AllocID != "" && i.Answered() && other.Answered() && other.Identity == i.Identity
		}
		if !unwanted(i) && !i.impostor() && !slices.ContainsFunc(c.Instances, same) {
			c.Instances = append(c.Instances, i)
		}
	}
	for i, first := range behind {
		if first.Answered() && (i.Node != "" && i.Node != first.Node || i.AllocID != "" && i.AllocID != first.AllocID) {
			c.note("several plugins are listed at %s, and only the one on %s was asked; give each an --http-addr that other hosts reach", i.Address, first.Host())
		}
	}
}
