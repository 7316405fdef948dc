package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// imageStore has the cases of a controller that is also the disk's node.
type imageStore struct{ group }

func TestImage(t *testing.T) {
	t.Parallel()
	run(t, images(func(r *rig) string { return r.dir }), everyStore{}, imageStore{})
}

func images(parent func(*rig) string) backend {
	return backend{kind: "image", disks: true, newStore: func(r *rig) store {
		dir := r.newDir(parent(r))
		return store{keys: settings{"path": dir}, root: dir, base: dir}
	}}
}

func (diskStore) ADisksSizeIsEnforced(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db", least: 20_000_001, most: 20_000_001, params: settings{"enforceSize": "true"}})
	require.Equal(r, "true", v.context["sizeEnforced"])
	require.EqualValues(r, 20_000_001, v.capacity)
	m := n.mount(v)
	require.InDelta(r, 17_000_000, m.size(), 3_000_000)
	f, err := os.Create(m.path("large"))
	require.NoError(r, err)
	defer f.Close()
	require.ErrorIs(r, unix.Fallocate(int(f.Fd()), 0, 0, 21_000_000), unix.ENOSPC)
}

func (r *rig) checkGrowth(v volume) {
	n := r.start()
	v = n.fill(v, "rows")
	m := n.mount(v)
	check, first := m.keepWriting(), m.size()
	for range 2 {
		m.expand(v.capacity + 200*mebibyte)
	}
	second := m.size()
	require.InDelta(r, first+200*mebibyte, second, 30*mebibyte)
	check()
	m.unmount()

	_, err := n.expand(v, v.capacity+400*mebibyte)
	require.NoError(r, err)
	m = n.mount(v)
	require.InDelta(r, second+200*mebibyte, m.size(), 30*mebibyte)
	require.Equal(r, "rows", m.read("rows"))

	larger := n.mount(n.create(volume{name: "larger", snapshot: n.snapshot(v, "monday"), least: v.capacity + 600*mebibyte}))
	require.InDelta(r, second+400*mebibyte, larger.size(), 60*mebibyte)
	require.Equal(r, "rows", larger.read("rows"))
}

func (diskStore) XFSGrowsWhileMountedAndAfterGrowingIdle(r *rig) {
	r.checkGrowth(volume{name: "db", fsType: "xfs", least: xfsSize})
}

func (diskStore) ARawDeviceIsLeftAsItIsAndReadOnlyIsReadOnly(r *rig) {
	runs := r.wrapMkfs("")
	n := r.start()
	v := n.create(volume{name: "db", raw: true, least: 4 * mebibyte})
	writer, reader := n.mount(v), n.mount(v.as(singleReader))
	require.NoError(r, errors.Join(writer.attach(), reader.attach(), patch(writer.target, 4096, "rows")))
	require.Equal(r, "rows", r.peek(reader.target, 4096, 4))
	require.Error(r, patch(reader.target, 4096, "ruin"))
	require.EqualValues(r, 4*mebibyte, writer.size())
	asFiles := v
	asFiles.raw = false
	r.refused(n.mountError(asFiles), codes.FailedPrecondition, "ruin")

	n.restart()
	writer.expand(8 * mebibyte)
	require.NoError(r, patch(writer.target, 7*mebibyte, "more"))
	require.Equal(r, "more", r.peek(reader.target, 7*mebibyte, 4))
	writer.unmount()
	clone := n.mount(n.create(volume{name: "clone", cloneOf: v.id, raw: true}))
	require.Equal(r, "rows", r.peek(clone.target, 4096, 4))
	require.Zero(r, runs())
}

func (diskStore) ADeviceIsReleasedOnlyAfterItsLastUser(r *rig) {
	r.top["callTimeout"], r.top["takeoverAfter"] = fmt.Sprint(r.count(10, 60), "s"), "4s"
	n := r.start()
	v := n.create(volume{name: "db"})
	leaving, staying := n.mount(v), n.mount(v)
	check := staying.keepWriting()
	leaving.unmount()
	check()

	// A container that outlives its allocation has a mount that Nomad does not know.
	elsewhere := r.newDir(r.dir)
	require.NoError(r, unix.Mount(staying.target, elsewhere, "", unix.MS_BIND, ""))
	require.NoError(r, staying.unpublish())
	r.refused(staying.unstage(), codes.Unavailable, "mounted somewhere else")
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "in use")
	require.NoError(r, patch(filepath.Join(elsewhere, "journal"), 0, "late"))
	require.NoError(r, unix.Unmount(elsewhere, 0))
	r.eventually(func() error {
		if left := r.devices(); len(left) > 0 {
			return fmt.Errorf("not released: %v", left)
		}
		return nil
	})
	staying.unmount()
	require.Len(r, r.copies("late"), 1)
	n.delete(v)
}

