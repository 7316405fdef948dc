package windows

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/windows"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// cmdlets is the folder of the stand-ins for Windows' SMB cmdlets, with which real PowerShell runs.
type cmdlets string

func newCmdlets(t *testing.T) cmdlets {
	dir := sandbox.TempDir(t)
	pwsh, err := exec.LookPath("pwsh")
	require.NoError(t, err)
	write(t, dir+"/password", password)
	write(t, dir+"/log", "")
	write(t, dir+"/seen", "")
	// It notes what any other process could see of it.
	write(t, dir+"/powershell", fmt.Sprintf(`#!/bin/sh
{ echo "$@"; env; } >>%[1]s/seen
export PANNIER_MAPPINGS=%[1]s HOME=%[1]s PSModulePath='%[2]s' POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off
exec '%[3]s' "$@"
`, dir, testdata(t, ""), pwsh))
	require.NoError(t, os.Chmod(dir+"/powershell", 0o755))
	t.Cleanup(func() { require.NotContains(t, read(t, dir+"/seen"), canary) })
	return cmdlets(dir)
}

// log waits for so many changes to the mappings, and returns them.
func (c cmdlets) log(t *testing.T, changes int) (lines []string) {
	require.Eventually(t, func() bool {
		lines = strings.FieldsFunc(read(t, string(c)+"/log"), func(r rune) bool { return r == '\n' })
		return len(lines) >= changes
	}, patience, poll)
	return lines
}

// hostRig is the Windows node's code in this process. Wine can neither make nor read links, and Linux can: to it,
// //tmp/x is the share x of the server tmp.
type hostRig struct {
	*testing.T
	*plugin
	cmdlets
	share, kubelet string
}

func newHostRig(t *testing.T, listingsLast time.Duration) *hostRig {
	h := &hostRig{T: t, cmdlets: newCmdlets(t), share: "/" + sandbox.TempDir(t), kubelet: sandbox.TempDir(t)}
	t.Setenv("PATH", string(h.cmdlets)+":"+os.Getenv("PATH"))
	write(t, h.share+"/a/file", "")
	write(t, h.share+"/b/file", "")
	live, err := config.Load(config.Source{Complete: func(*config.Config) error { return nil }})
	require.NoError(t, err)
	node, err := windows.New(windows.Options{
		Config: live, NodeID: "win", StateDir: h.kubelet + "/data", Host: windows.HostProcess{Privacy: true}, Privacy: true,
		System: windows.System{Boot: "1", ListingsLast: listingsLast}, Log: hclog.NewNullLogger(),
	})
	require.NoError(t, err)
	node.Start()
	t.Cleanup(node.Close)
	listener, err := server.Listen(h.kubelet + "/csi.sock")
	require.NoError(t, err)
	served := server.New(server.Options{Plugin: volume.Plugin{Node: node}, Timeout: func() time.Duration { return patience }, Log: hclog.NewNullLogger()})
	go func() { _ = served.Serve(listener) }()
	t.Cleanup(served.Stop)
	h.plugin = connect(t, dialSocket(h.kubelet+"/csi.sock"))
	return h
}

func (h *hostRig) folder(subDir string, secrets map[string]string) claim {
	return claim{
		t: h.T, node: func() csi.NodeClient { return h.node }, local: func(path string) string { return path },
		id: "pv-" + subDir, context: map[string]string{"source": h.share, "subDir": subDir}, secrets: secrets, mode: manyWriters,
		staging: h.kubelet + "/csi/driver/" + volume.Digest(subDir) + "/globalmount", target: h.kubelet + "/pods/" + volume.Digest(subDir),
	}
}

func TestPowerShellGetsUsersTextAsText(t *testing.T) {
	c := newCmdlets(t)
	t.Setenv("PATH", string(c)+":"+os.Getenv("PATH"))
	host, root := windows.HostProcess{Privacy: true}, `\\nas\[a-z]$(exit 4)'; "é`
	account := smb.Account{User: `CORP\$env:HOME'`, Password: config.NewSecret(canary)}
	err := host.Map(t.Context(), root, account)
	require.ErrorIs(t, err, volume.Denied, "known by its number, in any language")
	require.NotContains(t, err.Error(), canary)

	write(t, string(c)+"/other.json", `{"RemotePath": "\\\\nas\\a$(exit 4)'; \"é", "Status": "OK"}`)
	broken, err := json.Marshal(map[string]string{"RemotePath": root, "Status": "Disconnected"})
	require.NoError(t, err)
	write(t, string(c)+"/broken.json", string(broken))
	account.Password = config.NewSecret(password)
	require.NoError(t, host.Map(t.Context(), root, account))
	require.Equal(t, []string{"unmap " + root, "map " + root}, c.log(t, 2))
	require.NoError(t, os.Remove(string(c)+"/other.json"), "the path is no pattern")
	var made struct {
		User    string
		Privacy bool
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, find(string(c), ".json")[0])), &made))
	require.Equal(t, account.User, made.User)
	require.True(t, made.Privacy)
}

