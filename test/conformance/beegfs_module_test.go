package conformance

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

type beegfsModule struct{ group } // what needs the stand-in, to break a part of BeeGFS or to see what it was given

func (beegfsModule) EachFailureOfTheModuleIsNamed(r *rig) {
	for broken, want := range map[string]struct {
		code  codes.Code
		words []string
	}{
		"down/module":  {codes.FailedPrecondition, []string{"kernel module beegfs", "modprobe"}},
		"down/helperd": {codes.FailedPrecondition, []string{"beegfs-helperd is down"}},
		"down/mgmtd":   {codes.Unavailable, []string{"management server is unreachable", beegfsHost}},
		"down/meta":    {codes.Unavailable, []string{"metadata server"}},
		"down/storage": {codes.Unavailable, []string{"storage server"}},
		"ports/all":    {codes.FailedPrecondition, []string{"UDP ports", "taken"}},
	} {
		r.fake().add(broken, "")
		n := r.start()
		r.refused(n.createError(volume{name: "db"}), want.code, want.words...)
		require.Empty(r, n.clientMounts())
		n.stop()
		require.NoError(r, os.Remove(r.fake().path(broken)))
	}
}

func (beegfsModule) AKeyOfTheOtherVersionIsNamed(r *rig) {
	n := r.asVendor("config: {beegfsClientConf: {connDisableIPv6: true}}")
	n.start()
	r.refused(n.createError(volume{name: "db", params: r.keys}), codes.FailedPrecondition, `"connDisableIPv6"`, "beegfsClientConf")
}

func (beegfsModule) ATakenPortIsPassedOver(r *rig) {
	r.fake().add("ports/first", "")
	r.start().create(volume{name: "db"})
	require.NoFileExists(r, r.fake().path("ports/first"))
}

func (beegfsModule) WithNoModuleThePluginStartsAndSaysSo(r *rig) {
	r.write(r.fake().path("proc/filesystems"), "nodev\ttmpfs\n")
	n := r.asVendor("")
	n.start()
	n.awaitLog("modprobe beegfs")
}

func (beegfsModule) NoProgramRunsUnlessAPatternIsAskedFor(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"permissions/mode": "2775"}}, "rows")
	n.create(volume{name: "restored", snapshot: n.snapshot(v, "monday")})
	n.delete(v)
	require.NoFileExists(r, r.fake().path("calls"))
}

func (beegfsModule) TheClientGetsTheTemplateUnderTheConfig(r *rig) {
	f := r.fake()
	r.write(f.path("filter"), "192.0.2.0/24\n")
	r.write(f.path("beegfs-client.conf"), "sysMgmtdHost =\r\nconnClientPortUDP = 8004\r\nlogType = helperd\r\nconnAuthFile =\r\n"+
		"connTcpOnlyFilterFile = "+f.path("filter")+"\r\nlogLevel = 3\r\nconnMaxInternodeNum = 12")
	n := r.asVendor("config:\n  connInterfaces: [ib0, eth0]\n  beegfsClientConf:\n    logLevel: 2\n    connClientPortUDP: 8004\n")
	n.start()
	n.create(volume{name: "db", params: r.keys})
	conf, client := r.clientSettings()
	require.Subset(r, conf, settings{"sysMgmtdHost": beegfsHost, "logLevel": "2", "logType": "syslog", "connMaxInternodeNum": "12"})
	require.NotEqual(r, "8004", conf["connClientPortUDP"])
	require.Equal(r, "ib0\neth0\n", r.read(filepath.Join(client, "connInterfacesFile")))
	require.Equal(r, "192.0.2.0/24\n", r.read(filepath.Join(client, "connTcpOnlyFilterFile")))
}

func (beegfsModule) AFileSystemWithNoSecretMountsIfTheConfigSaysSo(r *rig) {
	require.NoError(r, os.Remove(r.fake().path("servers", beegfsHost, "secret")))
	n := r.asVendor("config: {beegfsClientConf: {connDisableAuthentication: true}}")
	r.write(n.path("connauth.yaml"), "")
	n.start()
	n.holds(n.fill(volume{name: "db", params: r.keys.with("sysMgmtdHost", "localhost")}, "rows"), "rows")
}

func (beegfsModule) Version8GetsItsOwnProgramAndTheCertificate(r *rig) {
	f := r.fake()
	f.add("version8", "")
	f.add("servers/"+beegfsHost+"/cert", "-----BEGIN CERTIFICATE-----\n")
	r.write(f.path("beegfs-client.conf"), "connClientPort = 8004\nconnMgmtdPort = 8008\nconnAuthFile = /absent/conn.auth\n")
	n := r.asVendor("config: {grpcPort: 9010, beegfsClientConf: {connMgmtdPortTCP: 9008}}")
	r.write(n.path("certs.yaml"), "- sysMgmtdHost: "+beegfsHost+"\n  tlsCert: -----BEGIN CERTIFICATE-----\n")
	n.flags = append(n.flags, "--tlscerts-path", n.path("certs.yaml"))
	n.start()
	n.create(volume{name: "db", params: r.keys.with("stripePattern/chunkSize", "512k", "stripePattern/numTargets", "4", "stripePattern/storagePoolID", "1")})
	require.Regexp(r, `^beegfs --mgmtd-addr=127.0.0.1:9010 .* entry set --chunk-size=524288 --num-targets=4 --pool=1 /`, r.read(f.path("calls")))
	conf, _ := r.clientSettings()
	require.Equal(r, "9008", conf["connMgmtdPortUDP"])
}

func (beegfsModule) AReloadWithANewSecretTakesANewClientAndLeavesMountsAlone(r *rig) {
	r.rotateOnStandIn((*node).reload)
}

func (beegfsModule) ARestartWithANewSecretTakesANewClientAndLeavesMountsAlone(r *rig) {
	r.rotateOnStandIn((*node).restart)
}

func (r *rig) rotateOnStandIn(tell func(*node)) {
	n := r.asVendor("")
	n.start()
	v := n.fill(volume{name: "db", params: r.keys}, "rows")
	old := n.mount(v)

	r.write(r.fake().path("servers", beegfsHost, "secret"), canary+"\n")
	n.setConnAuth(settings{"connAuth": canary})
	tell(n)
	r.eventually(func() error {
		if clients := n.clientMounts(); len(clients) != 2 {
			return fmt.Errorf("the clients are %v", clients)
		}
		return nil
	})
	n.holds(v, "rows")
	require.Equal(r, "rows", old.read("rows"))
	old.unmount()
	n.delete(v)
}

func (beegfsModule) HealthFollowsTheClientsTargetStates(r *rig) {
	r.top["takeoverAfter"] = "3s"
	n, get := r.startWatched()
	n.create(volume{name: "db"})
	n.restart()
	_, client := r.clientSettings()
	const second = "[Target ID: 2] @ beegfs-storage node2 [ID: 2]: Probably-offline / Good \n"
	states := filepath.Join(client, "storage_target_state")

	r.write(states, fmt.Sprintf(healthyTargets, "storage")+second)
	awaitPage(r, get, `"warning"`, "target 2 of beegfs-storage node2")
	r.write(states, second)
	awaitPage(r, get, `"critical"`, "Probably-offline")
	r.write(states, fmt.Sprintf(healthyTargets, "storage"))
	awaitPage(r, get, `"passing"`)
}
