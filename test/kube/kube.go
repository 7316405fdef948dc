//go:build linux

// Package kube starts a real etcd and kube-apiserver, with RBAC, for a test whose TestMain is sandbox.Main.
// Nothing else of Kubernetes runs: no controller acts on the objects, and a Container stands in for a pod.
package kube

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// Cluster is a running API server.
type Cluster struct {
	// URL is where it listens, and CAFile what signed its certificate.
	URL, CAFile string
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string
	dir        string
}

// Start returns a cluster that is ready, and ends it with the test.
func Start(t testing.TB) *Cluster {
	t.Helper()
	dir, ports, token := sandbox.TempDir(t), freePorts(t, 3), rand.Text()
	c := &Cluster{URL: "https://127.0.0.1:" + ports[0], CAFile: filepath.Join(dir, "apiserver.crt"), dir: dir}
	clients, peers := "http://127.0.0.1:"+ports[1], "http://127.0.0.1:"+ports[2]
	c.start(t, "etcd", "--data-dir="+filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	key := c.write(t, signingKey(t))
	c.start(t, "kube-apiserver", "--etcd-servers="+clients, "--cert-dir="+dir,
		"--bind-address=127.0.0.1", "--secure-port="+ports[0], "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--authorization-mode=RBAC", "--token-auth-file="+c.write(t, token+",admin,admin,system:masters\n"),
		"--service-account-issuer="+c.URL, "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged", "--enable-priority-and-fairness=false", "--profiling=false")
	c.Kubeconfig = c.kubeconfig(t, "default", token)
	lab.Wait(t, "kube-apiserver", func() error {
		if _, err := c.Try("", "get", "--raw=/readyz"); err != nil {
			return err
		}
		_, err := c.Try("", "get", "--raw=/api/v1/namespaces/default")
		return err
	})
	return c
}

// Try runs kubectl as the administrator and returns its output. An error holds what it complained of.
func (c *Cluster) Try(stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(context.Background(), "kubectl", args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+filepath.Join(c.dir, "cache"))
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// Kubectl is Try for a command that must succeed.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := c.Try("", args...)
	require.NoError(t, err)
	return out
}

// Apply applies YAML or JSON. An unknown field fails it. The args, such as a namespace, go to kubectl.
func (c *Cluster) Apply(t testing.TB, manifests string, args ...string) {
	t.Helper()
	_, err := c.Try(manifests, append([]string{"apply", "--server-side", "--force-conflicts", "--validate=strict", "--filename=-"}, args...)...)
	require.NoError(t, err)
}

func (c *Cluster) kubeconfig(t testing.TB, namespace, token string) string {
	t.Helper()
	return c.write(t, fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %q}}]
`, c.URL, c.CAFile, token, namespace))
}

func (c *Cluster) write(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(c.dir, rand.Text())
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// start runs a server until the test ends, and shows the end of its log if the test failed.
func (c *Cluster) start(t testing.TB, program string, args ...string) {
	t.Helper()
	var log bytes.Buffer
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start(), "scripts/tools installs it")
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the end of %s's log:\n%s", program, log.Bytes()[max(0, log.Len()-1500):])
		}
	})
}

func signingKey(t testing.TB) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

func freePorts(t testing.TB, n int) []string {
	t.Helper()
	var ports []string
	for range n {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}
