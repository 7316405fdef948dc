//go:build linux

// Package commandline runs the real binary with the arguments, environment and mounts that other drivers are deployed with.
package commandline

import (
	"cmp"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/test/kube"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	nomadSocket = "/opt/nomad/data/client/csi/monolith/beegfs0"
	democratic  = "--csi-version=1.5.0 --driver-config-file=/secrets/config.yml --server-socket=/csi/csi.sock "
)

// deployment is how a driver is started, and what Pannier must make of that.
type deployment struct {
	args, folders string
	env           []string // that of a pod, unless set
	files         map[string]string
	socket        string // /csi/csi.sock unless set

	name, backend, mode, nodeID string
	ignored                     string
}

var democraticEnv = []string{"NOMAD_ALLOC_ID=1", "CSI_NODE_ID=worker"}

var deployments = map[string]deployment{
	"beegfs-csi-driver as a Nomad monolith": {
		args: "--driver-name=beegfs.csi.netapp.com --client-conf-template-path=/host/etc/beegfs/beegfs-client.conf --cs-data-dir=" + nomadSocket +
			" --config-path=/local/config.yaml --connauth-path=/secrets/connauth.yaml --v=5 --endpoint=unix:/" + nomadSocket + "/csi.sock --node-id=node-0",
		env: []string{"NOMAD_ALLOC_ID=1"}, folders: nomadSocket + " /host /local/csi", socket: nomadSocket + "/csi.sock",
		files: map[string]string{
			"/host/etc/beegfs/beegfs-client.conf": "connUseRDMA = false\nsysMgmtdHost =\n",
			"/local/config.yaml":                  "config: {beegfsClientConf: {connUseRDMA: true}}",
			"/secrets/connauth.yaml":              "- {connAuth: word, sysMgmtdHost: 127.0.0.1}",
		},
		name: "beegfs.csi.netapp.com", backend: "beegfs", mode: "monolith", nodeID: "node-0", ignored: "cs-data-dir",
	},
	"democratic-csi as a Nomad node for NFS": {
		args: democratic + "--csi-name=org.democratic-csi.nfs --log-level=info --csi-mode=node",
		env:  democraticEnv, folders: "/csi /local/csi",
		files: map[string]string{"/secrets/config.yml": "driver: zfs-generic-nfs\nsshConnection: {host: 127.0.0.1, port: 22}\n"},
		name:  "org.democratic-csi.nfs", backend: "nfs", mode: "node", nodeID: "worker", ignored: "csi-version",
	},
	"democratic-csi as a Nomad node for iSCSI": {
		args: democratic + "--csi-name=org.democratic-csi.iscsi --log-level=info --csi-mode=node",
		env:  democraticEnv, folders: "/csi /local/csi /host /run/udev",
		files: map[string]string{"/secrets/config.yml": "driver: zfs-generic-iscsi\n"},
		name:  "org.democratic-csi.iscsi", backend: "iscsi", mode: "node", nodeID: "worker", ignored: "csi-version",
	},
	"democratic-csi in both modes": {
		args: democratic + "--csi-name home-smb --log-level=verbose --csi-mode=controller --csi-mode=node",
		env:  democraticEnv, folders: "/csi /local/csi",
		files: map[string]string{"/secrets/config.yml": "driver: smb-client\r\nsmb:\r\n  shareHost: 127.0.0.1\r\n  shareBasePath: apps/nomad\r\n  dirPermissionsUser: root\r\n"},
		name:  "home-smb", backend: "smb", mode: "monolith", nodeID: "worker", ignored: "csi-version",
	},
	"DDN's driver as a Kubernetes node": {
		args: "--nodeid=worker --endpoint=unix://csi/csi.sock --role=node", folders: "/csi /config /host /var/lib/kubelet/pods",
		files: map[string]string{"/config/exascaler-csi-file-driver-config.yaml": "exascaler_map: {exa1: {mountPoint: /exaFS, exaFS: '127.0.0.1@tcp:/fs'}}"},
		name:  "exa.csi.ddn.com", backend: "lustre", mode: "node", nodeID: "worker",
	},
	"KubeVirt's driver as a controller in the infrastructure cluster": {
		args: "--endpoint=unix:///var/lib/csi/sockets/pluginproxy/csi.sock --infra-cluster-namespace=vms --infra-cluster-labels=tenant=blue " +
			"--tenant-cluster-kubeconfig=/var/run/secrets/tenantcluster/value --run-node-service=false --run-controller-service=true --v=5",
		env:     []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "INFRA_STORAGE_CLASS_ENFORCEMENT=allowAll: true\nallowDefault: true\n"},
		folders: "/var/lib/csi/sockets/pluginproxy /var/run/secrets/tenantcluster", socket: "/var/lib/csi/sockets/pluginproxy/csi.sock",
		name: "csi.kubevirt.io", backend: "kubevirt", mode: "controller",
	},
	"csi-driver-smb as a node, with the flags that it has on Windows": {
		args:    "--v=5 --drivername=smb.csi.k8s.io --endpoint=unix:///csi/csi.sock --nodeid=worker --enable-get-volume-stats=true --remove-smb-mapping-during-unmount=true",
		folders: "/csi /var/lib/kubelet",
		name:    "smb.csi.k8s.io", backend: "smb", mode: "monolith", nodeID: "worker", ignored: "enable-get-volume-stats remove-smb-mapping-during-unmount",
	},
	"csi-driver-smb with its other flags and no name": {
		args: "--endpoint=unix:///csi/csi.sock --nodeid=worker --metrics-address=127.0.0.1:29644 --kubeconfig= --krb5-prefix=krb5cc_ " +
			"--krb5-cache-directory=/var/lib/kubelet/kerberos/ --enable-windows-host-process=false --default-ondelete-policy=",
		folders: "/csi",
		name:    "smb.csi.k8s.io", backend: "smb", mode: "monolith", nodeID: "worker", ignored: "enable-windows-host-process krb5-prefix kubeconfig",
	},
	"csi-driver-nfs with single dashes": {
		args: "-v=5 -nodeid worker -endpoint=unix:///csi/csi.sock -drivername=nfs.csi.k8s.io -mount-permissions=0 -working-mount-dir=/tmp " +
			"-default-ondelete-policy=delete -use-tar-command-in-snapshot -enable-snapshot-compression=true -logtostderr",
		folders: "/csi",
		name:    "nfs.csi.k8s.io", backend: "nfs", mode: "monolith", nodeID: "worker",
		ignored: "enable-snapshot-compression logtostderr use-tar-command-in-snapshot working-mount-dir",
	},
}

