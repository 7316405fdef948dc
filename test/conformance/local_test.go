package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func TestLocal(t *testing.T) {
	t.Parallel()
	run(t, local(false), everyStore{}, posixStore{}, unlimited{}, stalledStore{}, hostFolder{}, oneNode{}, program{})
}

func TestSharedLocal(t *testing.T) {
	t.Parallel()
	run(t, local(true), everyStore{}, posixStore{}, unlimited{}, stalledStore{}, hostFolder{}, sharedStore{})
}

func localAt(dir string, shared bool) store {
	return store{keys: settings{"path": dir, "shared": fmt.Sprint(shared)}, root: dir, base: dir}
}

func local(shared bool) backend {
	return backend{
		kind:     "local",
		newStore: func(r *rig) store { return localAt(r.newDir(r.dir), shared) },
		stallable: func(r *rig) (store, store, func() func()) {
			disk := r.newDisk("rw", "mkfs.ext4", "-q")
			return localAt(r.newDir(disk), shared), r.newStore(r), func() func() {
				r.command("", "fsfreeze", "--freeze", disk)
				return sync.OnceFunc(func() { r.command("", "fsfreeze", "--unfreeze", disk) })
			}
		},
	}
}

const topologyKey = "pannier.csi/node"

func (oneNode) NoConfigIsNeeded(r *rig) {
	r.named = nil
	n := r.start()
	n.holds(n.fill(volume{name: "db"}, "rows"), "rows")
	require.Len(r, r.glob(n.path("data", "store", "volumes", "db-*", "*", "data", "rows")), 1)
}

func (oneNode) TopologyNamesTheNodeThatHasTheVolume(r *rig) {
	r.named = nil
	for range 3 {
		n := r.start()
		info, err := n.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
		require.NoError(r, err)
		require.Equal(r, n.id, info.GetAccessibleTopology().GetSegments()[topologyKey])
		v := n.create(volume{name: "db"})
		require.Len(r, v.topology, 1)
		require.Equal(r, map[string]string{topologyKey: n.id}, v.topology[0].GetSegments())
	}
}

func (oneNode) AnotherNodeNeverAnswersForTheVolume(r *rig) {
	r.named = nil
	owner, other := r.start(), r.start()
	v := owner.fill(volume{name: "db"}, "rows")
	namesake := other.fill(volume{name: "db"}, "other-rows")

	r.refused(other.tryDelete(v), codes.FailedPrecondition, "node")
	r.refused(other.deleteSnapshot(owner.snapshot(v, "monday")), codes.FailedPrecondition, "node")
	require.Error(r, other.mountError(v))
	_, err := other.expand(v, 2*mebibyte)
	require.Error(r, err)
	owner.holds(v, "rows")
	other.holds(namesake, "other-rows")
}

func (oneNode) CreateHonoursTheRequiredNode(r *rig) {
	n := r.start()
	req := volume{name: "db"}.request()
	req.AccessibilityRequirements.Requisite = []*csi.Topology{{Segments: settings{topologyKey: "elsewhere"}}}
	_, err := n.CreateVolume(ctx, req)
	r.refused(err, codes.ResourceExhausted, "elsewhere", n.id)
	require.Empty(r, n.volumes())

	req.AccessibilityRequirements.Requisite = append(req.AccessibilityRequirements.Requisite, &csi.Topology{Segments: settings{topologyKey: n.id}})
	_, err = n.CreateVolume(ctx, req)
	require.NoError(r, err)
}

func (hostFolder) AStoreThatIsNotMountedIsNotTakenForEmpty(r *rig) {
	disk := r.newDir(r.dir)
	mountStore := func() { require.NoError(r, unix.Mount(disk, r.root, "", unix.MS_BIND, "")) }
	mountStore()
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	n.stop()

	require.NoError(r, unix.Unmount(r.root, unix.MNT_DETACH))
	n.start()
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "mount")
	require.Error(r, n.mountError(v))
	// The volume would vanish under the store when that is mounted again.
	r.refused(n.createError(volume{name: "new"}), codes.FailedPrecondition, "mount")

	mountStore()
	r.eventually(func() error { return n.validate(v) })
	n.holds(v, "rows")
}

func (hostFolder) AStoreThatAppearsLateNeedsNoRestart(r *rig) {
	require.NoError(r, os.Remove(r.root))
	n := r.start()
	require.ErrorContains(r, n.createError(volume{name: "db"}), r.root)
	require.NoDirExists(r, r.root)
	n.probe()

	require.NoError(r, os.Mkdir(r.root, 0o755))
	r.eventually(func() error { return n.createError(volume{name: "db"}) })
}

func (hostFolder) ReclaimNeverGoesThroughALiveMount(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	// The same device, so that comparing device numbers would not notice the mount.
	outside, point := r.newDir(r.dir), filepath.Join(r.dataDir("rows"), "mounted")
	r.write(filepath.Join(outside, "precious"), "kept")
	require.NoError(r, os.Mkdir(point, 0o755))
	require.NoError(r, unix.Mount(outside, point, "", unix.MS_BIND, ""))

	n.delete(v)
	_, err := n.tryCLI("trash", "purge", "--all")
	require.ErrorContains(r, err, "mount")
	require.Equal(r, "kept", r.read(filepath.Join(outside, "precious")))

	for _, point := range r.mountsBelow(r.root) {
		require.NoError(r, unix.Unmount(point, unix.MNT_DETACH))
	}
	n.cli("trash", "purge", "--all")
	r.awaitReclaim("mounted")
	require.Equal(r, "kept", r.read(filepath.Join(outside, "precious")))
}

func (oneNode) AStoreThatWouldVanishWithItsContainerIsRefused(r *rig) {
	layers := r.newDir(r.dir)
	r.mountTmpfs(layers, 16*mebibyte)
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", r.newDir(r.dir), r.newDir(layers), r.newDir(layers))
	require.NoError(r, unix.Mount("overlay", r.root, "overlay", 0, options))
	defer func() { assert.NoError(r, unix.Unmount(r.root, unix.MNT_DETACH)) }()
	r.refused(r.start().createError(volume{name: "db"}), codes.FailedPrecondition, "container")
}
