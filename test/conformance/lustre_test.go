package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// lustreStore is the cases that hold on a real file system and on the stand-in, and the ways to look into each.
type lustreStore struct {
	group
	layoutAttribute, pool string
	project               func(r *rig, path string) string
	limit                 func(r *rig, project string) (kibibytes int)
}

const zoneKey = "topology.exa.csi.ddn.com/zone"

// lustreAt is the folder dir of the file system that is mounted on root.
func lustreAt(fileSystem, root, dir string) store {
	return store{keys: settings{"exaFS": fileSystem + strings.TrimPrefix(dir, root)}, root: dir, base: filepath.Join(dir, "pannier")}
}

// spareProjects returns the first of some numbers that nothing else on a real file system is likely to use.
func spareProjects() int { return 3_000_000_000 + 100*rand.IntN(10_000_000) }

func (r *rig) attribute(path, name string) string {
	r.Helper()
	value := make([]byte, 4096)
	n, err := unix.Getxattr(path, name, value)
	require.NoError(r, err, "%s of %s", name, path)
	return string(value[:n])
}

func (n *node) lustreClients() []string { return n.r.mountsBelow(n.path("data", "run")) }

// purgeAll frees the case's projects, which a real file system would keep.
func (n *node) purgeAll() {
	for _, node := range n.r.nodes {
		node.unmountAll()
	}
	for _, id := range n.volumes() {
		n.r.eventually(func() error { return n.tryDelete(volume{id: id}) })
	}
	n.cli("trash", "purge", "--all")
}

func (l lustreStore) EachVolumeHasAProjectThatGrowsAndGoesWithTheData(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", least: 64*mebibyte + 1, params: settings{"enforceSize": "true"}}, "rows")
	require.Equal(r, "true", v.context["sizeEnforced"])
	project := l.project(r, r.dataDir("rows"))
	require.Equal(r, 64<<10+1, l.limit(r, project))
	_, err := n.expand(v, 96*mebibyte)
	require.NoError(r, err)
	require.Equal(r, 96<<10, l.limit(r, project))

	own := l.project(r, n.mount(n.create(volume{name: "clone", cloneOf: v.id, least: 128 * mebibyte})).target)
	require.NotEqual(r, project, own)
	require.Equal(r, 128<<10, l.limit(r, own))

	n.delete(v)
	require.Equal(r, 96<<10, l.limit(r, project), "the trash can still give it back")
	n.purgeAll()
	require.Zero(r, l.limit(r, project))
	require.Zero(r, l.limit(r, own))
}

func (l lustreStore) ControllersOfDifferentStoresNeverShareAProject(r *rig) {
	const count = 6
	first := spareProjects()
	r.addStore("second")
	controllers := []*node{r.start(), r.start()}
	file := func(i int) volume {
		return volume{name: fmt.Sprint("v", i), least: int64(8+i) * mebibyte, params: settings{
			"store": []string{"default", "second"}[i%2], "minProjectId": fmt.Sprint(first), "maxProjectId": fmt.Sprint(first + count - 1),
		}}
	}
	made := make([]volume, count)
	// A controller may find the last number contested and give up, but never takes one that is another's.
	together(count, func(i int) error { return controllers[i%2].createError(file(i)) })
	var projects, want []string
	for i := range count {
		made[i] = controllers[i%2].create(file(i))
		m := controllers[0].mount(made[i])
		projects, want = append(projects, l.project(r, m.target)), append(want, fmt.Sprint(first+i))
		require.Equal(r, (8+i)<<10, l.limit(r, projects[i]))
		m.unmount()
	}
	require.ElementsMatch(r, want, projects)

	n := controllers[0]
	r.refused(n.createError(file(count)), codes.ResourceExhausted, "maxProjectId")
	n.delete(made[0])
	r.refused(n.createError(volume{name: "chosen", least: mebibyte, params: settings{"projectId": projects[0]}}), codes.FailedPrecondition, "projectId", "trash")
	n.cli("trash", "purge", "--all")
	r.eventually(func() error { return n.createError(file(count)) })
	require.Equal(r, (8+count)<<10, l.limit(r, projects[0]))
	n.purgeAll()
}

