//go:build linux

// Package lab starts real Nomad, Consul, Vault and dockerd on loopback, with ACLs on, for tests and the demo.
// The process must be in a sandbox (see package sandbox). Nothing of a cluster outlives that process, even if it is killed.
package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/pannier-csi/pannier/test/sandbox"
)

// Options says what a cluster holds. The zero value is a Nomad server alone.
type Options struct {
	Nomad   string // the program: "nomad" unless given; scripts/tools also installs "nomad-1.6.3"
	NoNomad bool   // for a Consul or Vault by itself
	Clients int    // Nomad clients, named node1, node2 ..., with the raw_exec and exec drivers
	Consul  bool
	Vault   bool
	Docker  bool // a dockerd on each client, holding BusyboxImage
	Tmpfs   bool // keep the hosts' disks in memory, where /tmp is an overlay that Docker cannot use

	HeartbeatGrace time.Duration // how long a silent client stays up: a minute unless given
	ServerHCL      string        // more lines for the Nomad server's "server" block
	ConsulHCL      string        // overrides Consul's settings, as `acl { default_policy = "allow" }` does
}

// Cluster is a running cluster. The first in a process has the programs' usual ports.
type Cluster struct {
	Dir    string // a folder that all hosts see; the daemons' logs are in its log/
	Server *Host  // runs the Nomad server, Consul and Vault
	Nodes  []*Node

	// The clients and tokens have management rights.
	Nomad                   *nomad.Client
	NomadAddr, NomadToken   string
	Consul                  *consul.Client
	ConsulAddr, ConsulToken string
	VaultAddr, VaultToken   string

	options     Options
	slot        int
	janitor     *exec.Cmd
	janitorPipe *os.File
}

// slots holds the numbers of the running clusters, which keep their ports apart.
var slots sync.Map

// New starts a cluster that ends with the test. If the test fails, it logs the ends of the daemons' logs.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(options)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Report())
		}
		check(t, c.Close())
	})
	return c
}

// Start starts a cluster and waits until it can run jobs.
func Start(options Options) (*Cluster, error) {
	if options.Nomad == "" {
		options.Nomad = "nomad"
	}
	if options.HeartbeatGrace == 0 {
		options.HeartbeatGrace = time.Minute
	}
	if err := findPrograms(options); err != nil {
		return nil, err
	}
	c := &Cluster{options: options}
	if err := c.makeDir(); err != nil {
		return nil, err
	}
	for {
		if _, taken := slots.LoadOrStore(c.slot, true); !taken {
			break
		}
		c.slot++
	}
	if err := c.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("%w\n%s", err, c.daemonLogs()), c.Close())
	}
	return c, nil
}

func (c *Cluster) start() error {
	c.Server = &Host{Name: "server", cluster: c}
	c.NomadAddr, c.NomadToken = "http://"+c.addr(nomadHTTP), uuid.NewString()
	c.ConsulAddr, c.ConsulToken = c.addr(consulHTTP), uuid.NewString()
	c.VaultAddr, c.VaultToken = "http://"+c.addr(vaultHTTP), uuid.NewString()
	// On the host's own network, a real agent may be there.
	for _, port := range []int{nomadHTTP, consulHTTP, vaultHTTP} {
		free, err := net.Listen("tcp", c.addr(port))
		if err != nil {
			return fmt.Errorf("the cluster's address is taken: %w", err)
		}
		_ = free.Close()
	}
	if err := errors.Join(os.Mkdir(filepath.Join(c.Dir, "log"), 0o755), c.Server.boot()); err != nil {
		return err
	}
	// Nomad's clients look for Consul and Vault once every 15 s, so those come first.
	var servers, clients errgroup.Group
	if c.options.Consul {
		servers.Go(c.StartConsul)
	}
	if c.options.Vault {
		servers.Go(c.startVault)
	}
	if !c.options.NoNomad {
		servers.Go(c.startNomadServer)
	}
	if err := servers.Wait(); err != nil {
		return err
	}
	if c.options.Vault && !c.options.NoNomad {
		clients.Go(c.trustNomadInVault)
	}
	for i := 1; i <= c.options.Clients; i++ {
		node := &Node{Host: Host{Name: fmt.Sprint("node", i), cluster: c}, number: i}
		c.Nodes = append(c.Nodes, node)
		clients.Go(node.PowerOn)
	}
	return clients.Wait()
}

// makeDir also starts the janitor, which removes the folder once this process and all hosts have let go of its pipe.
func (c *Cluster) makeDir() (err error) {
	if c.Dir, err = sandbox.MkdirTemp(); err != nil {
		return err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	defer read.Close()
	c.janitor = exec.Command("sh", "-c", `cat >/dev/null; umount --lazy "$0"; rm -rf --one-file-system "$0"`, c.Dir)
	c.janitor.Stdin, c.janitorPipe = read, write
	c.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := c.janitor.Start(); err != nil || !c.options.Tmpfs {
		return err
	}
	return syscall.Mount("lab", c.Dir, "tmpfs", 0, "mode=755")
}

// Close ends all of the cluster's processes and removes its mounts, cgroups and files.
func (c *Cluster) Close() error {
	defer slots.Delete(c.slot)
	var errs []error
	for _, node := range c.Nodes {
		errs = append(errs, node.PowerOff())
	}
	errs = append(errs, c.Server.PowerOff(), c.janitorPipe.Close())
	if err := c.janitor.Wait(); err != nil {
		errs = append(errs, fmt.Errorf("cannot remove %s: %w", c.Dir, err))
	}
	return errors.Join(errs...)
}

// Env returns the variables that point the nomad, consul, vault and pannier commands at the cluster.
func (c *Cluster) Env() []string {
	var env []string
	if !c.options.NoNomad {
		env = append(env, "NOMAD_ADDR="+c.NomadAddr, "NOMAD_TOKEN="+c.NomadToken)
	}
	if c.options.Consul {
		env = append(env, "CONSUL_HTTP_ADDR="+c.ConsulAddr, "CONSUL_HTTP_TOKEN="+c.ConsulToken)
	} else {
		// The usual port may be another cluster's.
		env = append(env, "CONSUL_HTTP_ADDR="+c.ConsulAddr)
	}
	if c.options.Vault {
		env = append(env, "VAULT_ADDR="+c.VaultAddr, "VAULT_TOKEN="+c.VaultToken)
	}
	return env
}

const (
	nomadHTTP  = 4646
	nomadRPC   = 4647
	nomadSerf  = 4648
	vaultHTTP  = 8200
	consulRPC  = 8300
	consulSerf = 8301
	consulHTTP = 8500
)

func (c *Cluster) port(usual int) int    { return usual + 10*c.slot }
func (c *Cluster) addr(usual int) string { return fmt.Sprint("127.0.0.1:", c.port(usual)) }

// ExtendPath adds to PATH the folder that scripts/tools fills, so that a bare `go test` finds the programs.
var ExtendPath = sync.OnceValue(func() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	return os.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Join(cache, "pannier", "bin")+":/usr/sbin:/sbin")
})

func findPrograms(options Options) error {
	if err := ExtendPath(); err != nil {
		return err
	}
	for program, needed := range map[string]bool{
		options.Nomad: !options.NoNomad, "busybox": options.Clients > 0,
		"consul": options.Consul, "vault": options.Vault, "dockerd": options.Docker,
	} {
		if _, err := exec.LookPath(program); needed && err != nil {
			return fmt.Errorf("%s is not installed; run: scripts/tools test", program)
		}
	}
	return nil
}
