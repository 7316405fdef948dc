//go:build guest

package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

type (
	exportedDisk struct{ group } // disks of Pannier's own controller
	cutOffDisk   struct{ group } // likewise, where the firewall or the whole target changes
	ext4Growth   struct{ group } // it takes CAP_SYS_RESOURCE, which a host of tests may lack
)

func TestISCSI(t *testing.T) {
	t.Run("Alone", func(t *testing.T) { runAlone(t, iscsi(), cutOffDisk{}) })
	t.Run("Together", func(t *testing.T) { run(t, iscsi(), everyStore{}, exportedDisk{}, existingLUN{}, ext4Growth{}) })
	t.Run("Image", func(t *testing.T) { run(t, images(func(*rig) string { return "/srv" }), ext4Growth{}) })
	// Last, since the host's multipathd then takes an interest in every disk.
	t.Run("Multipath", func(t *testing.T) { runAlone(t, iscsi(), multipathed{}) })
}

var lastPortal atomic.Int32

// newPortal returns an address of the loopback that no other case uses.
func newPortal() string { return fmt.Sprint("127.0.1.", lastPortal.Add(1)) }

func iscsi() backend {
	return backend{kind: "iscsi", disks: true, attaches: true, emulated: true, newStore: func(r *rig) store {
		dir := r.newDir("/srv")
		return store{keys: settings{"path": dir, "portal": newPortal()}, root: dir, base: dir}
	}}
}

func (ext4Growth) Ext4GrowsWhileMountedAndAfterGrowingIdle(r *rig) {
	r.checkGrowth(volume{name: "db", least: 200 * mebibyte})
}

func (r *rig) split() (controller, first, second *node) {
	// Node IDs made from an allocation's index are the same on every node.
	return r.start("--mode", "controller"), r.start("--mode", "node", "--node-id", "twin"), r.start("--mode", "node", "--node-id", "twin")
}

func (exportedDisk) ASecondNodeIsRefusedWhileTheFirstLives(r *rig) {
	controller, first, second := r.split()
	v := controller.create(volume{name: "db"})
	require.Empty(r, v.topology)
	writer := first.mount(v)
	writer.write("rows", "rows")
	controller.restart()
	for _, mode := range []accessMode{singleWriter, singleReader, manyReaders} {
		r.refused(second.mountError(v.as(mode)), codes.FailedPrecondition, "twin", "alive")
	}
	r.refused(writer.unexport(), codes.FailedPrecondition, "still logged in")
	r.refused(controller.tryDelete(v), codes.FailedPrecondition, "in use")
	writer.unmount()
	second.holds(v, "rows")
}

func (exportedDisk) OfTwoControllersThatRaceOneExports(r *rig) {
	nodes := []*node{r.start(), r.start()}
	v := nodes[0].create(volume{name: "db"})
	mounts := []*mount{nodes[0].claim(v), nodes[1].claim(v)}
	errs := together(2, func(i int) error { return mounts[i].attach() })
	require.NotEqual(r, errs[0] == nil, errs[1] == nil, "%v", errs)
	require.Len(r, r.exports(), 1)
}

func (exportedDisk) ReadersShareADiskThatTheTargetProtects(r *rig) {
	controller, first, second := r.split()
	v := controller.create(volume{name: "db"})
	writer := first.mount(v)
	writer.write("rows", "rows")
	writer.unmount()
	before := r.stat(r.image(v)).Mtim
	one, two := first.mount(v.as(manyReaders)), second.mount(v.as(manyReaders))
	require.Equal(r, "rows rows", one.read("rows")+" "+two.read("rows"))
	require.Equal(r, "1\n", r.read(r.glob(r.exports()[0], "../../acls/*/lun_0/write_protect")[0]))
	r.refused(first.mountError(v), codes.FailedPrecondition, "alive")
	require.Equal(r, before, r.stat(r.image(v)).Mtim)
}

