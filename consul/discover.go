package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
)

// Found is a plugin as Consul lists it, healthy or not.
type Found struct {
	Address                       string // host and port
	PluginID, Backend, Mode, Node string
}

// Configured reports whether the environment names a Consul agent. If not, its absence is no fault.
func Configured() bool { return os.Getenv(api.HTTPAddrEnvName) != "" }

// Discover lists the plugins of the agent's datacenter.
func Discover(ctx context.Context) ([]Found, error) {
	client, hangUp, err := newClient(hclog.NewNullLogger())
	if err != nil {
		return nil, explain(err, "consul-operator.hcl")
	}
	defer hangUp()
	// A stale answer comes even while the servers have no leader.
	entries, _, err := client.Health().Service(Service, "", false, (&api.QueryOptions{AllowStale: true}).WithContext(ctx))
	if err != nil {
		return nil, explain(err, "consul-operator.hcl")
	}
	found := make([]Found, len(entries))
	for i, entry := range entries {
		meta := entry.Service.Meta
		found[i] = Found{
			Address:  net.JoinHostPort(cmp.Or(entry.Service.Address, entry.Node.Address), strconv.Itoa(entry.Service.Port)),
			PluginID: meta["plugin_id"], Backend: meta["backend"], Mode: meta["mode"], Node: meta["node"],
		}
	}
	return found, nil
}

// newClient reads the token's file and the certificates. hangUp closes the connections that the client keeps, of which
// the agent allows all programs on an address 200.
func newClient(log hclog.Logger) (client *api.Client, hangUp func(), err error) {
	config := api.DefaultConfigWithLogger(log)
	if client, err = api.NewClient(config); err != nil {
		return nil, nil, err
	}
	return client, config.HttpClient.CloseIdleConnections, nil
}

func explain(err error, policy string) error {
	if status, ok := errors.AsType[api.StatusError](err); ok && status.Code == http.StatusForbidden {
		return fmt.Errorf("the Consul agent refuses the token (%s); set CONSUL_HTTP_TOKEN or CONSUL_HTTP_TOKEN_FILE to one with the policy consul/acl/%s",
			status.Body, policy)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // without the request's path
	}
	return fmt.Errorf("cannot use Consul: %w; start its agent, or check CONSUL_HTTP_ADDR and the other CONSUL_* settings", err)
}
