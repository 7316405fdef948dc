//go:build linux

package lab

import (
	"fmt"

	"github.com/google/uuid"
	consul "github.com/hashicorp/consul/api"
)

// StartConsul starts Consul again after KillConsul. It keeps its tokens and keys.
func (c *Cluster) StartConsul() error {
	config, err := c.Server.writeConfig("consul.hcl", fmt.Sprintf(`
server               = true
bootstrap            = true
data_dir             = "/var/lib/consul"
bind_addr            = "127.0.0.1"
client_addr          = "127.0.0.1"
disable_update_check = true
performance { raft_multiplier = 1 }
ports {
  http     = %d
  server   = %d
  serf_lan = %d
  serf_wan = -1
  dns      = -1
}
acl {
  enabled        = true
  default_policy = "deny"
  tokens {
    master = %[4]q
    agent  = %[4]q
  }
}`, c.port(consulHTTP), c.port(consulRPC), c.port(consulSerf), c.ConsulToken))
	if err != nil {
		return err
	}
	overrides, err := c.Server.writeConfig("overrides.hcl", c.options.ConsulHCL)
	if err != nil {
		return err
	}
	if c.Consul == nil {
		if c.Consul, err = consul.NewClient(&consul.Config{Address: c.ConsulAddr, Token: c.ConsulToken}); err != nil {
			return err
		}
	}
	if err := c.Server.start("consul", "consul", "agent", "-config-file", config, "-config-file", overrides); err != nil {
		return err
	}
	return wait("Consul", func() error {
		_, _, err := c.Consul.KV().Get("ready", &consul.QueryOptions{RequireConsistent: true})
		if err == nil {
			_, err = c.Consul.Agent().Self()
		}
		return err
	})
}

// KillConsul ends Consul with SIGKILL.
func (c *Cluster) KillConsul() error { return c.Server.kill("consul") }

// ConsulTokenWith makes a policy from the rules and returns the secret of a token that has only that policy.
func (c *Cluster) ConsulTokenWith(t T, rules string) string {
	t.Helper()
	policy, _, err := c.Consul.ACL().PolicyCreate(&consul.ACLPolicy{Name: uuid.NewString(), Rules: rules}, nil)
	check(t, err)
	token, _, err := c.Consul.ACL().TokenCreate(&consul.ACLToken{Policies: []*consul.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	check(t, err)
	return token.SecretID
}