func (exportedDisk) AReaderIsRefusedADiskWhoseJournalIsNotEmpty(r *rig) {
	controller, n, _ := r.split()
	m := n.mount(controller.create(volume{name: "db"}))
	m.write("rows", "")
	require.NoError(r, patch(m.path("rows"), 0, "rows"))
	clone := controller.create(volume{name: "clone", cloneOf: m.v.id})
	r.refused(n.mountError(clone.as(manyReaders)), codes.FailedPrecondition, "journal", "single-node-writer")
	n.holds(clone, "rows")
	n.holds(clone.as(manyReaders), "rows")
}

func (exportedDisk) AnAttachOutlastsAStoreThatStallsForAWhile(r *rig) {
	r.top["callTimeout"] = "90s"
	disk := r.newDisk("rw", "mkfs.xfs", "-q")
	r.keys["path"] = disk
	n := r.start()
	m := n.claim(n.create(volume{name: "db"}))
	r.command("", "fsfreeze", "--freeze", disk)
	exporting := background(m.export)
	time.Sleep(24 * time.Second) // longer than the fifth of callTimeout after which a store counts as stalled
	r.command("", "fsfreeze", "--unfreeze", disk)
	require.NoError(r, exporting())
	r.eventually(func() error { return n.createError(volume{name: "other"}) })
}

func (exportedDisk) ARawDiskTakesSeveralWritingNodes(r *rig) {
	controller, first, second := r.split()
	v := controller.create(volume{name: "db", raw: true, mode: manyWriters})
	require.NoError(r, patch(first.mount(v).target, 0, "one"))
	two := second.mount(v)
	require.NoError(r, patch(two.target, 8192, "two"))
	require.Equal(r, "one two", r.peek(two.target, 0, 3)+" "+r.peek(r.image(v), 8192, 3))
}

func (exportedDisk) OnlyTheAttachedNodeWithTheStoresSecretsGetsIn(r *rig) {
	r.login = settings{"username": "lab", "password": "a b#=" + canary, "mutualUsername": "target", "mutualPassword": "other-" + canary}
	controller, n := r.start("--mode", "controller"), r.start("--mode", "node")
	v := controller.create(volume{name: "db"})
	m := n.claim(v)
	require.NoError(r, m.export())
	r.checkNoSecret("the attachment", fmt.Sprint(m.attachment))

	own := m.attachment
	m.attachment = own.with("initiator", "iqn.2027-01.test.lab:stranger")
	r.refused(m.publish(), codes.PermissionDenied)
	m.attachment, m.v.secrets = own, settings{"username": "lab", "password": "wrong-" + canary}
	r.refused(m.publish(), codes.PermissionDenied, "bad credentials")
	m.attachment, m.v.secrets = own.with("serial", "another"), nil
	r.refused(m.publish(), codes.FailedPrecondition, "serial number")
	require.Zero(r, r.stat(r.image(v)).Blocks)

	require.NoError(r, m.attach())
	require.NoError(r, m.touch())
	r.refused(controller.createError(volume{name: "own", secrets: r.login}), codes.InvalidArgument, "secrets file")
}

func (exportedDisk) AStoreWithNoPortalOrAnothersIsRefused(r *rig) {
	delete(r.addStore("none").keys, "portal")
	r.addStore("foreign").keys["portal"] = "[2001:db8::7]:3260" // no node is told to connect to it
	n := r.start()
	r.refused(n.createError(volume{name: "db", params: settings{"store": "none"}}), codes.InvalidArgument, `"portal"`)
	v := n.create(volume{name: "db", params: settings{"store": "foreign"}})
	r.refused(n.claim(v).export(), codes.FailedPrecondition, "cannot listen", "address of the storage host")
	n.delete(v)
}

// impatient makes I/O fail soon after the connection is lost.
var impatient = settings{"node-db.node.session.timeo.replacement_timeout": "2"}

