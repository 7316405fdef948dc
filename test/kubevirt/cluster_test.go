package kubevirt

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/kube"
	"github.com/pannier-csi/pannier/test/lab"
)

// otherDriversRules are the rights that kubevirt-csi-driver's controller has in its namespace.
var otherDriversRules = []rule{
	{[]string{"cdi.kubevirt.io"}, []string{"datavolumes"}, []string{"get", "create", "delete"}},
	{[]string{"kubevirt.io"}, []string{"virtualmachines", "virtualmachineinstances"}, []string{"get", "list"}},
	{[]string{"subresources.kubevirt.io"}, []string{"virtualmachines/addvolume", "virtualmachines/removevolume"}, []string{"update"}},
	{[]string{"snapshot.storage.k8s.io"}, []string{"volumesnapshots"}, []string{"get", "create", "delete"}},
	{[]string{""}, []string{"persistentvolumeclaims"}, []string{"get", "patch"}},
}

func (cases) TheOtherDriversPodRoleAndVolumesKeepWorking(r *rig) {
	const (
		old, made = "pvc-0b1c2d3e-1111-4222-8333-444455556666", "pvc-aaaaaaaa-1111-4222-8333-444455556666"
		shot      = "snapshot-bbbbbbbb-1111-4222-8333-444455556666"
		account   = "/var/run/secrets/kubernetes.io/serviceaccount/"
	)
	r.useLoops()
	r.useAccount("other", otherDriversRules)
	pod := kube.NewContainer(r.T, "/csi")
	pod.Write(account+"token", r.token)
	pod.Write(account+"ca.crt", string(r.authority()))
	host, port, _ := strings.Cut(r.front.Listener.Addr().String(), ":")
	pod.Env = []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port, "INFRA_STORAGE_CLASS_ENFORCEMENT="}
	started := pod.Start("/csi/csi.sock", "--infra-cluster-namespace="+r.namespace, "--infra-cluster-labels="+labels,
		"--tenant-cluster-kubeconfig=/var/run/secrets/tenantcluster/value", "--run-node-service=false", "--run-controller-service=true", "--v=5")
	c := &plugin{ControllerClient: started, IdentityClient: started, r: r, ctx: r.Context()}
	info, err := c.GetPluginInfo(c.ctx, &csi.GetPluginInfoRequest{})
	require.NoError(r, err)
	require.Equal(r, "csi.kubevirt.io", info.GetName())

	// The other driver has plugged its volume in, and told the node nothing.
	uid := r.addDataVolume(old, ourLabels)
	plug := request{Add: options{Name: old, Disk: device{Name: old, Serial: uid}}}
	plug.Add.Disk.Disk.Bus, plug.Add.Source.DataVolume.Name, plug.Add.Source.DataVolume.Hotpluggable = "virtio", old, true
	r.with(func() { _, err = r.orderVM("a", plug) })
	require.NoError(r, err)
	a, b, volumeContext := r.node("a"), r.node("b"), map[string]string{"bus": "virtio", "serial": uid, "storage.kubernetes.io/csiProvisionerIdentity": "1"}
	require.NoError(r, a.tryMount(old, writer, nil, volumeContext))
	r.writeFile(a.target(old), "old")
	require.Equal(r, old, c.create(order(old, "bus", "virtio")))
	r.fails(c.tryAttach(old, "mgmt/b", writer), codes.FailedPrecondition, "still runs")
	a.unmount(old)
	c.detach(old, "mgmt/a")
	attached, err := c.ControllerPublishVolume(c.ctx, &csi.ControllerPublishVolumeRequest{VolumeId: old, NodeId: "mgmt/b", VolumeCapability: writer, VolumeContext: volumeContext})
	require.NoError(r, err)
	require.Equal(r, "virtio", mustList[instance](r, instances)["b"].Spec.Domain.Devices.Disks[0].Disk.Bus)
	r.requireFile(b.mount(old, writer, attached.GetPublishContext()), "old")
	b.unmount(old)
	c.detach(old, "mgmt/b")

	require.Equal(r, shot, c.snapshot(shot, old))
	created, err := c.CreateVolume(c.ctx, restoreOrder(made, shot))
	require.NoError(r, err)
	require.Equal(r, made, created.GetVolume().GetVolumeId())
	require.Subset(r, created.GetVolume().GetVolumeContext(), map[string]string{"bus": "scsi", "serial": mustList[object](r, dataVolumes)[made].Metadata.UID})
	_, err = c.expand(made, 2*usualSize)
	require.NoError(r, err)
	r.fails(c.tryCreate(order("db")), codes.PermissionDenied, `cannot list resource "datavolumes"`, "Role")
	require.Equal(r, []error{nil, nil, nil}, []error{c.removeSnapshot(shot), c.remove(old), c.remove(made)})
	require.Empty(r, mustList[object](r, dataVolumes), "nothing could find them in the trash")
	require.Empty(r, mustList[object](r, snapshots))
}

