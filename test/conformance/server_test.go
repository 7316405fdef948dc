//go:build guest

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/pannier-csi/pannier/test/sandbox"
)

type fileServer struct{ group } // stores that the plugin mounts from one of scripts/servers

const (
	// usualHost is where most stores are. The guest's servers answer on all of its loopback addresses.
	usualHost = "127.0.0.1"
	// sparedHost goes on answering while the others are stalled.
	sparedHost = "127.0.0.3"
	// pickyHost answers on the servers' second ports only.
	pickyHost = "127.0.0.9"
)

var lastTable atomic.Int32

// firewall adds a rule for the guest's own loopback traffic, until lift or the end of the case.
func (r *rig) firewall(rule string) (lift func()) {
	table := fmt.Sprint("conformance", lastTable.Add(1))
	r.command(fmt.Sprintf("table inet %s {\nchain in {\ntype filter hook input priority 0\n%s\n}\n}\n", table, rule), "nft", "-f", "-")
	lift = sync.OnceFunc(func() { r.command("", "nft", "delete", "table", "inet", table) })
	r.Cleanup(lift)
	return lift
}

// stallServers drops what is sent to any address but sparedHost, since NFS 4 reuses a connection to the same
// server at another address. The cases that use it run alone.
func (r *rig) stallServers() func() {
	return r.firewall("ip daddr != " + sparedHost + " tcp dport { 111, 445, 2049 } drop")
}

// at returns the store as reached by another name of its server.
func (s store) at(host string) store {
	s.keys = s.keys.with()
	for key, value := range s.keys {
		s.keys[key] = strings.Replace(value, usualHost, host, 1)
	}
	return s
}

// inline returns a volume file that needs no config to reach the store.
func (s store) inline(name string) volume {
	return volume{name: name, params: s.keys, flags: s.options, secrets: s.login}
}

// registered returns a volume file for `nomad volume register`.
func (s store) registered(name, id string, context settings) volume {
	return volume{name: name, id: id, context: context, flags: s.options, secrets: s.login}
}

// reboot loses all that a node had in memory and mounted, and its data folder too.
func (n *node) reboot() {
	n.die()
	require.NoError(n.r, sandbox.RemoveAll(n.path("data")))
	n.start()
}

func (fileServer) ParametersAloneReachAServerThatNeedsParticularOptions(r *rig) {
	r.firewall("ip daddr " + pickyHost + " tcp dport { 445, 2049 } reject with tcp reset")
	r.named = nil
	file := r.at(pickyHost).inline("db")
	file.flags = append(file.flags, map[string]string{"nfs": "port=12049", "smb": "port=1445"}[r.kind])
	n := r.start()
	v := n.fill(file, "rows")

	// These calls carry no mount flags, and nothing is left from the earlier ones.
	n.reboot()
	snapshot := n.snapshot(v, "monday")
	file.name, file.snapshot = "restored", snapshot
	file.params = file.params.with("onDelete", "purge")
	restored := n.create(file)
	n.holds(restored, "rows")

	n.reboot()
	n.delete(v)
	n.delete(restored)
	require.NoError(r, n.deleteSnapshotWith(snapshot, v.secrets))
	require.Empty(r, r.glob(r.base, "volumes/*/*/data"))
	require.Empty(r, r.glob(r.base, "snapshots/*/*/data"))
	r.eventually(func() error {
		if left := r.copies("rows"); len(left) != 2 {
			return fmt.Errorf("the trash should hold the volume and the snapshot, and holds %v", left)
		}
		return nil
	})
}

func (fileServer) RegisteredFoldersMountWithNoControllerAndAreNeverDeleted(r *rig) {
	r.write(filepath.Join(r.root, "photos", "cat"), "cat")
	r.write(filepath.Join(r.root, "music", "a,b", "song"), "song")
	n := r.start("--mode", "node")
	// People give many registered volumes one ID.
	whole := r.registered("whole", "nas", r.keys)
	photos := r.registered("photos", "nas", r.keys.with("subDir", "photos"))
	music := volume{name: "music", id: "nas", context: settings{"Store": "default", "subdir": "/music/a,b/"}}

	all, one := n.mount(whole), n.mount(photos.as(manyReaders))
	require.Equal(r, "cat", all.read("photos/cat"))
	require.Equal(r, "cat", one.read("cat"))
	n.holds(music, "song")
	n.unmountAll()

	absent := r.registered("absent", "nas", r.keys.with("subDir", "phtos"))
	require.ErrorContains(r, n.mountError(absent), "phtos")
	require.NoDirExists(r, filepath.Join(r.root, "phtos"))
	r.refused(n.mountError(r.registered("escape", "nas", r.keys.with("subDir", "../x"))), codes.InvalidArgument, "subDir")

	controller := r.start("--mode", "controller")
	require.NoError(r, controller.validate(photos))
	require.Error(r, controller.validate(absent))
	controller.delete(volume{id: "nas", secrets: r.login})
	r.refused(controller.tryDelete(volume{id: "photos", secrets: r.login}), codes.FailedPrecondition, "deregister")
	require.Equal(r, "cat", r.read(filepath.Join(r.root, "photos", "cat")))
}

