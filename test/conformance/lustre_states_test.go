package conformance

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func (r *rig) lustreIs(state string) (undo func()) {
	path := r.fakeLustre().path("state", state)
	r.write(path, "")
	return func() { require.NoError(r, os.Remove(path)) }
}

func (r *rig) lustreCalls(program string) (calls []string) {
	for line := range strings.Lines(r.read(r.fakeLustre().path("calls"))) {
		if call, ok := strings.CutPrefix(strings.TrimSpace(line), program+" "); ok {
			calls = append(calls, call)
		}
	}
	return calls
}

func (lustreStandIn) ALimitThatTheServersDoNotEnforceSaysSo(r *rig) {
	r.lustreIs("unenforced")
	unlimited{}.ASizeThatIsNotEnforcedSaysSo(r)
	require.Len(r, r.names(r.fakeLustre().path("limits")), 1, "the volume has its limit all the same, and the refused one has none")
}

func (lustreStandIn) ServersWithoutProjectsStillHoldVolumes(r *rig) {
	r.lustreIs("unaccounted")
	unlimited{}.ASizeThatIsNotEnforcedSaysSo(r)
	r.refused(r.nodes[0].createError(volume{name: "chosen", least: mebibyte, params: settings{"projectId": "7"}}), codes.FailedPrecondition, "projectId")
}

func (lustreStandIn) AnOlderServersLimitIsSetToZero(r *rig) {
	r.lustreIs("before2.15")
	n := r.start()
	n.delete(n.create(volume{name: "db", least: mebibyte, params: settings{"projectId": "7"}}))
	n.cli("trash", "purge", "--all")
	require.Equal(r, "0", r.read(r.fakeLustre().path("limits", "7")))
}

func (lustreStandIn) AMissingModuleAndAStoppedServerAreNamed(r *rig) {
	for state, words := range map[string]string{"nomodule": "modprobe lustre", "down": "server is unreachable"} {
		undo := r.lustreIs(state)
		n := r.start()
		require.ErrorContains(r, n.createError(volume{name: "db"}), words)
		undo()
		r.eventually(func() error { return n.createError(volume{name: "db"}) })
	}
}

func (lustreStandIn) TheKernelGetsAddressesForNamesAndEveryFailoverServer(r *rig) {
	r.keys["exaFS"] = strings.Replace(r.keys["exaFS"], fakeServer, "LocalHost@tcp0,192.0.2.7@o2ib1:192.0.2.2", 1)
	n := r.start()
	n.fill(volume{name: "db", least: mebibyte, params: settings{"stripeCount": "2"}}, "rows")
	require.Equal(r, []string{"flock,user_xattr,device=127.0.0.1@tcp,192.0.2.7@o2ib1:192.0.2.2@tcp:/testfs"}, r.lustreCalls("mount"))
	require.Empty(r, r.lustreCalls("lctl"))
}

func (lustreStandIn) OnlyAControllerUsesTheManagementAddress(r *rig) {
	r.named = nil
	controller, n := r.start("--role=controller"), r.start("--role=node")
	v := controller.create(volume{name: "db", params: r.keys.with("managementIp", "192.0.2.9@tcp2,192.0.2.9@tcp3")})
	n.mount(v).unmount()
	r.eventually(func() error { return controller.tryDelete(v) })

	// The nodes see the tenant's folder as the whole file system.
	require.NoError(r, os.Symlink(r.root, r.fakeLustre().path("fs", "tenant")))
	v = controller.create(volume{name: "mapped", params: settings{"exaFS": fakeServer + ":/tenant"}, secrets: settings{"managementExaFs": r.keys["exaFS"]}})
	n.mount(v).write("rows", "rows")
	require.Len(r, r.copies("rows"), 1)
	var devices []string
	for _, call := range r.lustreCalls("mount") {
		devices = append(devices, strings.TrimPrefix(call, "flock,user_xattr,device="))
	}
	require.Equal(r, []string{"192.0.2.9@tcp2,192.0.2.9@tcp3:/testfs", fakeServer + ":/testfs", fakeServer + ":/testfs", fakeServer + ":/tenant"}, devices)
}

func (lustreStandIn) ANodeSetsUpItsCacheOnceAndAControllerNever(r *rig) {
	cache := r.newDir(r.dir)
	r.keys = r.keys.with("hotNodes", "true", "pccCache", cache+"/")
	controller, n := r.start("--mode=controller"), r.start("--mode=node")
	v := controller.create(volume{name: "db", params: settings{"pccAutocache": "projid={500 501}", "exaParams": "osc.*.checksums=0"}})
	require.Empty(r, r.lustreCalls("lctl"))
	n.mount(v)
	n.restart()
	n.mount(v)
	require.Equal(r, []string{
		"set_param osc.testfs-*" + fakeInstance + ".checksums=0",
		"set_param llite.testfs-*" + fakeInstance + ".pcc=add " + r.glob(cache, "pannier-*")[0] + " projid={500 501} roid=1 ropcc=1",
	}, r.lustreCalls("lctl"))
}

func (lustreStandIn) ACopyHasNoneOfItsSourcesPrivateAttributes(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", least: mebibyte}, "rows")
	private := []string{"trusted.lov", "trusted.lma", "trusted.link", "trusted.som"}
	for _, name := range append(private, "trusted.mine") {
		require.NoError(r, unix.Setxattr(filepath.Join(r.dataDir("rows"), "rows"), name, []byte("x"), 0))
	}
	m := n.mount(n.create(volume{name: "restored", snapshot: n.snapshot(v, "monday")}))
	require.Equal(r, "x", r.attribute(m.path("rows"), "trusted.mine"))
	for _, name := range private {
		_, err := unix.Getxattr(m.path("rows"), name, nil)
		require.ErrorIs(r, err, unix.ENODATA, name)
	}
}

func (lustreStandIn) AnOlderClientIsTunedToo(r *rig) {
	r.lustreIs("before2.15")
	n := r.start()
	n.mount(n.create(volume{name: "db", params: settings{"exaParams": "osc.*.checksums=0"}}))
	require.Equal(r, []string{"set_param osc.testfs-*" + fakeInstance + ".checksums=0"}, r.lustreCalls("lctl"))
}

func (lustreStandIn) AProjectIsClaimedWhereFoldersAreStriped(r *rig) {
	r.lustreIs("striped")
	n := r.start()
	m := n.mount(n.create(volume{name: "db", least: mebibyte, params: settings{"projectId": "7"}}))
	require.Equal(r, "7", projectOf(m.target))
}
