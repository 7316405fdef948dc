package status

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/pannier-csi/pannier/consul"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

// Explain adds the mend to an error of Nomad's API.
func Explain(err error) error {
	switch nomad.StatusCode(err) {
	case http.StatusForbidden:
		return fmt.Errorf("%w; set NOMAD_TOKEN to a token with the policy consul/acl/nomad-operator.hcl", err)
	case 0:
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err // without the request's path
		}
		return fmt.Errorf("%w; check NOMAD_ADDR and the other NOMAD_* settings", err)
	default:
		return err
	}
}

// Query returns the options of one request to a namespace, and what ends its time.
func Query(ctx context.Context, namespace string) (*api.QueryOptions, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	return (&api.QueryOptions{Namespace: namespace}).WithContext(ctx), cancel
}

// askNomad gets the plugins and volumes, and reports whether that worked.
func (c *collector) askNomad(ctx context.Context) bool {
	query, cancel := Query(ctx, api.AllNamespacesNamespace)
	defer cancel()
	var err error
	if c.listed, _, err = c.Client.CSIPlugins().List(query); err == nil {
		c.Registered, _, err = c.Client.CSIVolumes().List(query)
	}
	if err != nil {
		say := c.fail
		if nomad.StatusCode(err) == 0 && os.Getenv("NOMAD_ADDR") == "" {
			say = c.note
		}
		say("cannot ask Nomad, so its volumes and claims are left out: %v", Explain(err))
		return false
	}
	return true
}

