//go:build guest

package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

type (
	nfsServer   struct{ group }
	coarseNFS   struct{ group }
	kerberosNFS struct{ group }
)

func TestNFS3(t *testing.T) {
	runAlone(t, nfs("3"), coarseNFS{})
	testNFS(t, "3")
}

func TestNFS42(t *testing.T) {
	runAlone(t, nfs("4.2"), underConsul{})
	testNFS(t, "4.2")
}

func testNFS(t *testing.T, version string) {
	runAlone(t, nfs(version), stalledStore{})
	run(t, nfs(version), everyStore{}, sharedStore{}, posixStore{}, unlimited{}, fileServer{}, nfsServer{})
}

func TestKerberosNFS(t *testing.T) { run(t, nfs("4.2"), kerberosNFS{}) }

func nfs(version string) backend {
	return backend{
		kind: "nfs", emulated: true, apart: []string{"nosharecache"}, noXattrs: version == "3",
		newStore: func(r *rig) store { return r.newExport("/nfs", "vers="+version) },
		stallable: func(r *rig) (store, store, func() func()) {
			return r.newStore(r), r.newExport("/nfs", "vers=3").at(sparedHost), r.stallServers
		},
	}
}

func (r *rig) newExport(export string, options ...string) store {
	dir := r.newDir("/srv" + export)
	return store{
		keys: settings{"server": usualHost, "share": strings.TrimPrefix(dir, "/srv")}, options: options,
		root: dir, base: filepath.Join(dir, "pannier"),
	}
}

func (nfsServer) MountsAreHardAndOfTheVersionAskedFor(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	_, options := n.mount(v).options()
	require.Subset(r, options, []string{"hard", r.options[0]})

	_, options = n.mount(v.flagged("nfsvers=4.1,timeo=123,actimeo=600,acdirmax=5,newer,sloppy")).options()
	require.Subset(r, options, []string{"hard", "vers=4.1", "timeo=123", "acregmax=600", "acdirmax=5"})

	_, options = n.mount(n.create(volume{name: "plain", params: r.newExport("/nfs").keys})).options()
	require.Subset(r, options, []string{"hard", "vers=4.2"})
}

func (nfsServer) AServerWithTwoKindsOfAddressIsMountedByTheOneItExportsTo(r *rig) {
	r.store = r.newExport("/ipv4", r.options...).at("nas46.lab.test")
	n := r.start()
	n.holds(n.fill(volume{name: "db"}, "rows"), "rows")
}

func (nfsServer) ACopyHasWhatAnotherClientWroteAMomentAgo(r *rig) {
	r.options = append(r.options, "actimeo=600")
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	sub := filepath.Join(r.dataDir("rows"), "sub")
	for _, name := range []string{"first", "second"} {
		r.write(filepath.Join(sub, name), "")
		for i := range 2 { // the second leaves the listing in the client's cache
			n.create(volume{name: fmt.Sprint(name, i), cloneOf: v.id})
		}
		require.Len(r, r.glob(r.base, "volumes/*/*/data/sub", name), 3)
	}
}

func (nfsServer) OtherPluginsVolumesAndFilesWorkUnchanged(r *rig) {
	r.write(filepath.Join(r.root, "old", "rows"), "rows")
	r.write(filepath.Join(r.root, "v", "older", "rows"), "rows")
	share := r.keys["share"]
	n := r.start()
	for name, v := range map[string]volume{
		"csi-driver-nfs":                 {id: usualHost + "#" + share[1:] + "#old##", context: r.keys.with("subdir", "old", "mountPermissions", "0")},
		"csi-driver-nfs, context lost":   {id: usualHost + "#" + share[1:] + "#old##retain"},
		"csi-driver-nfs, registered":     {id: "any", context: r.keys.with("share", share+"/old/", "mountOptions", r.options[0])},
		"democratic-csi, node-manual":    {id: "any", context: r.keys.with("share", share+"/old", "node_attach_driver", "nfs", "provisioner_driver", "node-manual")},
		"democratic-csi, nfs-client":     {id: "older", context: r.keys.with("share", share+"/v/older", "node_attach_driver", "nfs", "provisioner_driver", "nfs-client", "provisioner_driver_instance_id", "")},
		"rocketduck, by a default store": {id: "old"},
	} {
		r.Log(name)
		v.name, v.flags = name, r.options
		n.holds(v, "rows")
	}

	n.fill(volume{name: "k8s", flags: r.options, params: r.keys.with("mountPermissions", "0777", "onDelete", "retain")}, "k8s")
	n.fill(volume{name: "duck", params: settings{"uid": "1000", "gid": "1000", "mode": "770"}}, "duck")
	require.EqualValues(r, 1000, r.stat(r.dataDir("duck")).Uid)
}

func (nfsServer) UnderRootSquashWhatCanWorkDoesAndTheRestSaysWhy(r *rig) {
	r.store = r.newExport("/squashed", r.options...)
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"onDelete": "purge"}}, "rows")
	restored := n.create(volume{name: "restored", snapshot: n.snapshot(v, "monday")})
	n.holds(restored, "rows")
	r.refused(n.createError(volume{name: "owned", params: settings{"uid": "1000"}}), codes.FailedPrecondition, "root_squash")

	m := n.mount(restored)
	require.NoError(r, asUser(1000, 1000, func() error { return os.WriteFile(m.path("theirs"), nil, 0o644) }))
	m.unmount()
	r.refused(n.createError(volume{name: "clone", cloneOf: restored.id}), codes.FailedPrecondition, "root_squash")
	require.ElementsMatch(r, []string{v.id, restored.id}, n.volumes())

	m = n.mount(v)
	m.write("locked/doomed", "")
	require.NoError(r, os.Chmod(m.path("locked"), 0o500))
	m.unmount()
	n.delete(v)
	r.awaitReclaim("doomed")
	n.delete(restored)
}

func (coarseNFS) WhatAppearsWithinOneTickOfTheServersClockIsFound(r *rig) {
	r.store = r.newExport("/coarse", "vers=3", "actimeo=0")
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	for _, path := range []string{r.base, filepath.Join(r.base, "store.json"), r.glob(r.base, "volumes/*")[0]} {
		r.eventually(func() error {
			// To the start of a tick, and past the second for which the node remembers the store.
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(2020 * time.Millisecond)))
			require.NoError(r, os.Rename(path, path+".aside"))
			before := r.stat(filepath.Dir(path)).Ctim
			err := n.claim(v).stage()
			require.NoError(r, os.Rename(path+".aside", path))
			if err == nil || r.stat(filepath.Dir(path)).Ctim != before {
				return errors.New("the node has not missed it within the tick")
			}
			return nil
		})
		n.holds(v, "rows")
	}
}

func (kerberosNFS) SecKrb5IsPassedThrough(r *rig) {
	r.store = r.newExport("/kerberized", "vers=4.2", "sec=krb5").at("nas.lab.test")
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	m := n.mount(v)
	_, options := m.options()
	require.Contains(r, options, "sec=krb5")
	m.unmount()
	n.holds(n.create(volume{name: "clone", cloneOf: v.id}), "rows")
	n.delete(v)
}
