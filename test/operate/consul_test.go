package operate

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/doctor"
	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func consulAlone(t *testing.T) (c *lab.Cluster, pluginEnv []string) {
	t.Helper()
	c = lab.New(t, lab.Options{NoNomad: true, Consul: true, ConsulHCL: `check_update_interval = "0s"`})
	return c, []string{"CONSUL_HTTP_ADDR=" + c.ConsulAddr, "CONSUL_HTTP_TOKEN=" + c.ConsulTokenWith(t, policy(t, "consul-plugin"))}
}

// states holds, by the name of each check, a pattern for its state and output.
type states map[string]string

func (s states) with(more states) states {
	all := maps.Clone(s)
	maps.Copy(all, more)
	return all
}

var healthy = states{"alive": "^passing", "config": "^passing", "store default": "^passing .* free of "}

// awaitChecks waits until the catalog has these checks and no others.
func awaitChecks(t *testing.T, c *lab.Cluster, want states) {
	t.Helper()
	lab.Wait(t, fmt.Sprint("the checks ", want), func() error {
		listed, _, err := c.Consul.Health().Checks("pannier", nil)
		got := states{}
		for _, check := range listed {
			got[check.Name] = check.Status + " " + check.Output
		}
		if len(listed) != len(want) || !maps.EqualFunc(want, got, func(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }) {
			return fmt.Errorf("they are %v", got)
		}
		return err
	})
}

func TestChecksFollowReloadsAndGoWithThePlugin(t *testing.T) {
	t.Parallel()
	c, env := consulAlone(t)
	first := "default: {path: " + smallDisk(t) + "}"
	p := startPlugin(t, first, env, "--consul")
	awaitChecks(t, c, healthy)
	services, _, err := c.Consul.Catalog().Service("pannier", "", nil)
	require.NoError(t, err)
	require.Equal(t, []string{"files", "local", "monolith"}, services[0].ServiceTags)
	require.Equal(t, p.addr, fmt.Sprintf("%s:%d", services[0].ServiceAddress, services[0].ServicePort))

	p.reload(first + ", fast: {path: " + smallDisk(t) + "}")
	both := healthy.with(states{"store fast": "^passing"})
	awaitChecks(t, c, both)
	p.reload("default: {pth: /x}")
	awaitChecks(t, c, both.with(states{"config": `^warning .*rejected.*line 2.*did you mean "path"`}))
	p.reload(first)
	awaitChecks(t, c, healthy)

	p.end(syscall.SIGTERM)
	require.True(t, p.cmd.ProcessState.Success())
	local, err := c.Consul.Agent().Services()
	require.NoError(t, err)
	require.Empty(t, local)
	awaitChecks(t, c, nil)
}

func TestAStoresCheckGivesItsReasonAndRecovers(t *testing.T) {
	t.Parallel()
	c, env := consulAlone(t)
	disk := smallDisk(t)
	p := startPlugin(t, "default: {onDelete: purge, path: "+disk+"}", env, "--consul")
	id := p.create("db")
	sick := func(pattern string) { awaitChecks(t, c, healthy.with(states{"store default": pattern})) }

	write(t, disk+"/filler", strings.Repeat("x", 990<<10))
	sick("^warning nearly full: .* free of 1.0 MiB")
	require.NoError(t, os.Remove(disk+"/filler"))
	awaitChecks(t, c, healthy)

	require.NoError(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
	sick("^critical .*read-only")
	require.NoError(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_BIND, ""))
	awaitChecks(t, c, healthy)

	// The trash is never emptied through a mount.
	data, err := filepath.Glob(disk + "/volumes/*/*/data")
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(data[0]+"/inner", 0o755))
	require.NoError(t, syscall.Mount("inner", data[0]+"/inner", "tmpfs", 0, ""))
	require.NoError(t, p.delete(id))
	sick("^warning stuck trash: .*inner")
}

func TestAServerThatCannotBeReachedIsCriticalWhileThePluginIsAlive(t *testing.T) {
	t.Parallel()
	c, env := consulAlone(t)
	startPlugin(t, "default: {server: 127.0.0.1, share: /apps}", env, "--consul", "--backend=nfs")
	awaitChecks(t, c, healthy.with(states{"store default": "^critical .*127.0.0.1:/apps.*unreachable"}))
}

