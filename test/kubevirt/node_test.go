package kubevirt

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// node starts a VM's plugin, which knows nothing of the infrastructure cluster.
func (r *rig) node(vm string) *plugin {
	return r.start(launch{vm: vm, bare: true, args: []string{"--backend=kubevirt", "--mode=node"}})
}

func (r *rig) requireFile(dir, text string) {
	r.Helper()
	data, err := os.ReadFile(filepath.Join(dir, "file"))
	require.NoError(r, err)
	require.Equal(r, text, string(data))
}

func (r *rig) writeFile(dir, text string) {
	r.Helper()
	require.NoError(r, os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o644))
}

func (cases) DataFollowsItsVolumeAndItsCopies(r *rig) {
	r.useLoops()
	c, a, b := r.controller(), r.node("a"), r.node("b")
	id := c.create(order("db", "uid", "1234", "gid", "99", "fsType", "xfs"))
	dir := a.mount(id, writer, c.attach(id, "a", writer))
	info, err := os.Stat(dir)
	require.NoError(r, err)
	require.EqualValues(r, 1234, info.Sys().(*syscall.Stat_t).Uid)
	r.writeFile(dir, "first")
	a.unmount(id)
	c.detach(id, "a")
	snapshot, clone := c.snapshot("daily", id), c.create(cloneOrder("clone", id))
	_, err = c.expand(id, 600*mebibyte)
	require.NoError(r, err)

	dir = b.mount(id, writer, c.attach(id, "b", writer))
	r.requireFile(dir, "first")
	require.Greater(r, b.room(id), int64(500*mebibyte), "it grew while it was idle")
	r.writeFile(dir, "second")
	for _, copied := range []string{clone, c.create(restoreOrder("restored", snapshot))} {
		r.requireFile(b.mount(copied, writer, c.attach(copied, "b", writer)), "first")
		b.unmount(copied)
	}
	b.unmount(id)
}

func (cases) ADiskThatATaskHadRawIsNeverFormatted(r *rig) {
	r.useLoops()
	c, a := r.controller(), r.node("a")
	id := c.create(order("db"))
	c.attach(id, "a", rawWriter)
	c.detach(id, "a")
	for _, id := range []string{id, c.create(cloneOrder("clone", id)), c.create(restoreOrder("restored", c.snapshot("daily", id)))} {
		r.fails(a.tryMount(id, writer, c.attach(id, "a", writer), nil), codes.FailedPrecondition, "neither formatted nor mounted")
	}
}

func (cases) ANodeMountsNoDiskButTheOneWithTheSerial(r *rig) {
	r.useLoops()
	c, a := r.controller(), r.node("a")
	here, there := c.create(order("here")), c.create(order("there"))
	c.attach(here, "a", writer)
	r.fails(a.tryMount(there, writer, nil, nil), codes.InvalidArgument, "no serial number")
	r.fails(a.briefly().tryMount(there, writer, c.attach(there, "b", writer), nil), codes.Unavailable, "no disk with the serial number", "--vm-name")
}

func (cases) ANodeLearnsTheNameOfItsVM(r *rig) {
	provided, annotated, unknown := r.namespace+"-provided", r.namespace+"-annotated", r.namespace+"-unknown"
	r.post("/api/v1/nodes", `{"metadata":{"name":%q,"annotations":{"cluster.x-k8s.io/cluster-namespace":"ns"}},"spec":{"providerID":"kubevirt://one"}}`, provided)
	r.post("/api/v1/nodes", `{"metadata":{"name":%q,"annotations":{"csi.kubevirt.io/infra-vm-name":"two","csi.kubevirt.io/infra-vm-namespace":"ns"}}}`, annotated)
	r.post("/api/v1/nodes", `{"metadata":{"name":%q}}`, unknown)
	with := func(env string, args ...string) launch {
		return launch{bare: true, env: []string{"PANNIER_VM_NAME=" + env}, args: append(args, "--run-controller-service=false", "--tenant-cluster-kubeconfig="+r.cluster.Kubeconfig)}
	}
	for want, l := range map[string]launch{
		"ns/one": with("", "--node-name="+provided), "ns/two": with("", "--node-name", annotated),
		"flag": with("meta", "--vm-name=flag"), "meta": with("meta", "--node-id=host"), "host": with("${meta.kubevirt_vm}", "--node-id=host"),
	} {
		p := r.start(l)
		info, err := p.NodeGetInfo(p.ctx, &csi.NodeGetInfoRequest{})
		require.NoError(r, err)
		require.Equal(r, want, info.GetNodeId())
	}
	require.Contains(r, r.refusal(with("", "--node-name="+unknown)), "csi.kubevirt.io/infra-vm-name")
	require.Contains(r, r.refusal(with("", "--node-id=My Host")), "--vm-name")
}
