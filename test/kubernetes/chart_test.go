//go:build linux

package kubernetes

import (
	"encoding/base64"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend"
)

var update = flag.Bool("update", false, "rewrite jobs/kubernetes/manifests")

// Versions of Helm differ in the empty lines that they print.
var emptyLines = regexp.MustCompile(`\n\s*\n`)

func TestThePlainManifestsAreWhatTheChartRenders(t *testing.T) {
	eachExample(t, func(t *testing.T, name string) {
		text, err := tryRender(t, name, "")
		require.NoError(t, err)
		text = "# Generated from values/" + name + ".yaml by `go test ./test/kubernetes -run Manifests -update`.\n" + emptyLines.ReplaceAllString(text, "\n")
		path := filepath.Join(home, "manifests", name+".yaml")
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		}
		written, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, text, string(written))
	})
}

func TestEveryBackEndHasAnExample(t *testing.T) {
	for _, name := range backend.Names() {
		found, err := filepath.Glob(home + "/values/" + name + "*.yaml")
		require.NoError(t, err)
		require.NotEmpty(t, found, name)
	}
}

func TestAPodHasOnlyTheSidecarsThatItsBackEndNeeds(t *testing.T) {
	const snapshots = "snapshots: {enabled: true}"
	for _, c := range []struct {
		example, more string
		want          map[string]string
	}{
		{"local", "", map[string]string{"node": "registrar provisioner"}},
		{"image", snapshots, map[string]string{"node": "registrar provisioner snapshotter"}},
		{"nfs", snapshots, map[string]string{"node": "registrar", "controller": "provisioner resizer snapshotter"}},
		{"smb", "", map[string]string{"node": "registrar", "windows": "registrar", "controller": "provisioner resizer"}},
		{"iscsi", "", map[string]string{"node": "registrar", "controller": "provisioner attacher resizer"}},
		{"kubevirt-tenant", "", map[string]string{"node": "registrar"}},
		{"kubevirt-tenant", tenantController, map[string]string{"node": "registrar", "controller": "provisioner attacher resizer"}},
		{"kubevirt-infra", "", map[string]string{"controller": "provisioner attacher resizer"}},
	} {
		got := map[string]string{}
		for role, pod := range render(t, c.example, c.more).pods() {
			got[role] = pod.sidecars()
		}
		require.Equal(t, c.want, got, c.example)
	}
}

func TestTheSidecarsInTheInfraClusterWorkOnTheTenant(t *testing.T) {
	all := render(t, "kubevirt-infra", "kubevirt: {tenantNamespace: storage}")
	for _, sidecar := range all.pods()["controller"].Containers[1:] {
		require.Subset(t, sidecar.Args, []string{"--kubeconfig=/etc/kubeconfig/value", "--leader-election-namespace=storage"})
	}
	for _, kind := range []string{"CSIDriver", "StorageClass", "ClusterRole"} {
		require.Empty(t, all.first(kind).Kind)
	}
}

func TestAPodsGroupDoesNotReownAClusterFileSystem(t *testing.T) {
	for example, policy := range map[string]string{"beegfs": "None", "lustre": "None", "image": "File"} {
		require.Equal(t, policy, render(t, example, "").first("CSIDriver").Spec.FSGroupPolicy, example)
	}
}

func TestAPasswordReachesTheSecretAsItWasTyped(t *testing.T) {
	const password = `0770 # {{ .Release.Name }} "$(NODE_NAME)": \n`
	secret := render(t, "nfs", "secrets: {stores: {default: {password: '"+password+"'}}}").first("Secret")
	text, err := base64.StdEncoding.DecodeString(secret.Data["secrets.yaml"])
	require.NoError(t, err)
	file := documents[struct{ Stores map[string]map[string]string }](t, string(text))
	require.Equal(t, password, file[0].Stores["default"]["password"])
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"nfs", `image: ""`, "make image"},
		{"nfs", "backend: zfs", "backend"},
		{"nfs", "kubeletdir: /data/kubelet", "kubeletdir"},
		{"nfs", "config: {stores: {default: {mode: 0770}}}", "mode"},
		{"nfs", "storageClasses: {fast: {parameters: {mode: 0770}}}", "mode"},
		{"nfs", "secrets: {stores: {default: {password: 007}}}", "password"},
		{"nfs", "sidecars: {provisioner: example.com:5000/csi-provisioner}", "provisioner"},
		{"nfs", "existingConfigMap: mine", "keep one"},
		{"nfs", "windows: {enabled: true}", "smb alone"},
		{"local", "backend: nfs", "config.stores.default"},
		{"local", "backend: iscsi", "controller.nodeSelector"},
		{"iscsi", "controller: {replicas: 2}", "controller.replicas"},
		{"smb", `windows: {image: ""}`, "Dockerfile.windows"},
		{"kubevirt-tenant", "kubevirt: {kubeconfig: {secret: infra}}", "kubevirt.labels"},
	} {
		_, err := tryRender(t, c[0], c[1])
		require.Error(t, err, c[1])
		require.Contains(t, strings.TrimPrefix(err.Error(), "helm template"), c[2])
	}
}
