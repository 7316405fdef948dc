package operate

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/doctor"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestStatusAndDoctorWorkWithNeitherConsulNorNomad(t *testing.T) {
	o, stores := operator{t: t}, "default: {shared: true, path: "+smallDisk(t)+"}"
	controller, node := startPlugin(t, stores, nil, "--mode=controller"), startPlugin(t, stores, nil, "--mode=node", "--node-id=it's -1")
	id := controller.create("db\u00a0[0]")
	write(t, node.publish(id)+"/file", strings.Repeat("x", 64<<10))
	controller.create("idle")
	both := []string{"--addr", "HTTP://" + controller.addr + "/status", "--addr", node.addr}
	cluster := o.status("usage", func(s *status.Cluster) bool {
		return len(s.Volumes) == 2 && s.Volumes[0].Usage != nil && s.Volumes[0].Usage.Files == 1
	}, both...)
	require.Equal(t, id, cluster.Volumes[0].ID)
	require.Len(t, cluster.Instances, 2)
	require.Empty(t, cluster.Failures)
	table, _, code := o.pannier(append([]string{"status"}, both...)...)
	t.Log("\n" + table)
	require.Zero(t, code)
	require.Regexp(t, `\[0\] +- +files +default +1.0 GiB\* +64 KiB +1 +\S+ \(write\)`, table)
	o.doctor(nil, both...)
	o.doctor(checks(doctor.Access), append(both, "--plugin-id=mistyped")...)

	t.Run("a rejected reload", func(t *testing.T) {
		o := operator{t: t}
		controller.reload("default: [")
		finding := o.doctor(checks(doctor.Config), both...)[0]
		controller.configure(stores)
		o.mend(finding)
		o.doctor(nil, both...)
	})
	t.Run("a dead node's hold", func(t *testing.T) {
		o := operator{t: t}
		node.end(syscall.SIGKILL)
		findings := o.doctor(checks(doctor.Plugin, doctor.StaleHold), both...)
		require.Error(t, controller.delete(id))
		o.mend(findings[1])
		o.doctor(nil, "--addr", controller.addr)
		require.NoError(t, controller.delete(id))
	})
}

func TestReleaseTellsAShortNodeIDFromANodeWithNoHolds(t *testing.T) {
	const node = "20e155c5-1111-2222-3333-444444444444"
	p := startPlugin(t, "default: {shared: true, path: "+smallDisk(t)+"}", nil, "--node-id="+node)
	p.publish(p.create("db"))
	for given, fails := range map[string]bool{node[:8]: true, "worker": false} {
		out, complaint, code := operator{t: t}.pannier("release", "--config-path="+p.dir+"/config.yaml", "--data-dir="+p.dir+"/data", given)
		require.Equal(t, fails, code != 0, given)
		require.Contains(t, out+complaint, node)
	}
}

func TestAStartThatFailsLeavesARunningPluginItsSocket(t *testing.T) {
	p := startPlugin(t, "default: {path: "+smallDisk(t)+"}", nil)
	socket := p.dir + "/csi.sock"
	for _, wrong := range []string{"--config-path=" + p.dir + "/absent", "--http-addr=" + p.addr} {
		_, _, code := operator{t: t}.pannier("serve", "--endpoint="+socket, "--data-dir="+p.dir+"/other", wrong)
		require.NotZero(t, code)
		require.True(t, server.Answers(socket), wrong)
	}
}

func TestDetailsOnANetworkPortTakeTheToken(t *testing.T) {
	o, dir := operator{t: t}, sandbox.TempDir(t)
	write(t, dir+"/right", "open-sesame\n")
	write(t, dir+"/wrong", "open-barley\n")
	p := startPlugin(t, "default: {path: "+smallDisk(t)+"}", nil, "--http-addr=0.0.0.0:0", "--http-token-path="+dir+"/right")
	p.create("payroll")
	for path, want := range map[string]string{"": "details need a token", dir + "/wrong": "token is missing or wrong", dir + "/right": "payroll"} {
		out, _, code := o.pannier("status", "--addr", p.addr, "--token-path", path)
		require.Zero(t, code)
		require.Contains(t, out, want)
		require.Equal(t, want == "payroll", strings.Contains(out, "payroll"))
	}
}

func TestDoctorTriesAConfigBeforeAnyPluginRuns(t *testing.T) {
	o, dir := operator{t: t}, smallDisk(t)
	args := []string{"--config-path", dir + "/config.yaml", "--data-dir", dir + "/data"}
	write(t, dir+"/config.yaml", "stores: {default: {pth: "+dir+"/store}}")
	require.Contains(t, o.doctor(checks(doctor.Config), args...)[0].Mend, `did you mean "path"`)
	write(t, dir+"/config.yaml", "stores: {default: {path: "+dir+"/store}}")
	require.Contains(t, o.doctor(checks(doctor.Store), args...)[0].Problem, dir+"/store")
	require.NoError(t, os.Mkdir(dir+"/store", 0o755))
	o.doctor(nil, args...)
}

func TestBadInputGetsOneLineAndTheRightExitCode(t *testing.T) {
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"ok":true}`)) }))
	defer stranger.Close()
	dir := sandbox.TempDir(t)
	serve := "serve --endpoint=" + dir + "/csi.sock --data-dir=" + dir
	for _, c := range []struct {
		line, want string
		code       int
	}{
		{"status", "no plugin answered", 1},
		{"status --addr " + stranger.URL, "no plugin answered", 1},
		{"status --addr node1", "is not a host and a port", 1},
		{"status --token-path " + dir + "/none", "--token-path", 1},
		{"doctor --addr :99999", "is not a host and a port", 2},
		{"doctor --backend nsf", `"nfs"`, 2},
		{"doctor --jsno", `"--json"`, 2},
		{serve + " --consul", "add --http-addr", 1},
		{serve + " --http-addr=" + strings.TrimPrefix(stranger.URL, "http://"), "address already in use", 1},
	} {
		_, errs, code := operator{t: t}.pannier(strings.Fields(c.line)...)
		require.Equal(t, c.code, code, c.line)
		require.Contains(t, errs, c.want, c.line)
		require.Equal(t, 1, strings.Count(errs, "\n"), errs)
	}
}