func (diskStore) ARawDeviceThatIsOpenStaysConnected(r *rig) {
	r.top["callTimeout"] = fmt.Sprint(r.count(10, 60), "s")
	n := r.start()
	m := n.mount(n.create(volume{name: "db", raw: true}))
	number := r.stat(m.target).Rdev
	name, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	require.NoError(r, err)
	f, err := os.OpenFile("/dev/"+filepath.Base(name), os.O_RDWR|os.O_SYNC, 0)
	require.NoError(r, err)
	defer f.Close()
	require.NoError(r, m.unpublish())
	r.refused(m.unstage(), codes.Unavailable, "still open")
	_, err = f.WriteString("late")
	require.NoError(r, errors.Join(err, f.Close()))
	m.unmount()
	require.Equal(r, "late", r.peek(r.image(m.v), 0, 4))
}

// count keeps two files one step apart, each on disk before the next is written, until it is told to stop.
func (m *mount) count() (stop func()) {
	var stopped atomic.Bool
	for _, name := range []string{"first", "second"} {
		m.write(name, "00000000")
	}
	m.n.r.command("", "sync", "-f", m.target)
	counting := background(func() error {
		for i := 1; !stopped.Load(); i++ {
			text := fmt.Sprintf("%08d", i)
			if err := errors.Join(patch(m.path("first"), 0, text), patch(m.path("second"), 0, text)); err != nil {
				return err
			}
			time.Sleep(time.Duration(m.n.r.count(1, 50)) * time.Millisecond)
		}
		return nil
	})
	m.n.r.Cleanup(func() { stopped.Store(true) })
	return func() { stopped.Store(true); require.NoError(m.n.r, counting()) }
}

func (diskStore) ACopyOfADiskInUseIsOfOneInstantAndMountsBesideIt(r *rig) {
	n := r.start()
	for _, v := range []volume{{name: "ext4"}, {name: "xfs", fsType: "xfs", least: xfsSize}} {
		m := n.mount(n.create(v))
		stop := m.count()
		for i := range r.count(3, 1) {
			clone := n.mount(n.create(volume{name: fmt.Sprint(v.name, i), cloneOf: m.v.id}))
			first, _ := strconv.Atoi(clone.read("first"))
			require.Contains(r, []string{fmt.Sprintf("%08d", first), fmt.Sprintf("%08d", first-1)}, clone.read("second"))
			clone.unmount()
			r.command("", append(map[string][]string{"ext4": {"e2fsck", "-fn"}, "xfs": {"xfs_repair", "-fn"}}[v.name], r.image(clone.v))...)
		}
		stop()
	}
}

func (diskStore) ACopyOfADiskKeepsEveryKindOfFile(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	r.plantPlainFiles(m.target)
	r.plantOddFiles(m.target)
	want := r.describe(m.target, true)
	m.unmount()
	for _, v := range []volume{{name: "restored", snapshot: n.snapshot(m.v, "monday")}, {name: "clone", cloneOf: m.v.id}} {
		require.Equal(r, want, r.describe(n.mount(n.create(v)).target, true))
	}
}

func (imageStore) ASnapshotHasWhatWasOnlyInMemory(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	m.write("rows", "rows")
	n.holds(n.create(volume{name: "restored", snapshot: n.snapshot(m.v, "monday")}), "rows")
}

func (imageStore) AFileSystemThatAKilledCopyLeftFrozenIsThawed(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	gate := r.gate(r.image(m.v))
	cloning := background(func() error { return n.createError(volume{name: "clone", cloneOf: m.v.id}) })
	gate.awaitArrival()
	n.kill()
	gate.open()
	require.Error(r, cloning())
	writing := background(m.touch)
	n.start()
	require.NoError(r, writing())
	require.Equal(r, []string{m.v.id}, n.volumes())
}

