// Package consul registers a plugin and its checks with the local Consul agent, and finds the plugins of a cluster.
package consul

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Service is the name that every plugin has in Consul, and in Nomad's service discovery.
const Service = "pannier"

const (
	pollEvery    = time.Second     // how often health is read from memory
	refreshEvery = 5 * time.Second // how often an unchanged result is sent, which is also how a new agent is noticed
	checkTTL     = "30s"
	reapAfter    = "1m" // the least that Consul allows
	callTimeout  = 5 * time.Second
	leaveTimeout = 2 * time.Second
)

// Plugin describes a running plugin.
type Plugin struct {
	ID                                     string // unique on its agent
	PluginID, Backend, Mode, Node, Version string
	Addr                                   netip.AddrPort // of its HTTP port
	AlivePath                              string         // answers 200 for as long as this process lives
	Stores                                 func() []volume.Health
	Rejected                               func() error
}

type check struct {
	state  volume.State
	output string
}

// Registration keeps a plugin registered, whatever happens to the agent.
type Registration struct {
	plugin  Plugin
	log     hclog.Logger
	client  *api.Client
	hangUp  func()
	known   map[string]check // what the agent has, by the checks' names; nil if that is in doubt
	sent    time.Time
	problem atomic.Pointer[string]
}

// NewRegistration prepares a registration. Nothing reaches Consul before Run.
func NewRegistration(plugin Plugin, log hclog.Logger) *Registration {
	return &Registration{plugin: plugin, log: log, hangUp: func() {}}
}

// Problem says why the plugin is not registered, or nothing.
func (r *Registration) Problem() string {
	if problem := r.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// Run keeps the service and its checks up to date until ctx ends, and then removes them.
func (r *Registration) Run(ctx context.Context) {
	defer r.leave()
	for {
		wait := pollEvery
		err := r.sync(ctx)
		if ctx.Err() != nil {
			return
		}
		r.note(err)
		if err != nil {
			wait = 2 * pollEvery
		}
		if !pace.Sleep(ctx, wait) {
			return
		}
	}
}

// note logs only changes, so that an absent Consul costs one line.
func (r *Registration) note(err error) {
	problem := ""
	if err != nil {
		problem = explain(err, "consul-plugin.hcl").Error()
	}
	switch old := r.problem.Swap(&problem); {
	case old != nil && (*old == "") == (problem == ""):
	case err != nil:
		r.log.Warn("not registered in Consul; volumes work without it, and the plugin keeps trying", "error", problem)
	default:
		r.log.Info("registered in Consul", "service", r.plugin.ID)
	}
}

func (r *Registration) checks() map[string]check {
	checks := map[string]check{"config": {volume.Passing, "the config and secrets in force are the latest"}}
	if err := r.plugin.Rejected(); err != nil {
		checks["config"] = check{volume.Warning, "the last reload was rejected, so the config before it is still in force: " + err.Error()}
	}
	for _, store := range r.plugin.Stores() {
		checks["store "+store.Store] = check{store.State, store.Reason}
	}
	return checks
}

func (r *Registration) sync(ctx context.Context) error {
	want := r.checks()
	if maps.Equal(want, r.known) && time.Since(r.sent) < refreshEvery {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sameNames := maps.EqualFunc(want, r.known, func(check, check) bool { return true })
	r.known = nil
	// An agent that has lost the checks refuses the update.
	if !sameNames || r.update(ctx, want) != nil {
		if err := r.register(ctx, want); err != nil {
			return err
		}
		if err := r.update(ctx, want); err != nil {
			return err
		}
	}
	r.known, r.sent = want, time.Now()
	return nil
}

func (r *Registration) checkID(name string) string {
	// A store's name may be an address, which cannot stand in a URL's path.
	return r.plugin.ID + ":" + volume.Key(name)
}

func (r *Registration) update(ctx context.Context, checks map[string]check) error {
	for name, c := range checks {
		err := r.client.Agent().UpdateTTLOpts(r.checkID(name), c.output, string(c.state), new(api.QueryOptions).WithContext(ctx))
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Registration) register(ctx context.Context, checks map[string]check) error {
	// A new client picks up a new token.
	client, hangUp, err := newClient(r.log)
	if err != nil {
		return err
	}
	r.hangUp()
	r.client, r.hangUp = client, hangUp
	p := r.plugin
	service := &api.AgentServiceRegistration{
		ID: p.ID, Name: Service, Address: p.Addr.Addr().String(), Port: int(p.Addr.Port()),
		Tags: slices.Compact([]string{p.PluginID, p.Backend, p.Mode}),
		Meta: map[string]string{"plugin_id": p.PluginID, "backend": p.Backend, "mode": p.Mode, "node": p.Node, "version": p.Version},
	}
	local := p.Addr
	if p.Addr.Addr().IsUnspecified() {
		service.Address = "" // the agent's own
		local = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), p.Addr.Port())
	}
	service.Checks = api.AgentServiceChecks{{
		CheckID: r.checkID("alive"), Name: "alive", Status: api.HealthPassing,
		HTTP: fmt.Sprintf("http://%s%s", local, p.AlivePath), Interval: "5s", Timeout: "3s",
		// On this check alone: a sick store must not take the service away.
		DeregisterCriticalServiceAfter: reapAfter,
	}}
	for name, c := range checks {
		service.Checks = append(service.Checks, &api.AgentServiceCheck{
			CheckID: r.checkID(name), Name: name, Status: string(c.state), TTL: checkTTL,
		})
	}
	return client.Agent().ServiceRegisterOpts(service, api.ServiceRegisterOpts{ReplaceExistingChecks: true}.WithContext(ctx))
}

func (r *Registration) leave() {
	if r.client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	if err := r.client.Agent().ServiceDeregisterOpts(r.plugin.ID, new(api.QueryOptions).WithContext(ctx)); err != nil && r.Problem() == "" {
		r.log.Warn("could not leave Consul, which will drop the service by itself", "error", err)
	}
}