func TestChecksComeWhenConsulDoesAndComeBackAfterItsRestart(t *testing.T) {
	t.Parallel()
	c, env := consulAlone(t)
	require.NoError(t, c.KillConsul())
	p := startPlugin(t, "default: {path: "+smallDisk(t)+"}", env, "--consul")
	p.publish(p.create("db"))
	require.NoError(t, c.StartConsul())
	awaitChecks(t, c, healthy)
	require.Equal(t, 1, strings.Count(p.log(), "not registered in Consul"))

	// An agent that has lost its own state also clears the catalog of what it once had.
	require.NoError(t, c.KillConsul())
	for _, dir := range []string{"services", "checks"} {
		require.NoError(t, os.RemoveAll(c.Server.Disk("/var/lib/consul/"+dir)))
	}
	require.NoError(t, c.StartConsul())
	lab.Wait(t, "the agent's checks", func() error {
		if local, err := c.Consul.Agent().Checks(); len(local) != len(healthy) {
			return fmt.Errorf("it has %v (%w)", local, err)
		}
		return nil
	})
	awaitChecks(t, c, healthy)
}

// Consul takes 60 to 90 s to drop a service and has no setting for less, so this checks that it was asked to.
func TestAKilledPluginTurnsCriticalAndIsLeftForConsulToDrop(t *testing.T) {
	t.Parallel()
	c, env := consulAlone(t)
	var registered atomic.Value
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.ConsulAddr})
	tap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/register") {
			body, _ := io.ReadAll(r.Body)
			registered.Store(string(body))
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		proxy.ServeHTTP(w, r)
	}))
	defer tap.Close()
	p := startPlugin(t, "default: {path: "+smallDisk(t)+"}", append(env, "CONSUL_HTTP_ADDR="+tap.URL), "--consul")
	awaitChecks(t, c, healthy)
	body, _ := registered.Load().(string)
	require.Equal(t, 1, strings.Count(body, `"DeregisterCriticalServiceAfter":"1m"`), "a sick store must not take the service away")
	require.Regexp(t, `"Name":"alive"[^}]*"DeregisterCriticalServiceAfter"`, body)

	p.end(syscall.SIGKILL)
	startPlugin(t, "", nil, "--http-addr="+p.addr) // another that is given the port must not keep it alive
	awaitChecks(t, c, healthy.with(states{"alive": "^critical .*404", "store default": "", "config": ""}))
}

func TestAConsulThatNeverAnswersDelaysNeitherCallsNorStopping(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	p := startPlugin(t, "", []string{"CONSUL_HTTP_ADDR=" + silent.Addr().String()}, "--consul")
	p.publish(p.create("db"))
	p.end(syscall.SIGTERM)
	require.True(t, p.cmd.ProcessState.Success())
}

func TestTheConsulPoliciesSufficeAndANewTokenIsPickedUp(t *testing.T) {
	t.Parallel()
	c, _ := consulAlone(t)
	tokenFile := sandbox.TempDir(t) + "/token"
	write(t, tokenFile, "\n")
	p := startPlugin(t, "default: {path: "+smallDisk(t)+"}",
		[]string{"CONSUL_HTTP_ADDR=" + c.ConsulAddr, "CONSUL_HTTP_TOKEN_FILE=" + tokenFile}, "--consul", "--http-addr=0.0.0.0:0", "--http-token-path="+tokenFile+"2")
	write(t, tokenFile+"2", "open-sesame")
	reader := c.ConsulTokenWith(t, policy(t, "consul-operator"))
	// Nothing listens at that Nomad address, which is the one other finding.
	o := operator{t: t, env: []string{"CONSUL_HTTP_ADDR=" + c.ConsulAddr, "CONSUL_HTTP_TOKEN=" + reader, "NOMAD_ADDR=http://127.0.0.1:1"}}
	findings := o.doctor(checks(doctor.Access, doctor.Consul), "--addr="+p.addr, "--token-path="+tokenFile+"2")
	require.Contains(t, findings[1].Mend, "consul/acl/consul-plugin.hcl")

	token := c.ConsulTokenWith(t, policy(t, "consul-plugin"))
	write(t, tokenFile, token+"\r\n")
	o.status("the plugin, through Consul", func(s *status.Cluster) bool { return len(s.Instances) == 1 && s.Instances[0].Answered() })
	o.doctor(checks(doctor.Access), "--token-path="+tokenFile+"2")
	require.NotContains(t, p.log(), token)

	for secret, service := range map[string]string{token: "other", reader: "pannier"} {
		client, err := api.NewClient(&api.Config{Address: c.ConsulAddr, Token: secret})
		require.NoError(t, err)
		require.ErrorContains(t, client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: service}), "403")
	}
}
