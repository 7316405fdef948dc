package conformance

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// beegfsStore is for the stand-in and for a real file system alike.
type beegfsStore struct {
	group
	// pattern returns the chunk size and the target count that new files in a mounted volume get.
	pattern func(*mount) (chunkSize, targets string)
}

const (
	beegfsHost      = "127.0.0.1"
	otherBeeGFSHost = "127.0.0.2"
)

func TestBeeGFSStandIn(t *testing.T) {
	t.Parallel()
	b := backend{
		kind: "beegfs", noXattrs: true, noACLs: true,
		newStore: func(r *rig) store { return r.newStandInStore(beegfsHost, r.dir) },
		stallable: func(r *rig) (store, store, func() func()) {
			disk := r.newDisk("rw", "mkfs.ext4", "-q")
			return r.newStandInStore(otherBeeGFSHost, disk), r.newStore(r), func() func() {
				r.command("", "fsfreeze", "--freeze", disk)
				return sync.OnceFunc(func() { r.command("", "fsfreeze", "--unfreeze", disk) })
			}
		},
	}
	asked := func(m *mount) (string, string) {
		flags := flagValues(strings.Fields(m.n.r.read(m.n.r.fake().path("calls"))))
		return flags["--chunksize"], flags["--numtargets"]
	}
	run(t, b, everyStore{}, sharedStore{}, posixStore{}, unlimited{}, stalledStore{}, beegfsStore{pattern: asked}, beegfsModule{})
}

func (r *rig) fake() fakeBeeGFS { return fakeBeeGFS(r.useStandIn("beegfs-ctl", "beegfs")) }

// newStandInStore returns a new folder of the file system at host, which is made in parent if it is new.
func (r *rig) newStandInStore(host, parent string) store {
	f := r.fake()
	root := f.path("servers", host, "root")
	if !f.has("servers", host) {
		f.add("dev/kmsg", "")
		f.add("proc/filesystems", "nodev\tbeegfs\n")
		f.add("servers/"+host+"/secret", labPassword+"\n")
		require.NoError(r, os.Symlink(r.newDir(parent), root))
		r.write(f.path("beegfs-client.conf"), "# The host's own template stays out of it.\n")
		r.fileFlags = []string{"--client-conf-template-path", f.path("beegfs-client.conf")}
	}
	root, err := filepath.EvalSymlinks(root)
	require.NoError(r, err)
	dir, err := os.MkdirTemp(root, "d")
	require.NoError(r, err)
	require.NoError(r, os.Chmod(dir, 0o777))
	return beegfsAt(host, root, dir, labPassword+"\n")
}

// beegfsAt describes the store in dir, which is below the mounted root of the file system at host.
func beegfsAt(host, root, dir, secret string) store {
	return store{
		keys:  settings{"sysMgmtdHost": host, "volDirBasePath": strings.TrimPrefix(dir, root)},
		login: settings{"connAuth": base64.StdEncoding.EncodeToString([]byte(secret)), "encoding": "base64"},
		root:  dir, base: filepath.Join(dir, "pannier"),
	}
}

// asVendor prepares a node with only what a job for beegfs-csi-driver gives: no store, and the secret by host.
func (r *rig) asVendor(config string) *node {
	r.named = nil
	n := r.prepare()
	n.flags = []string{"--config-path", n.path("vendor.yaml"), "--connauth-path", n.path("connauth.yaml")}
	r.write(n.path("vendor.yaml"), config)
	n.setConnAuth(r.login)
	return n
}

func (n *node) setConnAuth(login settings) {
	n.r.write(n.path("connauth.yaml"), string(encode(n.r, []settings{login.with("sysMgmtdHost", n.r.keys["sysMgmtdHost"])})))
}

func (n *node) clientMounts() []string { return n.r.mountsBelow(n.path("data")) }

func (r *rig) vendorID(name string) string {
	return "beegfs://" + r.keys["sysMgmtdHost"] + r.keys["volDirBasePath"] + "/" + name
}