// readPlugins gets Nomad's view of Pannier's plugins. One that stands in for another driver goes by that one's name.
func (c *collector) readPlugins(ctx context.Context) {
	ours := map[string]bool{}
	for _, i := range c.Instances {
		ours[i.PluginID] = true
	}
	for _, stub := range c.Registered {
		ours[stub.PluginID] = ours[stub.PluginID] || volume.Ours(stub.ExternalID)
	}
	Each(c.listed, func(stub *api.CSIPluginListStub) {
		if !ours[stub.ID] && !strings.HasSuffix(stub.Provider, volume.DriverSuffix) || c.PluginID != "" && stub.ID != c.PluginID {
			return
		}
		query, cancel := Query(ctx, "")
		defer cancel()
		plugin, _, err := c.Client.CSIPlugins().Info(url.PathEscape(stub.ID), query)
		if err != nil {
			c.failUnlessGone(err, "plugin "+stub.ID)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.Plugins[stub.ID] = plugin
	})
}

// failUnlessGone passes over a thing that went between its listing and its reading.
func (c *collector) failUnlessGone(err error, what string) {
	if nomad.StatusCode(err) != http.StatusNotFound {
		c.fail("cannot read %s in Nomad: %v", what, Explain(err))
	}
}

func (c *collector) nomadServices(ctx context.Context) (instances []*Instance) {
	query, cancel := Query(ctx, api.AllNamespacesNamespace)
	defer cancel()
	namespaces, _, err := c.Client.Services().List(query)
	if err != nil {
		c.failUnlessGone(err, "the services")
	}
	for _, listed := range namespaces {
		if !slices.ContainsFunc(listed.Services, func(s *api.ServiceRegistrationStub) bool { return s.ServiceName == consul.Service }) {
			continue
		}
		query.Namespace = listed.Namespace
		services, _, err := c.Client.Services().Get(consul.Service, query)
		if err != nil {
			c.failUnlessGone(err, "the services")
		}
		for _, s := range services {
			// The shipped jobs tag a service with its plugin ID, which one that does not answer cannot tell.
			if c.PluginID != "" && len(s.Tags) > 0 && !slices.Contains(s.Tags, c.PluginID) {
				continue
			}
			instances = append(instances, &Instance{Address: net.JoinHostPort(s.Address, strconv.Itoa(s.Port)), registrant: s.AllocID})
		}
	}
	return instances
}

// unlisted finds the plugins that Nomad runs and no catalog lists, as when Consul is down or refuses their token.
func (c *collector) unlisted(ctx context.Context) (instances []*Instance) {
	missing := map[[2]string]web.Identity{}
	for id, plugin := range c.Plugins {
		for mode, infos := range map[string]map[string]*api.CSIInfo{volume.ModeController: plugin.Controllers, volume.ModeNode: plugin.Nodes} {
			for _, info := range infos {
				key := [2]string{id, info.AllocID}
				identity := web.Identity{PluginID: id, AllocID: info.AllocID, Mode: mode}
				if _, both := missing[key]; both {
					identity.Mode = volume.ModeMonolith
				}
				if info.Healthy {
					missing[key] = identity
				}
			}
		}
	}
	for _, i := range c.Instances {
		delete(missing, [2]string{i.PluginID, i.AllocID})
	}
	Each(slices.Collect(maps.Values(missing)), func(identity web.Identity) {
		access, err := c.access(ctx, identity)
		if err != nil {
			c.note("plugin %s has instances that no catalog lists and Nomad gives no address for; "+
				"run them with --http-addr, and this command with the policies in consul/acl", identity.PluginID)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		instances = append(instances, &Instance{Address: access.Address, Report: web.Report{Identity: identity}, token: access.Token})
	})
	return instances
}

// access reads a plugin's token through Nomad, so Nomad's own token never leaves for anywhere else.
func (c *collector) access(ctx context.Context, i web.Identity) (access web.Access, err error) {
	c.readers <- struct{}{}
	defer func() { <-c.readers }()
	query, cancel := Query(ctx, "")
	defer cancel()
	query.Params = map[string]string{"path": "alloc/" + i.AccessFile()}
	body, err := c.Client.Raw().Response("/v1/client/fs/cat/"+url.PathEscape(i.AllocID), query)
	if err != nil {
		return access, err
	}
	defer body.Close()
	err = json.NewDecoder(io.LimitReader(body, 4096)).Decode(&access)
	return access, err
}

// listNomad returns Nomad's volumes that are Pannier's, with their claims.
func (c *collector) listNomad(ctx context.Context) (volumes []*Volume) {
	found := map[string]bool{}
	for _, i := range c.Instances {
		found[i.PluginID] = true
	}
	var claimed []*Volume
	for _, stub := range c.Registered {
		// Nomad forgets a plugin whose job is stopped, which is just when its volumes get stuck.
		ours := strings.HasSuffix(stub.Provider, volume.DriverSuffix) || volume.Ours(stub.ExternalID)
		if !found[stub.PluginID] && (!ours || len(c.Addrs) > 0) || c.PluginID != "" && stub.PluginID != c.PluginID {
			continue
		}
		v := &Volume{PluginID: stub.PluginID, NomadID: stub.ID}
		v.ID, v.Name, v.Namespace = stub.ExternalID, stub.Name, stub.Namespace
		volumes = append(volumes, v)
		if stub.CurrentReaders+stub.CurrentWriters > 0 {
			claimed = append(claimed, v)
		}
	}
	counted(&c.Progress.claims, claimed, func(v *Volume) {
		query, cancel := Query(ctx, v.Namespace)
		defer cancel()
		info, _, err := c.Client.CSIVolumes().Info(url.PathEscape(v.NomadID), query)
		if err != nil {
			c.failUnlessGone(err, "the claims of namespace "+v.Namespace)
			return
		}
		v.Claims = claims(info)
	})
	return volumes
}

func claims(info *api.CSIVolume) (claims []Claim) {
	stubs := map[string]*api.AllocationListStub{}
	for _, a := range info.Allocations {
		stubs[a.ID] = a
	}
	for write, allocs := range map[bool]map[string]*api.Allocation{false: info.ReadAllocs, true: info.WriteAllocs} {
		for id := range allocs {
			claim := Claim{AllocID: id, Status: Gone, Write: write}
			if a := stubs[id]; a != nil {
				claim.Job, claim.Node, claim.NodeID, claim.Status = a.JobID, a.NodeName, a.NodeID, a.ClientStatus
				claim.Changed = time.Unix(0, a.ModifyTime)
			}
			claims = append(claims, claim)
		}
	}
	slices.SortFunc(claims, func(a, b Claim) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.AllocID, b.AllocID)) })
	return claims
}