func TestAHostProcessMapsOnceLinksAndFollowsNoLinkInTheShare(t *testing.T) {
	h := newHostRig(t, 0)
	a, b := h.folder("a", ann).mount(), h.folder("b", ann).mount().mount()
	a.requireShows(h.share + "/a")
	require.NoError(t, os.Symlink("b", h.share+"/link"))
	requireRefused(t, h.folder("link", ann).stage(), codes.NotFound, "links are not followed")
	a.unmount()
	b.requireShows(h.share + "/b")
	require.Equal(t, []string{"map " + h.share}, h.cmdlets.log(t, 1))
	b.unmount()
	require.Equal(t, []string{"map " + h.share, "unmap " + h.share}, h.cmdlets.log(t, 2))
	require.FileExists(t, h.share+"/b/file")
}

func TestAMappingThatSomethingElseMadeIsNotLentOutAndGoesOnlyWithItsLinks(t *testing.T) {
	h := newHostRig(t, 0)
	write(t, string(h.cmdlets)+"/old.json", fmt.Sprintf(`{"RemotePath": %q, "Status": "OK"}`, h.share))
	requireRefused(t, h.folder("", ann).stage(), codes.FailedPrecondition, "Remove-SmbGlobalMapping")

	a, b := h.folder("a", nil), h.folder("b", nil)
	for _, c := range []claim{a, b} { // as another driver left them
		require.NoError(t, os.MkdirAll(filepath.Dir(c.staging), 0o755))
		require.NoError(t, os.Symlink(h.share+"/"+c.context["subDir"]+"/", c.staging))
	}
	requireRefused(t, h.folder("", ann).stage(), codes.FailedPrecondition, "drain the node")
	require.NoError(t, a.publish())
	a.requireShows(h.share + "/a")
	a.unmount()
	require.Eventually(t, func() bool { return len(find(h.kubelet+"/data", ".json")) == 0 }, patience, poll)
	require.Empty(t, h.cmdlets.log(t, 0))
	b.unmount()
	require.Equal(t, []string{"unmap " + h.share}, h.cmdlets.log(t, 1))
}

func TestAWriterDoesNotTrustAListingThatTheClientMayHaveCached(t *testing.T) {
	const listingsLast = 2 * time.Second
	h := newHostRig(t, listingsLast)
	c := h.folder("a", ann)
	c.mode = oneWriter
	require.NoError(t, c.stage())
	start := time.Now()
	require.NoError(t, errors.Join(c.publish(), c.unpublish(), c.publish()))
	require.GreaterOrEqual(t, time.Since(start), listingsLast)
	require.Len(t, find(h.share, "/holds/"), 1)
}

func TestTheExeRunsPowerShellAsAHostProcessAndUndoesAStageWhoseLinkFails(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCmdlets(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go c.answer(listener)
	require.NoError(t, os.Link(filepath.Join(home, "relay.exe"), onLinux(r.kubelet+`\powershell.exe`)))
	r.env = []string{"WINEPATH=" + r.kubelet, "PANNIER_POWERSHELL=" + listener.Addr().String()}
	r.args = append(r.args, "--enable-windows-host-process=true")
	r.start()
	proxy.locked(func() { require.NoError(t, r.server.mapShare("apps", `localhost\ann`, password)) }) // for Wine to show it
	requireRefused(t, r.folder("apps", "a", ann).stage(), codes.NotFound, "the host cannot open")
	root := `\\` + r.server.name + `\apps`
	require.Equal(t, []string{"map " + root, "unmap " + root}, c.log(t, 2))
}

// answer runs PowerShell for the relay.
func (c cmdlets) answer(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		var words []string
		if json.NewDecoder(conn).Decode(&words) == nil {
			cmd := exec.Command(string(c)+"/powershell", words[:len(words)-1]...)
			cmd.Stdin = strings.NewReader(words[len(words)-1])
			out, _ := cmd.Output()
			_, _ = conn.Write(append([]byte{byte(cmd.ProcessState.ExitCode())}, out...))
		}
		_ = conn.Close()
	}
}