func (cases) ADeleteThatCouldNotBeUndoneIsRefused(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	r.awaitPhase(id, "Succeeded")
	r.useAccount("other", otherDriversRules)
	r.fails(p.remove(id), codes.PermissionDenied, "cannot go to the trash")
}

func getJSON[T any](p *plugin, path string) (answer T) {
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(p.log())
	require.NotNil(p.r, address, p.log())
	req, err := http.NewRequestWithContext(p.ctx, http.MethodGet, "http://"+address[1]+path, nil)
	require.NoError(p.r, err)
	req.Header.Set("Authorization", "Bearer "+httpToken)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(p.r, err)
	defer resp.Body.Close()
	require.NoError(p.r, json.NewDecoder(resp.Body).Decode(&answer))
	return answer
}

const httpToken = "0123456789abcdef0123456789abcdef"

func (cases) HealthNamesWhatIsWrongAndNoFaultPassesForAMissingVolume(r *rig) {
	require.NoError(r, os.WriteFile(r.kubeconfig+".http", []byte(httpToken), 0o600))
	p := r.start(launch{config: "takeoverAfter: 2s", args: []string{"--mode=controller", "--http-addr=127.0.0.1:0", "--http-token-path=" + r.kubeconfig + ".http"}})
	await := func(state volume.State, words string) {
		lab.Wait(r, words, func() error {
			h := getJSON[struct{ Stores []volume.Health }](p, "/status").Stores[0]
			return unless(h.State == state && strings.Contains(h.Reason, words), fmt.Sprint(h))
		})
	}
	await(volume.Passing, r.namespace)
	id := p.create(order("db"))
	p.attach(id, "a", writer)
	detail := getJSON[volume.Detail](p, "/status/volumes?store=default")
	require.Equal(r, "db", detail.Name)
	require.Equal(r, []volume.Hold{{Node: "a", Holder: "a", Use: "write"}}, detail.Holds)

	good := r.token
	r.useToken("expired-token")
	await(volume.Critical, "rejects the credentials")
	r.fails(p.remove(id), codes.PermissionDenied, "renew")
	r.useAccount("other", otherDriversRules)
	await(volume.Warning, "list datavolumes")
	r.useAccount("little", otherDriversRules[:2])
	await(volume.Critical, "update virtualmachines/addvolume")
	r.useToken(good)

	r.interceptWith(func(w http.ResponseWriter, req *http.Request, pass http.Handler) {
		req.URL.Path = strings.Replace(req.URL.Path, "cdi.kubevirt.io/v1beta1", "cdi.kubevirt.io/v9", 1)
		pass.ServeHTTP(w, req)
	})
	await(volume.Critical, "are installed")
	r.fails(p.remove(id), codes.FailedPrecondition, "does not serve")
	r.fails(p.tryDetach(id, "a"), codes.FailedPrecondition, "does not serve")

	r.interceptWith(func(_ http.ResponseWriter, req *http.Request, _ http.Handler) {
		select {
		case <-req.Context().Done():
		case <-r.Context().Done():
		}
	})
	r.fails(p.briefly().tryDetach(id, "a"), codes.Unavailable, "cannot reach")
	p.awaitProbe()
	r.intercept.Store(nil)
	p.detach(id, "a")
}

func (cases) AControllerThatCannotWorkDoesNotStart(r *rig) {
	require.Contains(r, r.refusal(launch{bare: true, args: []string{"--backend=kubevirt"}}), "infraClusterLabels is not set")
	require.Contains(r, r.refusal(launch{args: []string{"--infra-cluster-labels=prod"}}), "key=value")
	require.Contains(r, r.refusal(launch{args: []string{"--infra-cluster-kubeconfig=/none"}}), "/none")
	require.Contains(r, r.refusal(launch{env: []string{"INFRA_STORAGE_CLASS_ENFORCEMENT=allowLists: [a]"}}), `did you mean "allowList"`)
}