func (beegfsStore) TheVendorsCommandLineAndVolumeFileWork(r *rig) {
	n := r.asVendor("config:\n  beegfsClientConf:\n    connUseRDMA: true\n")
	socketDir := n.dir
	n.launch(n.program(append(append(n.flags, r.fileFlags...), "--driver-name=beegfs.csi.netapp.com", "--cs-data-dir="+filepath.Join(socketDir, "cs"),
		"--v=5", "--endpoint=unix:/"+n.path("csi.sock"), "--node-id=node-0", "--node-unstage-timeout=60", "--logtostderr", "--data-dir", n.path("data"))...))

	base := r.keys.with("volDirBasePath", strings.TrimPrefix(r.keys["volDirBasePath"], "/")+"/nomad/vol/")
	r.base = filepath.Join(r.root, "nomad", "vol", "pannier")
	v := n.fill(volume{name: "db", params: base.with("permissions/uid", "1000", "permissions/gid", "2000")}, "rows")
	n.fill(volume{name: "team", params: base.with("permissions/mode", "2770")}, "team")
	rows := r.stat(r.dataDir("rows"))
	require.Equal(r, []uint32{1000, 2000, 0o777}, []uint32{rows.Uid, rows.Gid, rows.Mode & 0o7777})
	require.EqualValues(r, 0o2770, r.stat(r.dataDir("team")).Mode&0o7777)
	require.EqualValues(r, 0o755, r.stat(filepath.Join(r.root, "nomad")).Mode&0o7777)
	require.NoDirExists(r, filepath.Join(socketDir, "cs"))
	n.holds(n.create(volume{name: "restored", params: base, snapshot: n.snapshot(v, "monday")}), "rows")
	n.delete(v)
}

func (beegfsStore) TheVendorsVolumesMountWhereTheyAreAndAreNeverDeleted(r *rig) {
	r.write(filepath.Join(r.root, "old vol", "rows"), "rows")
	n := r.asVendor("")
	n.start()
	old := volume{name: "old vol", id: r.vendorID("old%20vol"), params: r.keys}
	require.NoError(r, n.validate(old))
	n.holds(old, "rows")
	n.holds(volume{name: "with a context", id: old.id, context: r.keys}, "rows")

	whole := volume{name: "whole", id: "beegfs://" + r.keys["sysMgmtdHost"] + "/", mode: manyReaders}
	m := n.mount(whole)
	require.Equal(r, "rows", m.read(r.keys["volDirBasePath"]+"/old vol/rows"))
	require.Error(r, m.touch())

	r.refused(n.mountError(volume{name: "absent", id: r.vendorID("absent")}), codes.NotFound, "absent")
	r.refused(n.tryDelete(old), codes.FailedPrecondition, "deregister")
	r.refused(n.tryDelete(whole), codes.FailedPrecondition, "deregister")
	r.refused(n.createError(old), codes.FailedPrecondition, "subDir")
	n.holds(n.create(volume{name: "old vol", params: r.keys.with("subDir", "old vol")}), "rows")
	require.Len(r, n.clientMounts(), 1)
}

func (beegfsStore) NodesThatShareAnIDStillHaveOneWriter(r *rig) {
	r.top["takeoverAfter"] = unhurried
	r.write(filepath.Join(r.root, "old", "rows"), "rows")
	first, second := r.start("--node-id", "node-0"), r.start("--node-id", "node-0")
	for _, v := range []volume{first.create(volume{name: "db"}), {name: "old", id: r.vendorID("old")}} {
		m := first.mount(v)
		r.refused(second.mountError(v), codes.FailedPrecondition, "one writing node")
		r.refused(second.tryDelete(v), codes.FailedPrecondition)
		m.unmount()
		second.mount(v)
	}
}