func (fileServer) ARegisteredFolderHasOneWritingNode(r *rig) {
	r.top["takeoverAfter"] = unhurried
	require.NoError(r, os.Chmod(r.newDir(r.root), 0o777))
	folder := r.names(r.root)[0]
	first, second := r.start("--mode", "node"), r.start("--mode", "node")
	v := volume{name: "db", id: "db", context: settings{"store": "default", "subDir": folder}}
	require.NoError(r, first.mount(v).touch())
	r.refused(second.mountError(v), codes.FailedPrecondition, first.id)
}

func (fileServer) VolumesShareOneMountOfTheirServer(r *rig) {
	n := r.start()
	n.mount(n.create(volume{name: "first"}))
	cached := r.mountsBelow(n.path("data"))
	n.mount(n.create(volume{name: "second"}).flagged("noexec"))
	n.restart()
	n.mount(n.create(volume{name: "third"}).as(singleReader))
	require.Len(r, cached, 1)
	require.Equal(r, cached, r.mountsBelow(n.path("data")))
}

func (fileServer) HostNamesAndIPv6Work(r *rig) {
	r.named = nil
	n := r.start()
	for i, host := range []string{"nas.lab.test", "nas6.lab.test", "[::1]"} {
		name := fmt.Sprint("v", i)
		v := n.fill(r.at(host).inline(name), name)
		require.Equal(r, name, r.read(filepath.Join(r.dataDir(name), name)))
		n.delete(v)
	}
}

func (fileServer) AWrongAddressIsNamed(r *rig) {
	r.named = nil
	n := r.start()
	missing := r.inline("db")
	missing.params = settings{}
	for key, value := range r.keys {
		missing.params[key] = strings.NewReplacer("/nfs/", "/absent/", "/share/", "/absent/").Replace(value)
	}
	errs := together(2, func(i int) error { return n.createError([]volume{missing, r.at("absent.lab.test").inline("db")}[i]) })
	require.ErrorContains(r, errs[0], "/absent")
	require.ErrorContains(r, errs[1], "absent.lab.test")
	r.refused(n.createError(volume{name: "db"}), codes.InvalidArgument, map[string]string{"nfs": "server", "smb": "source"}[r.kind])
	require.Empty(r, r.mountsBelow(n.path("data")))
}

func (fileServer) AStaleMountHealsAtTheNextPublish(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	old, kept := n.mount(v), n.mount(v)

	// As after a restore from backup: the same names, and every file handle new.
	r.command("", "cp", "-a", r.root, r.root+".new")
	require.NoError(r, kept.publish()) // the client now has the old folder in its cache
	require.NoError(r, os.Rename(r.root, r.root+".old"))
	require.NoError(r, os.Rename(r.root+".new", r.root))
	require.NoError(r, os.RemoveAll(r.root+".old"))

	m := n.mount(v)
	require.Equal(r, "rows", m.read("rows"))
	m.write("after", "healed")
	require.Equal(r, "healed", r.read(filepath.Join(r.dataDir("rows"), "after")))
	old.unmount()

	require.NoError(r, kept.publish())
	require.Len(r, r.mountsBelow(kept.target), 1)
	require.Equal(r, "healed", kept.read("after"))
	n.unmountAll()
	r.eventually(func() error { return n.tryDelete(v) })
}

func (fileServer) AReloadMovesAStoreOffADeadServer(r *rig) {
	const deadHost = "127.0.0.8"
	r.firewall("ip daddr " + deadHost + " tcp dport { 111, 445, 2049 } drop")
	alive := r.store
	r.store, r.top["callTimeout"] = r.at(deadHost), "3s"
	n, get := r.startWatched()
	r.gaveUp(n.createError(volume{name: "db"}))
	r.awaitState(get, critical)

	r.store, r.top["callTimeout"] = alive, "8m"
	n.reload()
	r.eventually(func() error { return n.createError(volume{name: "db"}) })
	r.awaitState(get, passing)
}

func (fileServer) AnInlineStoreIsNotCalledSickAfterARestart(r *rig) {
	r.named = nil
	n, get := r.startWatched()
	n.mount(n.create(r.inline("db")))
	n.restart()
	r.awaitState(get, passing)
}

// The values of the metric store_state, which are also the states of the store's check in Consul.
const passing, critical = 0, 2

func (r *rig) awaitState(get func(string) string, state int) {
	r.Helper()
	r.eventually(func() error {
		if line := regexp.MustCompile(`store_state\{.*`).FindString(get("/metrics")); !strings.HasSuffix(line, fmt.Sprint(" ", state)) {
			return fmt.Errorf("the store's state is not %d: %q", state, line)
		}
		return nil
	})
}