func (l lustreStore) LayoutsAreSetAndCopiesKeepThem(r *rig) {
	r.keys["layout"] = "-E 4M -c 1 -E -1 -c -1"
	n := r.start()
	// The rest of a layout is the server's to fill in.
	stripes := func(path string) string { return r.attribute(path, l.layoutAttribute)[24:30] }
	const twoOf128K, oneOf64K = "\x00\x00\x02\x00\x02\x00", "\x00\x00\x01\x00\x01\x00"
	progressive := r.attribute(n.mount(n.create(volume{name: "usual"})).target, l.layoutAttribute)
	require.Equal(r, "\xd0\x0b\xd6\x0b", progressive[:4])

	v := n.create(volume{name: "db", params: settings{"stripeCount": "2", "stripeSize": "128KiB"}})
	m := n.mount(v)
	require.Equal(r, twoOf128K, stripes(m.target))
	pooled := r.attribute(n.mount(n.create(volume{name: "pooled", params: settings{"stripeCount": "1", "stripeSize": "64k", "stripePool": l.pool}})).target, l.layoutAttribute)
	require.Contains(r, pooled, l.pool)
	require.NoError(r, os.Mkdir(m.path("dir"), 0o755))
	require.NoError(r, unix.Setxattr(m.path("dir"), l.layoutAttribute, []byte(progressive), 0))
	require.NoError(r, unix.Mknod(m.path("narrow"), unix.S_IFREG|0o644, 0))
	require.NoError(r, unix.Setxattr(m.path("narrow"), l.layoutAttribute, []byte(pooled), 0))
	m.write("narrow", "rows")

	for top, copied := range map[string]volume{
		twoOf128K: {name: "restored", snapshot: n.snapshot(v, "monday")},
		oneOf64K:  {name: "clone", cloneOf: v.id, params: settings{"stripeCount": "1", "stripeSize": "64K"}},
	} {
		m := n.mount(n.create(copied))
		require.Equal(r, top, stripes(m.target))
		require.Equal(r, oneOf64K, stripes(m.path("narrow")))
		require.Contains(r, r.attribute(m.path("narrow"), l.layoutAttribute), l.pool)
		require.Equal(r, "rows", m.read("narrow"))
		require.Equal(r, progressive[:128], r.attribute(m.path("dir"), l.layoutAttribute)[:128])
	}
	r.refused(n.createError(volume{name: "db", params: settings{"stripeCount": "1"}}), codes.AlreadyExists, "parameters")
	r.refused(n.createError(volume{name: "typo", params: settings{"stripePool": "nosuchpool"}}), codes.InvalidArgument, "nosuchpool")
	require.Len(r, n.volumes(), 5)
}

func (lustreStore) StoresShareOneClientUnlessAVolumeAsksForItsOwn(r *rig) {
	r.addStore("second")
	n := r.start()
	n.mount(n.create(volume{name: "db"}))
	n.restart()
	n.mount(n.create(volume{name: "other", params: settings{"store": "second"}}))
	require.Len(r, n.lustreClients(), 1)

	for i, params := range []settings{{"bindMount": "false"}, {"bindMount": "false"}, {"mountOptions": "localflock"}} {
		v := n.create(volume{name: fmt.Sprint("own", i), params: params})
		v.context = nil
		n.mount(v).write("rows", "rows")
		require.Len(r, n.lustreClients(), 2+i)
	}
	m := n.mount(n.create(volume{name: "frozen", params: settings{"mountOptions": "ro,noexec"}}))
	flags, _ := m.options()
	require.Subset(r, flags, []string{"ro", "noexec"})
}