func (diskStore) WithNoReflinksACopyOfADiskThatMayChangeIsRefusedAtOnce(r *rig) {
	r.keys["path"] = r.newDisk("rw", "mkfs.ext4", "-q")
	n := r.start()
	m := n.mount(n.create(volume{name: "db", raw: true}))
	require.NoError(r, patch(m.target, 0, "rows"))
	_, err := n.trySnapshot(m.v, "monday")
	r.refused(err, codes.FailedPrecondition, "consistent", "XFS")
	m.unmount()
	restored := n.mount(n.create(volume{name: "restored", raw: true, snapshot: n.snapshot(m.v, "monday")}))
	require.Equal(r, "rows", r.peek(restored.target, 0, 4))
}

func (imageStore) WithNoReflinksALargeDiskIsNotFrozenForACopy(r *rig) {
	store := r.newDir(r.dir)
	r.write(store+".img", "")
	require.NoError(r, os.Truncate(store+".img", 4<<30))
	r.command("", "mkfs.ext4", "-q", store+".img")
	r.command("", "mount", "-o", "loop", store+".img", store)
	r.base, r.keys["path"] = store, store
	n := r.start()
	v := n.fill(volume{name: "db", least: 3 << 30}, "rows")
	r.command("", "fallocate", "--length", "2100M", r.image(v))
	m := n.mount(v)
	_, err := n.trySnapshot(v, "monday")
	r.refused(err, codes.FailedPrecondition, "2 GiB")
	require.NoError(r, m.touch())
}

func (imageStore) CopiesShareBlocksWhereTheStoreCan(r *rig) {
	disk := r.newDisk("rw", "mkfs.xfs", "-q")
	r.keys["path"] = disk
	n := r.start()
	m := n.mount(n.create(volume{name: "db", raw: true, least: 300 * mebibyte}))
	require.NoError(r, patch(m.target, 0, strings.Repeat("x", 64*mebibyte)))
	before := r.statfs(disk)
	for i := range 10 { // more than the store could hold as bytes
		n.snapshot(m.v, fmt.Sprint("s", i))
	}
	require.InDelta(r, before.Bfree, r.statfs(disk).Bfree, 2048)
}

func (imageStore) ADiskNeedsNoConfigAndStaysOnItsNode(r *rig) {
	r.named = nil
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	require.EqualValues(r, 1<<30, v.capacity)
	require.Equal(r, map[string]string{topologyKey: n.id}, v.topology[0].GetSegments())
	images := r.glob(n.path("data", "images", "volumes", "db-*", "*", "data", "disk.img"))
	require.Len(r, images, 1)
	require.Less(r, r.stat(images[0]).Blocks*512, int64(64*mebibyte), "the image is not sparse")
	require.Error(r, r.start().mountError(v))
}

func (imageStore) ARebootedNodeReleasesItsDisks(r *rig) {
	n := r.start()
	v := n.mount(n.create(volume{name: "db"})).v
	n.die()
	n.start()
	r.eventually(func() error { return n.tryDelete(v) })
}

func (imageStore) AFileSystemWithErrorsIsRepairedBeforeItIsMounted(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	r.command("", "debugfs", "-w", "-R", "ssv state 2", r.image(v))
	require.Equal(r, "rows", n.mount(v).read("rows"))
	n.unmountAll()
	require.Regexp(r, `Filesystem state: +clean\n`, r.command("", "dumpe2fs", "-h", r.image(v)))
}

func (imageStore) WritesThatAFullStoreLosesAreReported(r *rig) {
	r.keys["path"] = r.newDisk("rw", "mkfs.ext4", "-q")
	n := r.start()
	m := n.mount(n.fill(volume{name: "db"}, "rows"))
	filler, err := os.Create(r.keys["path"] + "/filler")
	require.NoError(r, err)
	defer filler.Close()
	require.ErrorIs(r, unix.Fallocate(int(filler.Fd()), 0, 0, 1<<30), unix.ENOSPC)
	m.write("late", strings.Repeat("x", 32*mebibyte))
	m.unmount()
	n.awaitLog("had not synced are lost")

	require.NoError(r, filler.Truncate(0))
	require.Equal(r, "rows", n.mount(m.v).read("rows"))
}

func (diskStore) TheHostsOtherUsersCannotReadAnImage(r *rig) {
	n := r.start()
	image := r.image(n.create(volume{name: "db", params: settings{"uid": "1000", "mode": "777"}}))
	require.Zero(r, r.stat(image).Mode&0o077)
	require.ErrorIs(r, asUser(1000, 1000, func() error { _, err := os.Open(image); return err }), unix.EACCES)
}