func (d deployment) container(t *testing.T) *kube.Container {
	c := kube.NewContainer(t, strings.Fields(d.folders)...)
	if d.env != nil {
		c.Env = d.env
	}
	for path, text := range d.files {
		c.Write(path, text)
	}
	return c
}

func TestAnotherDriversDeploymentWorksAsItStands(t *testing.T) {
	api := httptest.NewTLSServer(http.NotFoundHandler())
	defer api.Close()
	authority := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}))
	for title, d := range deployments {
		t.Run(title, func(t *testing.T) {
			c := d.container(t)
			c.ServiceAccount(api.URL, authority, "token")
			plugin := c.Start(cmp.Or(d.socket, "/csi/csi.sock"), strings.Fields(d.args)...)
			info, err := plugin.GetPluginInfo(t.Context(), &csi.GetPluginInfoRequest{})
			require.NoError(t, err)
			require.Equal(t, d.name, info.GetName())
			require.Contains(t, c.Log(), "backend="+d.backend+" mode="+d.mode)

			_, err = plugin.ControllerGetCapabilities(t.Context(), &csi.ControllerGetCapabilitiesRequest{})
			require.Equal(t, d.mode == "node", status.Code(err) == codes.Unimplemented, err)
			node, err := plugin.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
			require.Equal(t, d.mode == "controller", status.Code(err) == codes.Unimplemented, err)
			require.Contains(t, node.GetNodeId(), d.nodeID)

			require.Equal(t, len(strings.Fields(d.ignored)), strings.Count(c.Log(), "ignoring a flag"), c.Log())
			for flag := range strings.FieldsSeq(d.ignored) {
				require.Regexp(t, "flag=--"+flag+` because="\w`, c.Log())
			}
			require.NoDirExists(t, c.Path("/var/lib/pannier"), "that would go with the container")
		})
	}
}