func (lustreStore) WhatCannotBeDoneIsRefusedByName(r *rig) {
	n := r.start()
	for key, value := range (settings{
		"compression": "lz4", "encryption": "true", "kms.provider": "kmip", "kms.endpoint": "kms.example.com:5696", "kms.key": "10",
		"snapshotCompression": "true", "pccPurgeHighUsage": "90", "pccPurgeInterval": "30", "hotNodes": "true", "exaParams": "timeout=1",
		"stripeSize": "1000", "stripeCount": "many", "layout": "-E 4M -c 1", "projectId": "4294967295", "configName": "exa9", "exaFS": "127.0.0.99@tcp:testfs",
	}) {
		r.refused(n.createError(volume{name: "db", params: settings{key: value}}), codes.InvalidArgument, key)
	}
	for _, key := range []string{"passphrase", "KMIP_CLIENT_KEY"} {
		r.refused(n.createError(volume{name: "db", secrets: settings{key: canary}}), codes.InvalidArgument, key, "DDN")
	}
	require.Empty(r, n.volumes())

	v := n.create(volume{name: "db", params: settings{"compression": "false", "encryption": "False"}})
	for _, key := range []string{"snapshotFolder", "snapshotUtility", "snapshotMd5Verify"} {
		_, err := n.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "monday", SourceVolumeId: v.id, Parameters: settings{key: "true"}})
		r.refused(err, codes.InvalidArgument, key, "DDN")
	}
	_, err := n.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "monday", SourceVolumeId: v.id, Parameters: r.keys.with("mountPoint", "/exa")})
	require.NoError(r, err)
	r.refused(n.mountError(v.flagged("device=0@lo:/other")), codes.InvalidArgument, "another server")
	r.refused(n.mountError(v.flagged("nosuchoption")), codes.InvalidArgument, "mount option")
}

func (lustreStore) AWrongFileSystemOrTuningIsNamedAndLeavesNoMount(r *rig) {
	n := r.start()
	servers, path, _ := strings.Cut(r.keys["exaFS"], ":/")
	address, _, _ := strings.Cut(servers, "@")
	r.refused(n.createError(volume{name: "db", params: settings{"exaFS": servers + ":/wrongfs"}}), codes.FailedPrecondition, "no file system of that name")
	r.refused(n.createError(volume{name: "db", params: settings{"exaFS": address + "@tcp7:/" + path}}), codes.InvalidArgument, "LNet network")
	for key, params := range map[string]settings{
		"exaParams": {"exaParams": "osc.*.no_such_setting=1"}, "pccCache": {"hotNodes": "true", "pccCache": r.dir + "/missing"},
	} {
		r.refused(n.mountError(n.create(volume{name: key, params: params})), codes.FailedPrecondition, key)
	}
	require.Len(r, n.lustreClients(), 1)
}

// asDDN starts a node with the flags of DDN's manifests, and a config file of its kind with the stores exa1 and exa2.
func (r *rig) asDDN(role string, second store, env ...string) *node {
	n := r.prepare()
	n.env = env
	r.write(n.path("config.yaml"), strings.ReplaceAll(fmt.Sprintf(`exascaler_map:
  exa1:
    mountPoint: /exaFS   # on the host
    exaFS: %s
    zone: west
    v1xCompatible: true
    volumeDirPermissions: 0750

  exa2:
    mountPoint: /exaFS-east
    tempMountPoint: /tmp/exa
    exaFS: %s/made-on-demand
    defaultMountOptions: noexec,flock
    zone: east
debug: true
`, r.keys["exaFS"], second.keys["exaFS"]), "\n", "\r\n"))
	n.launch(n.program(
		"--nodeid="+n.id, "--endpoint=unix:/"+n.path("csi.sock"), "--role="+role, "--config-path="+n.path("config.yaml"), "--data-dir="+n.path("data"),
	))
	return n
}

