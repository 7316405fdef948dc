package windows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sandbox"
)

const (
	module    = "github.com/pannier-csi/pannier/"
	relayAddr = "127.0.0.1:7000"
	patience  = 90 * time.Second
	poll      = 50 * time.Millisecond
)

var (
	// home has the Wine prefix, and is thrown away.
	home  string
	relay *exec.Cmd
	// installed makes the prefix, with pannier.exe in it, and starts its Windows.
	installed = sync.OnceValue(install)
)

func TestMain(m *testing.M) {
	err := sandbox.Enter()
	if err == nil {
		home, err = sandbox.MkdirTemp()
	}
	// Wine outlives its parent, so this ends it when the pipe closes, even after a timeout or a panic.
	undertaker := wine("sh", "-c", `cat; wineserver --kill; wineserver --wait; rm -rf --one-file-system "$HOME"`)
	alive, pipeErr := undertaker.StdinPipe()
	if err = cmp.Or(err, pipeErr); err == nil {
		err = undertaker.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	sandbox.RemoveBuild()
	_, _ = alive.Close(), undertaker.Wait()
	os.Exit(code)
}

// onLinux returns where Wine keeps a path of its drive.
func onLinux(path string) string {
	_, rest, _ := strings.Cut(path, `\`)
	return filepath.Join(home, "prefix", "drive_c", strings.ReplaceAll(rest, `\`, "/"))
}

func wine(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	// Without the overrides, Wine offers to download Mono and Gecko.
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home, "LANG=C.UTF-8", "WINEPREFIX=" + filepath.Join(home, "prefix"),
		"WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=",
	}
	cmd.Dir, cmd.WaitDelay = home, time.Second // its services keep the output open
	return cmd
}

func run(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return string(out), fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return string(out), nil
}

// goFor runs the go command for a system such as windows/amd64.
func goFor(system string, args ...string) (out string, err error) {
	goos, arch, _ := strings.Cut(system, "/")
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+arch, "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false -trimpath -tags=grpcnotrace")
	err = sandbox.OnHostNetwork(func() (err error) {
		out, err = run(cmd)
		return err
	})
	return out, err
}

func install() error {
	built := make(chan error, 1)
	go func() {
		_, err := goFor("windows/amd64", "build", "-ldflags=-s -w", "-o", home+"/", module+"cmd/pannier", module+"test/windows/relay")
		built <- err
	}()
	_, err := run(wine("wine", "wineboot", "--init"))
	if err := errors.Join(err, <-built); err != nil {
		return err
	}
	if _, err := os.Stat(onLinux(`C:\windows\system32\bcryptprimitives.dll`)); err != nil {
		if err := os.WriteFile(onLinux(`C:\windows\system32\bcryptprimitives.dll`), randomDLL(), 0o644); err != nil {
			return err
		}
	}
	// Wine's shares are local folders, with no cache to wait for.
	if _, err := run(wine("wine", "reg", "add", `HKLM\SYSTEM\CurrentControlSet\Services\LanmanWorkstation\Parameters`,
		"/v", "DirectoryCacheLifetime", "/t", "REG_DWORD", "/d", "0", "/f")); err != nil {
		return err
	}
	return errors.Join(proxy.serve(), boot())
}

func boot() error {
	relay = wine("wine", "relay.exe", relayAddr, `\\.\pipe\csi-proxy-filesystem-v1`, filesAddr, `\\.\pipe\csi-proxy-smb-v1`, smbAddr)
	return relay.Start()
}

// reboot starts Windows again, which no mapping outlives. No other test may be running.
func reboot(t *testing.T) {
	require.NoError(t, wine("wineserver", "--kill").Run())
	require.NoError(t, wine("wineserver", "--wait").Run())
	_ = relay.Wait()
	proxy.forgetMappings()
	require.NoError(t, boot())
}

// dialPipe connects to a named pipe under Wine.
func dialPipe(ctx context.Context, pipe string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", relayAddr)
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(conn, pipe)
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
