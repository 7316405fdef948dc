package windows

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
)

func TestWindowsAndArmBuildAndPassVet(t *testing.T) {
	t.Parallel()
	for system, packages := range map[string][]string{
		"windows/amd64": {"cmd/pannier", "plugin/windows", "plugin/layout", "plugin/backend/smb", "plugin/server", "test/windows/relay"},
		"linux/arm64":   {"cmd/...", "plugin/...", "consul/..."},
	} {
		_, err := goFor(system, "build", "-ldflags=-s -w", "-o", os.DevNull, module+"cmd/pannier")
		require.NoError(t, err)
		vet := []string{"vet"}
		for _, name := range packages {
			vet = append(vet, "../../"+name)
		}
		_, err = goFor(system, vet...)
		require.NoError(t, err)
	}
}

func TestTheLinuxBinaryHasNothingOfWindows(t *testing.T) {
	t.Parallel()
	packages, err := goFor("linux/amd64", "list", "-deps", module+"cmd/pannier")
	require.NoError(t, err)
	require.Contains(t, packages, module+"plugin/backend/smb")
	require.NotRegexp(t, `windows|winio|csi-proxy`, packages)
}

func TestTheExeRunsWithTheArgumentsOfCSIDriverSMB(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.args = append(r.args, "--v=5", "--drivername=smb.csi.k8s.io", "--enable-get-volume-stats=true", "--remove-smb-mapping-during-unmount=true")
	r.start()
	info, err := r.identity.GetPluginInfo(t.Context(), &csi.GetPluginInfoRequest{})
	require.NoError(t, err)
	require.Equal(t, "smb.csi.k8s.io", info.GetName())
	node, err := r.node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.Equal(t, "win", node.GetNodeId())
	r.claim(r.server.name+"/apps#a##", nil, ann).mount().requireShows(r.share("apps/a"))
}

// Wine has no Unix sockets, so a plugin that is given one gets as far as naming it.
func TestABadCommandLineIsNamedAndEverySpellingOfASocketIsOne(t *testing.T) {
	t.Parallel()
	require.NoError(t, installed())
	const socket, pipe = `listen unix C:\csi\csi.sock:`, `--endpoint=\\.\pipe\bad `
	for args, words := range map[string]string{
		`--endpoint=unix://C:\\csi\\csi.sock`: socket,
		`--endpoint=unix:///C:/csi/csi.sock`:  socket,
		`--endpoint=C:/csi/csi.sock`:          socket,
		`--endpoint=tcp://localhost:9`:        "is not a Unix socket",
		pipe + "--mode=controller":            "needs Linux",
		pipe + "--backend=nfs":                `--backend "nfs" is not known`,
		pipe + "--host-process":               "--data-dir is missing",
	} {
		_, err := run(wine("wine", strings.Fields("pannier.exe "+args)...))
		require.ErrorContains(t, err, words)
	}
}

func TestHealthFollowsTheSharesInUse(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.configure("takeoverAfter: 3s", "")
	address := r.server.name + ":9808"
	r.args = append(r.args, "--http-addr="+address)
	r.start()
	await := func(state string) {
		require.Eventually(t, func() bool {
			answer, err := http.Get("http://" + address + "/health")
			if err != nil {
				return false
			}
			defer answer.Body.Close()
			body, _ := io.ReadAll(answer.Body)
			return strings.Contains(string(body), state)
		}, patience, poll, state)
	}
	r.folder("apps", "a", ann).mount()
	await("passing")
	require.NoError(t, os.Rename(r.server.dir, r.server.dir+".down"))
	await("critical")
	require.NoError(t, os.Rename(r.server.dir+".down", r.server.dir))
	await("passing")
}
