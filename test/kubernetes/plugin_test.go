//go:build linux

package kubernetes

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/kube"
)

const filesFolder = "/etc/pannier"

// startPod runs the real binary as a pod of the chart says, with empty folders for its mounts.
func startPod(t *testing.T, all objects, role string, prepare ...func(*kube.Container)) (*kube.Container, caller.Plugin) {
	t.Helper()
	spec := all.pods()[role].Containers[0]
	var folders, args []string
	for _, mount := range spec.Mounts {
		folders = append(folders, mount.Path)
	}
	for _, arg := range spec.Args {
		args = append(args, strings.NewReplacer("$(NODE_NAME)", "worker", "$(POD_IP)", "127.0.0.1").Replace(arg))
	}
	secrets, err := base64.StdEncoding.DecodeString(all.first("Secret").Data["secrets.yaml"])
	require.NoError(t, err)
	c := kube.NewContainer(t, folders...)
	// The plugin checks its stores at once, and must not try an example's address.
	onLoopback := regexp.MustCompile(`[a-z0-9.-]+\.example\.com`).ReplaceAllString
	c.Project(filesFolder, map[string]string{
		"config.yaml": onLoopback(all.first("ConfigMap").Data["config.yaml"], "127.0.0.1"), "secrets.yaml": onLoopback(string(secrets), "127.0.0.1"),
	})
	for _, step := range prepare {
		step(c)
	}
	return c, c.Start("/csi/csi.sock", args...)
}

// runPods starts each Linux plugin of a release that is installed, with the rights of its service account.
func runPods(t *testing.T, cluster *kube.Cluster, example string) {
	authority, err := os.ReadFile(cluster.CAFile)
	require.NoError(t, err)
	all := render(t, example, "")
	for role, pod := range all.pods() {
		if pod.NodeSelector["kubernetes.io/os"] != "linux" {
			continue
		}
		c, plugin := startPod(t, all, role, func(c *kube.Container) {
			if pod.HasToken {
				c.ServiceAccount(cluster.URL, string(authority), cluster.Kubectl(t, "create", "token", pod.Account, "--namespace=pannier"))
			}
		})
		info, err := plugin.GetPluginInfo(t.Context(), &csi.GetPluginInfoRequest{})
		require.NoError(t, err)
		require.Equal(t, strings.Split(example, "-")[0]+".pannier.csi", info.GetName())
		health, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/health", pod.Containers[0].Ports[0].Port))
		require.NoError(t, err)
		require.NoError(t, health.Body.Close())
		require.Equal(t, http.StatusOK, health.StatusCode)
		if strings.Contains(pod.sidecars(), "provisioner") {
			require.Equal(t, strings.Contains(pod.sidecars(), "attacher"), attaches(t, plugin))
			if driver := all.first("CSIDriver"); driver.Kind != "" {
				require.Equal(t, driver.Spec.AttachRequired, attaches(t, plugin))
			}
		}
		c.Kill()
	}
}

func attaches(t *testing.T, plugin caller.Plugin) bool {
	answer, err := plugin.ControllerGetCapabilities(t.Context(), &csi.ControllerGetCapabilitiesRequest{})
	require.NoError(t, err)
	return slices.ContainsFunc(answer.GetCapabilities(), func(c *csi.ControllerServiceCapability) bool {
		return c.GetRpc().GetType() == csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME
	})
}

func TestAChangedConfigMapOrSecretIsReadWithoutASignal(t *testing.T) {
	c, plugin := startPod(t, render(t, "local", "hostPaths: [/srv/fast]"), "node")
	create := func() error {
		_, err := plugin.CreateVolume(t.Context(), createRequest("pvc-1", singleNode, map[string]string{"store": "fast"}))
		return err
	}
	require.ErrorContains(t, create(), `no store "fast"`)
	const config = "stores: {fast: {path: /srv/fast}}"
	c.Project(filesFolder, map[string]string{"config.yaml": config, "secrets.yaml": ""})
	c.AwaitLog("config reloaded")
	require.NoError(t, create())

	c.Project(filesFolder, map[string]string{"config.yaml": config, "secrets.yaml": "stores: ["})
	c.AwaitLog("reload rejected")
	require.NoError(t, create())
}