func TestTheSocketGetsThePermissionsThatWereAskedFor(t *testing.T) {
	d := deployments["democratic-csi as a Nomad node for NFS"]
	c := d.container(t)
	c.Start("/csi/csi.sock", strings.Fields(d.args+" --server-socket-permissions-mode=0666")...)
	info, err := os.Stat(c.Path("/csi/csi.sock"))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o666), info.Mode().Perm())
}

func TestTheVersionFlagsPrintTheVersion(t *testing.T) {
	c := kube.NewContainer(t)
	for _, args := range []string{"--ver", "-version", "--nodeid=worker --version"} {
		out, err := c.Run(strings.Fields(args)...)
		require.NoError(t, err)
		require.Regexp(t, `^pannier \S+$`, out)
	}
}

func TestWhatCannotBeHonouredIsRefusedInOneLine(t *testing.T) {
	const nfs = democratic + "--csi-name=nfs "
	for _, bad := range []struct{ args, file, want string }{
		{args: "--nodeid=worker --drivername=files.example.com", want: "add --backend"},
		{args: "--csi-name=nfs-and-smb", want: "add --backend"},
		{args: "--backend=nfs --role=node", want: "--role belongs to the lustre back end"},
		{args: "--drivername=nfs.csi.k8s.io --krb5-cache-directory=/tmp", want: "belongs to the smb back end"},
		{args: "--backend=nfs --node-id=a --nodeid=b", want: "keep one"},
		{args: "--run-node-service=false --run-controller-service=false", want: "keep one"},
		{args: "--run-node-service=perhaps", want: "write true or false"},
		{args: "--krb5-prefix=ticket_", want: "krb5cc_"},
		{args: "--mount-permissions=511", want: "leading zero"},
		{args: "--backend=nfs --default-ondelete-policy=shred", want: "retain or archive"},
		{args: "--backend=nfs --server-port=50051", want: "unknown flag --server-port"},
		{args: "--backend=nfs --csi-version=0.3.0", want: "1.x"},
		{args: nfs + "--csi-mode=node --csi-mode=agent", want: "controller, node or both"},
		{args: nfs + "--csi-mode=controller", file: "driver: freenas-api-nfs", want: "keep democratic-csi as the controller"},
		{args: nfs + "--csi-mode=node", file: "driver: zfs-generic-nvmeof", want: "cannot serve"},
		{args: nfs + "--csi-mode=node", file: "stores: {}", want: "--config-path"},
		{args: nfs + "--csi-mode=node", file: "driver: node-manual\nnode: {mount: {mount_flags: 'vers=3,password=Canary'}}", want: "holds a password"},
		{args: nfs + "--csi-mode=node", file: "driver: node-manual\nhttpConnection: {password: *Canary}", want: "not valid YAML"},
	} {
		c := deployment{folders: "/csi", files: map[string]string{"/secrets/config.yml": bad.file}}.container(t)
		c.Env = append(c.Env, "CSI_ENDPOINT=/csi/csi.sock")
		out, err := c.Run(strings.Fields(bad.args)...)
		require.Error(t, err, bad.args)
		require.Contains(t, out, bad.want)
		require.NotRegexp(t, "\n|Canary", out)
	}
}