func (beegfsStore) OneClientServesEveryFolderAndOutlivesThePlugin(r *rig) {
	other := r.newStore(r)
	n := r.start()
	first := n.mount(n.create(volume{name: "first"}))
	clients := n.clientMounts()
	n.mount(n.create(volume{name: "second", params: other.keys}).flagged("noexec", "cfgFile=/ignored"))
	n.restart()
	third := n.mount(n.create(volume{name: "third", params: other.keys.with("volDirBasePath", other.keys["volDirBasePath"]+"/deeper")}))
	require.Len(r, clients, 1)
	require.Equal(r, clients, n.clientMounts())
	require.Equal(r, r.stat(first.target).Dev, r.stat(third.target).Dev)
	n.unmountAll()
	require.Empty(r, r.glob(other.base, "volumes/*/*/holds/*"))
}

func (beegfsStore) AWrongSecretIsNamedAndAReloadMendsIt(r *rig) {
	n := r.asVendor("")
	n.setConnAuth(settings{"connAuth": canary})
	n.start()
	file := volume{name: "db", params: r.keys}
	require.ErrorContains(r, n.createError(file), "rejects the secret")
	require.Empty(r, n.clientMounts())

	n.setConnAuth(r.login)
	n.reload()
	r.eventually(func() error { return n.createError(file) })

	r.write(n.path("connauth.yaml"), "\n")
	n.reload()
	n.awaitLog("lost all its secrets")
	n.mount(n.create(file))
}

func (beegfsStore) TheSecretIsOnNoDiskAndGoesToNoOtherServer(r *rig) {
	secret, err := base64.StdEncoding.DecodeString(r.login["connAuth"])
	require.NoError(r, err)
	n := r.start()
	n.mount(n.create(volume{name: "db", params: settings{"stripePattern/numTargets": "1"}}))
	for _, path := range append(r.ownFiles(n.path("data")), r.ownFiles(r.root)...) {
		require.NotContains(r, readIfThere(path), string(secret), path)
	}
	for _, fd := range n.proc("fd/*") {
		target, _ := os.Readlink(fd) // it may have been closed since
		require.NotContains(r, target, "memfd")
	}
	r.refused(n.createError(volume{name: "astray", params: r.keys.with("sysMgmtdHost", "127.0.0.77")}), codes.FailedPrecondition, "no connAuth secret", "--connauth-path")
}

func (g beegfsStore) AStripePatternIsSetOrNoVolumeIsMade(r *rig) {
	n := r.start()
	file := volume{name: "db", params: settings{"stripePattern/chunkSize": "1m", "stripePattern/numTargets": "1"}}
	chunkSize, targets := g.pattern(n.mount(n.create(file)))
	require.Equal(r, []string{"1048576", "1"}, []string{chunkSize, targets})

	file.params["stripePattern/chunkSize"] = "1Mi"
	n.create(file)
	file.params["stripePattern/chunkSize"] = "2m"
	r.refused(n.createError(file), codes.AlreadyExists)
	r.refused(n.createError(volume{name: "odd", params: settings{"stripePattern/chunkSize": "100k"}}), codes.InvalidArgument, "power of two")
	r.refused(n.createError(volume{name: "pool", params: settings{"stripePattern/storagePoolID": "64000"}}), codes.FailedPrecondition, "pool", "stripePattern")
	require.Len(r, n.volumes(), 1)
	require.Empty(r, r.names(filepath.Join(r.base, "work")))
}

func (beegfsStore) AnInterfaceThatTheHostLacksIsNamed(r *rig) {
	n := r.asVendor("config:\n  connInterfaces: [absent0]\n")
	n.start()
	r.refused(n.createError(volume{name: "db", params: r.keys}), codes.FailedPrecondition, "connInterfaces")
}

// clientSettings returns the settings of the only client that the stand-in has mounted, and its folder in proc.
func (r *rig) clientSettings() (settings, string) {
	clients := r.glob(r.fake().path("proc/fs/beegfs/*"))
	require.Len(r, clients, 1)
	return readClientConf(r.read(filepath.Join(clients[0], "config"))), clients[0]
}

func awaitPage(r *rig, get func(string) string, words ...string) {
	r.Helper()
	r.eventually(func() error {
		page := get("/status")
		for _, word := range words {
			if !strings.Contains(page, word) {
				return fmt.Errorf("/status does not say %q: %s", word, page)
			}
		}
		return nil
	})
}