func (lustreStore) DDNsFlagsConfigAndZonesWork(r *rig) {
	second := r.newStore(r)
	controller, n := r.asDDN("controller", second), r.asDDN("node", second, "PANNIER_ZONE=east")
	info, err := n.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	require.NoError(r, err)
	require.Equal(r, n.id, info.GetNodeId())
	require.Equal(r, map[string]string{zoneKey: "east"}, info.GetAccessibleTopology().GetSegments())

	v := controller.create(volume{name: "db", params: settings{"exaMountUid": "1015", "exaMountGid": "1016"}})
	require.Empty(r, v.topology, "a cluster that gives its nodes no zones could never place it")
	n.mount(v).write("rows", "rows")
	stat := r.stat(r.dataDir("rows"))
	require.Equal(r, []uint32{1015, 1016, 0o750}, []uint32{stat.Uid, stat.Gid, stat.Mode & 0o777})
	controller.awaitLog("[DEBUG]")

	inZone := func(name, zone string, params settings) (*csi.CreateVolumeResponse, error) {
		req := volume{name: name, params: params}.request()
		req.AccessibilityRequirements.Requisite = []*csi.Topology{{Segments: settings{zoneKey: zone}}}
		return controller.CreateVolume(ctx, req)
	}
	asked, err := inZone("asked", "east", nil)
	require.NoError(r, err)
	for _, topology := range [][]*csi.Topology{asked.GetVolume().GetAccessibleTopology(), controller.create(volume{name: "keyed", params: settings{"zone": "east"}}).topology} {
		require.Len(r, topology, 1)
		require.Equal(r, map[string]string{zoneKey: "east"}, topology[0].GetSegments())
	}
	controller.create(volume{name: "named", params: settings{"configName": "Exa2"}})
	require.Len(r, r.glob(second.root, "made-on-demand/pannier/volumes/*"), 3)
	_, err = inZone("nowhere", "north", nil)
	r.refused(err, codes.ResourceExhausted, "north")
	_, err = inZone("torn", "west", settings{"configName": "exa2"})
	r.refused(err, codes.ResourceExhausted, "west", "east")

	// A parameter overrides its entry's address, and the entry's other settings still hold.
	m := n.mount(controller.create(volume{name: "moved", params: settings{"configName": "exa2", "exaFS": second.keys["exaFS"]}}))
	flags, _ := m.options()
	require.Contains(r, flags, "noexec")
	require.Len(r, r.glob(second.base, "volumes/moved-*"), 1)
}

func (l lustreStore) DDNsStaticVolumesMountWhereTheyAreAndAreNeverDeleted(r *rig) {
	n := r.asDDN("monolith", r.newStore(r))
	static := func(entry, below, folder string, context settings) volume {
		id := entry + ":" + strings.ReplaceAll(r.keys["exaFS"], ":", ";") + below + ":/mnt:" + folder
		return volume{name: filepath.Base(folder), id: id, context: context}
	}
	r.write(filepath.Join(r.root, "web", "rows"), "rows")
	r.write(filepath.Join(r.root, "class", "web", "pages"), "pages")
	n.holds(static("exa1", "", "/web", nil), "rows")
	n.holds(static("gone", "", "/web", nil), "rows")
	n.holds(static("exa1", "", "/web", settings{"configName": "exa1", "mountPoint": "/exa"}), "rows")
	n.holds(static("exa1", "/class", "/web", nil), "pages")
	n.holds(volume{name: "old", id: "web"}, "rows")
	require.EqualValues(r, 0o755, r.stat(filepath.Join(r.root, "class", "web")).Mode&0o777)
	r.refused(n.tryDelete(static("exa1", "", "/web", nil)), codes.FailedPrecondition, "deregister")

	project := fmt.Sprint(spareProjects())
	r.refused(n.mountError(static("exa1", "", "/web", settings{"projectId": project})), codes.FailedPrecondition, "lfs project -p "+project)
	r.refused(n.mountError(static("exa1", "", "/new", nil)), codes.NotFound)
	m := n.mount(static("exa1", "", "/new", settings{"createStaticDir": "true", "projectId": project, "exaMountUid": "1001"}))
	require.Equal(r, project, l.project(r, m.target))
	require.NoError(r, asUser(1001, 1001, func() error { return os.WriteFile(m.path("mine"), nil, 0o644) }))
	require.FileExists(r, filepath.Join(r.root, "new", "mine"))
}
