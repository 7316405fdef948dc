//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// NomadDataDir is every client's data_dir, on its own host.
const NomadDataDir = "/var/lib/nomad"

// Node is a host that runs a Nomad client.
type Node struct {
	Host
	ID string // Nomad's ID for the node

	number int
}

func (c *Cluster) startNomadServer() (err error) {
	c.Nomad, err = nomad.NewClient(&nomad.Config{Address: c.NomadAddr, SecretID: c.NomadToken})
	if err != nil {
		return err
	}
	if err := c.startNomad(c.Server, c.port(nomadHTTP), fmt.Sprintf(`
server {
  enabled           = true
  bootstrap_expect  = 1
  min_heartbeat_ttl = "2s"
  heartbeat_grace   = %q
  %s
}`, c.options.HeartbeatGrace, c.options.ServerHCL)); err != nil {
		return err
	}
	if err := wait("the Nomad server", func() error {
		_, _, err := c.Nomad.ACLTokens().BootstrapOpts(c.NomadToken, nil)
		return err
	}); err != nil {
		return err
	}
	// A client that comes before the first key is turned away for up to half a minute.
	return wait("Nomad's keyring", func() error {
		_, _, err := c.Nomad.Variables().Update(&nomad.Variable{Path: "lab", Items: map[string]string{"ready": "yes"}}, nil)
		return err
	})
}

func (c *Cluster) startNomad(host *Host, httpPort int, role string) error {
	config := fmt.Sprintf(`
name                 = %q
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
ports {
  http = %d
  rpc  = %d
  serf = %d
}
limits { http_max_conns_per_client = 0 }
acl { enabled = true }
consul {
  address          = %q
  token            = %q
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
%s
`, host.Name, NomadDataDir, httpPort, c.port(nomadRPC), c.port(nomadSerf), c.ConsulAddr, c.ConsulToken, role)
	if c.options.Vault {
		config += fmt.Sprintf(`
vault {
  enabled = true
  address = %q
  default_identity {
    aud = ["vault.io"]
    ttl = "1h"
  }
}`, c.VaultAddr)
	}
	path, err := host.writeConfig("nomad.hcl", config)
	if err != nil {
		return err
	}
	return host.start("nomad", c.options.Nomad, "agent", "-config", path)
}

// PowerOn boots the host, again after PowerOff, and waits until Nomad can place tasks on it.
func (n *Node) PowerOn() error {
	if err := n.boot(); err != nil {
		return err
	}
	if err := n.installBusybox(); err != nil {
		return err
	}
	if n.cluster.options.Docker {
		if err := n.startDocker(); err != nil {
			return err
		}
	}
	return n.StartAgent()
}

// KillAgent ends the Nomad client with SIGKILL. Its tasks keep running.
func (n *Node) KillAgent() error { return n.kill("nomad") }

// StartAgent starts the Nomad client, again after KillAgent, and waits until it is ready.
func (n *Node) StartAgent() error {
	c := n.cluster
	// The hosts share one address, so each has its own hundred ports, below the kernel's ephemeral ones.
	ports := 20000 + 1000*c.slot + 100*n.number
	if err := c.startNomad(&n.Host, ports, fmt.Sprintf(`
client {
  enabled           = true
  servers           = [%q]
  network_interface = "lo"
  min_dynamic_port  = %d
  max_dynamic_port  = %d
  # Room for everything, or a plugin's job would preempt the test's own.
  cpu_total_compute = 64000
  memory_total_mb   = 64000
  disk_total_mb     = 640000
  # A nearly full disk would otherwise cost the tests their finished allocations' logs.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  gc_max_allocs            = 1000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "raw_exec,exec,docker"
  }
  chroot_env {
    "%[4]s/bin" = "/bin"
    "%[4]s/etc" = "/etc"
  }
}
telemetry { collection_interval = "1m" }
plugin "raw_exec" {
  config { enabled = true }
}
plugin "docker" {
  config {
    allow_privileged = true
    allow_caps       = ["all"]
    volumes { enabled = true }
    gc { image = false }
  }
}`, c.addr(nomadRPC), ports+1, ports+99, busyboxRoot)); err != nil {
		return err
	}
	agent, err := nomad.NewClient(&nomad.Config{Address: fmt.Sprint("http://127.0.0.1:", ports), SecretID: c.NomadToken})
	if err != nil {
		return err
	}
	return wait("the Nomad client "+n.Name, func() error {
		self, err := agent.Agent().Self()
		if err != nil {
			return err
		}
		n.ID = self.Stats["client"]["node_id"]
		return n.ready()
	})
}

func (n *Node) ready() error {
	node, _, err := n.cluster.Nomad.Nodes().Info(n.ID, nil)
	if err != nil {
		return err
	}
	if node.Status != nomad.NodeStatusReady {
		return errors.New("it is " + node.Status)
	}
	for driver, needed := range map[string]bool{"raw_exec": true, "exec": true, "docker": n.cluster.options.Docker} {
		if info := node.Drivers[driver]; needed && (info == nil || !info.Healthy) {
			return fmt.Errorf("its %s driver is not healthy: %+v", driver, info)
		}
	}
	return nil
}

// busyboxRoot holds all that exec and docker tasks see, so that no task copies the machine's /usr.
const busyboxRoot = "/var/lib/busybox"

func (n *Node) installBusybox() error {
	bin := filepath.Join(n.Disk(busyboxRoot), "bin")
	if _, err := os.Stat(bin); err == nil {
		return nil
	}
	_, err := output(exec.Command("sh", "-ec", `mkdir -p "$0" "$0/../etc"; cd "$0"
printf 'root:x:0:0::/:\nnobody:x:65534:65534::/:\n' >../etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >../etc/group
cp "$(command -v busybox)" .
for applet in sh cat cp date dd df echo grep id ls mkdir mkfifo mv rm sleep stat sync tail touch wc; do ./busybox ln -s busybox $applet; done`, bin))
	return err
}

// CLI runs the nomad command with the input, and returns its output and whether it failed.
func (c *Cluster) CLI(input string, args ...string) (string, error) {
	cmd := exec.Command(c.options.Nomad, args...)
	cmd.Env, cmd.Stdin = append(baseEnv(), c.Env()...), strings.NewReader(input)
	return output(cmd)
}

// MustCLI is CLI for a command that has to succeed.
func (c *Cluster) MustCLI(t T, input string, args ...string) string {
	t.Helper()
	out, err := c.CLI(input, args...)
	if err != nil {
		t.Fatalf("nomad %s: %v", strings.Join(args, " "), err)
	}
	return out
}