func (cutOffDisk) AFencedNodeCannotWrite(r *rig) {
	r.top["takeoverAfter"] = "8s"
	controller, old, heir := r.split()
	v := controller.create(volume{name: "db", raw: true, secrets: impatient})
	stale := old.mount(v)
	require.NoError(r, patch(stale.target, 0, "first"))

	// The two nodes share a kernel, so the heir gets a portal that the firewall spares.
	lost := r.keys["portal"]
	r.keys["portal"] = newPortal()
	controller.writeConfig()
	controller.restart()
	mend := r.firewall("ip daddr " + lost + " tcp dport 3260 drop")
	defer mend()
	taken := heir.claim(v)
	r.eventually(taken.attach) // refused for as long as the target takes the session for alive
	require.NoError(r, patch(taken.target, 0, "heirs"))

	mend()
	for range 10 {
		require.Error(r, patch(stale.target, 0, "stale"))
		time.Sleep(time.Second)
	}
	// Nor does the old device come back when its node is given the volume again.
	taken.unmount()
	fresh := old.mount(v)
	require.Error(r, patch(stale.target, 0, "stale"))
	require.Equal(r, "heirs heirs", r.peek(r.image(v), 0, 5)+" "+r.peek(fresh.target, 0, 5))
	stale.unmount()
	require.NoError(r, patch(fresh.target, 0, "again"))
	require.Empty(r, r.glob("/etc/iscsi/nodes/*", lost+",*"))
}

func (cutOffDisk) ExportsComeBackAfterTheStorageHostReboots(r *rig) {
	r.login = settings{"username": "lab", "password": canary + "-password"}
	controller, n := r.start("--mode", "controller"), r.start("--mode", "node")
	m := n.mount(controller.create(volume{name: "db"}))
	stop := m.count()
	controller.kill()
	r.command(`set -e; cd `+kernelTarget+`
		for t in iscsi/iqn.*/tpgt_1; do
			echo 0 >$t/enable; rm $t/acls/*/lun_0/disk; rmdir $t/acls/*/lun_0 $t/acls/*; rm $t/lun/lun_0/disk; rmdir $t/lun/lun_0 $t/np/* $t ${t%/*}
		done
		rmdir core/fileio_*/*.* core/fileio_* iscsi; cd /; rmmod iscsi_target_mod target_core_file
		# This is what targetcli restores of an export that it has saved.
		mkdir -p `+kernelTarget+`/$t; echo 1 >`+kernelTarget+`/$t/enable`, "sh")
	require.NoError(r, os.RemoveAll(controller.path("data")))

	controller.start()
	require.NoError(r, patch(m.path("first"), 8, "after"))
	stop()
	require.Len(r, r.exports(), 1)
}

func (cutOffDisk) ADeadTargetDelaysNoOtherDiskAndNoUnmount(r *rig) {
	r.addStore("healthy")
	controller := r.start("--mode", "controller")
	r.top["callTimeout"] = "20s"
	n := r.start("--mode", "node")
	v, idle := controller.create(volume{name: "db", secrets: impatient}), controller.create(volume{name: "idle"})
	elsewhere := controller.create(volume{name: "elsewhere", params: settings{"store": "healthy"}})
	m := n.mount(v)
	m.write("rows", "rows")
	r.command("", "sync", "-f", m.target)

	mend := r.firewall("ip daddr " + r.keys["portal"] + " tcp dport 3260 drop")
	defer mend()
	late := n.claim(idle)
	failing := background(late.attach)
	require.NoError(r, n.mount(elsewhere).touch())
	require.NoError(r, m.unpublish())
	require.Empty(r, r.mountsBelow(m.target))
	r.refused(failing(), codes.Unavailable, "unreachable", r.keys["portal"])

	mend()
	r.eventually(m.detach)
	require.NoError(r, late.attach())
	n.holds(v, "rows")
}

func (cutOffDisk) ReleaseEndsADeadNodesExport(r *rig) {
	r.top["takeoverAfter"] = "3s"
	controller, n := r.start("--mode", "controller"), r.start("--mode", "node")
	v := controller.create(volume{name: "db"})
	require.NoError(r, n.claim(v).export())
	r.eventually(func() error {
		if err := controller.tryDelete(v); !strings.Contains(fmt.Sprint(err), "pannier release "+n.id) {
			return errors.Join(errors.New("no advice yet"), err)
		}
		return nil
	})
	controller.cli("release", n.id)
	controller.delete(v)
	require.Empty(r, r.exports())
	require.Empty(r, r.glob(filepath.Join(kernelTarget, "core/fileio_*", strings.Split(v.id, ":")[3]+".*")))
}
