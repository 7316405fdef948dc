package operate

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/doctor"
	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// A test that leaves Nomad's or Consul's address at its default is not parallel, because a cluster may have that port.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait
	sandbox.Main(m)
}

// operator runs commands with an environment, on this host or on one of a cluster's.
type operator struct {
	t    *testing.T
	env  []string
	host *lab.Host
}

func (o operator) run(program string, args ...string) (stdout, stderr string, code int) {
	o.t.Helper()
	cmd := exec.Command(program, args...)
	if o.host != nil {
		cmd = o.host.Command(program, args...)
	}
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Dir = &out, &errs, lab.RepoFile(o.t, ".")
	cmd.Env = append([]string{"PATH=" + filepath.Dir(sandbox.Binary(o.t)) + ":" + os.Getenv("PATH"), "CHECKPOINT_DISABLE=1"}, o.env...)
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(o.t, err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (o operator) pannier(args ...string) (stdout, stderr string, code int) {
	o.t.Helper()
	return o.run(sandbox.Binary(o.t), args...)
}

// status waits for a cluster that the condition accepts.
func (o operator) status(what string, accept func(*status.Cluster) bool, args ...string) (cluster *status.Cluster) {
	o.t.Helper()
	lab.Wait(o.t, what, func() error {
		out, errs, _ := o.pannier(append([]string{"status", "--json"}, args...)...)
		cluster = nil
		require.NoError(o.t, json.Unmarshal([]byte(out), &cluster), errs)
		if !accept(cluster) {
			return fmt.Errorf("status is %s", out)
		}
		return nil
	})
	return cluster
}

func (o operator) examine(args ...string) (result doctor.Result) {
	o.t.Helper()
	out, errs, code := o.pannier(append([]string{"doctor", "--json"}, args...)...)
	require.NoError(o.t, json.Unmarshal([]byte(out), &result), errs)
	require.Equal(o.t, min(len(result.Findings), 1), code)
	return result
}

// doctor waits until the findings are of exactly these checks, in the order of the output.
func (o operator) doctor(want []doctor.Check, args ...string) (findings []doctor.Finding) {
	o.t.Helper()
	lab.Wait(o.t, fmt.Sprint("the findings ", want), func() error {
		findings = o.examine(args...).Findings
		if !slices.EqualFunc(findings, want, func(f doctor.Finding, check doctor.Check) bool { return f.Check == check }) {
			return fmt.Errorf("doctor says %+v", findings)
		}
		return nil
	})
	if testing.Verbose() {
		text, _, _ := o.pannier(append([]string{"doctor"}, args...)...)
		o.t.Log("\n" + text)
	}
	return findings
}

func (o operator) mend(finding doctor.Finding) {
	o.t.Helper()
	require.NotRegexp(o.t, "^#", finding.Mend)
	o.t.Log("mend:", finding.Mend)
	out, errs, code := o.run("sh", "-c", finding.Mend)
	require.Zero(o.t, code, "%s: %s%s", finding.Mend, out, errs)
}

func checks(all ...doctor.Check) []doctor.Check { return all }

// plugin is a plugin that no Nomad runs.
type plugin struct {
	t         *testing.T
	dir, addr string
	cmd       *exec.Cmd
	calls     caller.Plugin
}

var servingOn = regexp.MustCompile(`serving health.*address=\S*:(\d+)`)

// startPlugin gives the plugin a config with these stores, which are checked several times a second.
func startPlugin(t *testing.T, stores string, env []string, args ...string) *plugin {
	t.Helper()
	p := &plugin{t: t, dir: sandbox.TempDir(t)}
	p.configure(stores)
	log, err := os.Create(p.dir + "/log")
	require.NoError(t, err)
	defer log.Close()
	p.cmd = exec.Command(sandbox.Binary(t), append([]string{
		"serve", "--endpoint=" + p.dir + "/csi.sock", "--data-dir=" + p.dir + "/data", "--config-path=" + p.dir + "/config.yaml",
		"--plugin-id=files", "--node-id=" + filepath.Base(p.dir), "--http-addr=127.0.0.1:0",
	}, args...)...)
	p.cmd.Env, p.cmd.Stderr = append([]string{}, env...), log
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() {
		if p.end(syscall.SIGKILL); t.Failed() {
			t.Log(p.log())
		}
	})
	lab.Wait(t, "the plugin's port", func() error {
		port := servingOn.FindStringSubmatch(p.log())
		if port == nil {
			return fmt.Errorf("its log is %q", p.log())
		}
		p.addr = "127.0.0.1:" + port[1]
		return nil
	})
	conn, err := caller.Dial(p.dir + "/csi.sock")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	p.calls = caller.Over(conn)
	return p
}

func (p *plugin) log() string {
	text, _ := os.ReadFile(p.dir + "/log")
	return string(text)
}

func (p *plugin) configure(stores string) {
	write(p.t, p.dir+"/config.yaml", "takeoverAfter: 3s\nstores: {"+stores+"}\n")
}

func (p *plugin) reload(stores string) {
	p.configure(stores)
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGHUP))
}

func (p *plugin) end(signal syscall.Signal) {
	if p.cmd.Process.Signal(signal) == nil {
		_ = p.cmd.Wait()
	}
}

func (p *plugin) create(name string) string {
	p.t.Helper()
	v, err := p.calls.Create(p.t.Context(), caller.Volume{Name: name, Least: 1 << 30})
	require.NoError(p.t, err)
	return v.ID
}

// publish returns where the volume is mounted.
func (p *plugin) publish(id string) string {
	p.t.Helper()
	dir, err := os.MkdirTemp(p.dir, "mount")
	require.NoError(p.t, err)
	c := caller.Claim{Volume: caller.Volume{ID: id}, Staging: dir, Target: dir + "/target"}
	require.NoError(p.t, p.calls.Publish(p.t.Context(), c))
	return c.Target
}

func (p *plugin) delete(id string) error { return p.calls.Delete(p.t.Context(), caller.Volume{ID: id}) }

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func policy(t *testing.T, name string) string {
	t.Helper()
	rules, err := os.ReadFile(lab.RepoFile(t, "consul/acl/"+name+".hcl"))
	require.NoError(t, err)
	return string(rules)
}

// smallDisk mounts an empty file system of 1 MiB, so that no test depends on how full the machine's disk is.
func smallDisk(t *testing.T) string {
	t.Helper()
	dir := sandbox.TempDir(t)
	require.NoError(t, syscall.Mount("disk", dir, "tmpfs", 0, "size=1m"))
	return dir
}
