package windows

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// linux is the Linux plugin of the smb back end, with a bind of the server's folder in place of the kernel's client.
type linux struct {
	*plugin
	r   *rig
	dir string
}

func (r *rig) startLinux(takeoverAfter string) linux {
	dir := sandbox.TempDir(r.T)
	port, err := net.Listen("tcp", r.server.name+":445")
	require.NoError(r, err)
	r.Cleanup(func() { _ = port.Close() })
	go func() { // the plugin mounts no server that leaves its greeting unanswered
		for conn, err := port.Accept(); err == nil; conn, err = port.Accept() {
			_ = conn.Close()
		}
	}()
	require.NoError(r, os.Symlink(testdata(r.T, "mount"), filepath.Join(dir, "mount")))
	write(r.T, filepath.Join(dir, "config"), "takeoverAfter: "+takeoverAfter)
	cmd := exec.Command(sandbox.StandInBinary(r), "--backend=smb", "--node-id=lin", "--endpoint="+dir+"/csi.sock", "--data-dir="+dir+"/data", "--config-path="+dir+"/config")
	cmd.Env = append(os.Environ(), "PANNIER_STANDIN="+dir, "SHARES="+r.server.dir)
	return linux{launch(r.T, cmd, dialSocket(dir+"/csi.sock")), r, dir}
}

func testdata(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", name))
	require.NoError(t, err)
	return path
}

// create returns the Windows node's claim on a new volume, and the folder that has its data.
func (l linux) create(name string, mode csi.VolumeCapability_AccessMode_Mode, subDir string) (c claim, data string) {
	made, err := l.controller.CreateVolume(l.r.Context(), &csi.CreateVolumeRequest{
		Name: name, Parameters: map[string]string{"source": l.r.source("apps"), "subDir": subDir}, Secrets: ann,
		VolumeCapabilities: []*csi.VolumeCapability{claim{mode: mode}.capability()},
	})
	require.NoError(l.r, err)
	c = l.r.claim(made.GetVolume().GetVolumeId(), made.GetVolume().GetVolumeContext(), ann)
	c.mode = mode
	id, err := volume.ParseID(c.id)
	require.NoError(l.r, err)
	return c, l.r.share("apps/pannier/" + layout.EntryPath(id) + "/data")
}

func (l linux) delete(c claim) error {
	_, err := l.controller.DeleteVolume(l.r.Context(), &csi.DeleteVolumeRequest{VolumeId: c.id, Secrets: ann})
	return err
}

// same returns the Linux node's claim on a volume.
func (l linux) same(c claim) claim {
	c.node, c.local = func() csi.NodeClient { return l.node }, func(path string) string { return path }
	c.staging, c.target = filepath.Join(l.dir, volume.Digest(c.id), "staging"), filepath.Join(l.dir, volume.Digest(c.id), "target")
	return c
}

const (
	oneWriter   = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	manyWriters = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

func TestAVolumeInUseOnWindowsIsNeverDeleted(t *testing.T) {
	r := running(t)
	l := r.startLinux("24s")
	c, data := l.create("db", oneWriter, "")
	c.mount().requireShows(data)
	r.restart()
	requireRefused(t, l.delete(c), codes.FailedPrecondition, "node win")
	c.requireShows(data)
	require.NoError(t, c.unpublish())
	require.Eventually(t, func() bool { return l.delete(c) == nil }, patience, poll)
	requireRefused(t, c.publish(), codes.NotFound, "does not exist")
	c.unmount()
	r.requireClean()
}

func TestAVolumeIsMountedOnlyAsItsStoreAndRecordAllow(t *testing.T) {
	r := running(t)
	l := r.startLinux("24s")
	outside, _ := l.create("outside", oneWriter, "made/here")
	outside.mount().requireShows(r.share("apps/made/here"))
	outside.unmount()

	once, _ := l.create("once", csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, "")
	twice := once.mount().mount()
	twice.target += "2"
	requireRefused(t, twice.publish(), codes.FailedPrecondition, "one writing mount")
	once.unmount()

	forReading, _ := l.create("for reading", csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY, "")
	forReading.mode = oneWriter
	require.NoError(t, forReading.stage())
	requireRefused(t, forReading.publish(), codes.FailedPrecondition, "for reading only")
	forReading.unmount()

	sealed, data := l.create("sealed", oneWriter, "")
	require.NoError(t, os.Remove(filepath.Join(data, "../holds")))
	require.NoError(t, sealed.stage())
	requireRefused(t, sealed.publish(), codes.NotFound, "being deleted")
	require.NoDirExists(t, filepath.Join(data, "../holds"))
	sealed.unmount()

	for record, words := range map[string]string{`{"format":1,"id":"0123456789ab"}`: "is not the store", `{"format":2}`: "upgrade the plugin"} {
		write(t, r.share("apps/pannier/store.json"), record)
		requireRefused(t, once.stage(), codes.FailedPrecondition, words)
	}
	r.requireClean()
}

func TestAVolumeHasOneWriterAmongWindowsAndLinuxNodes(t *testing.T) {
	r := running(t)
	l := r.startLinux("24s")
	// Windows goes first, so it also makes the store.
	registered := r.claim(r.server.name+"/apps#a##", nil, ann).mount()
	made, _ := l.create("db", oneWriter, "")
	made.mount()
	r.restart()
	for _, c := range []claim{registered, made} {
		other := l.same(c)
		require.NoError(t, other.stage())
		requireRefused(t, other.publish(), codes.FailedPrecondition, "node win has it and is alive")
		require.NoError(t, c.unpublish())
		require.Eventually(t, func() bool { return other.publish() == nil }, patience, poll)
		requireRefused(t, c.publish(), codes.FailedPrecondition, "node lin has it and is alive")
		require.NoFileExists(t, onLinux(c.target))
		c.unmount()
		other.unmount()
	}
	shared, data := l.create("shared", manyWriters, "")
	shared.mount().requireShows(data)
	l.same(shared).mount().unmount()
	shared.unmount()
	r.requireClean()
}

func TestOfTwoWritersThatRaceAtMostOneWins(t *testing.T) {
	r := running(t)
	l := r.startLinux("24s")
	var volumes sync.WaitGroup
	results := make([][2]error, 6)
	for i := range results {
		c, _ := l.create(fmt.Sprint("db", i), oneWriter, "")
		require.NoError(t, errors.Join(c.stage(), l.same(c).stage()))
		for side, racer := range []claim{c, l.same(c)} {
			volumes.Go(func() { results[i][side] = racer.publish() })
		}
	}
	volumes.Wait()
	for _, result := range results {
		require.ErrorContains(t, errors.Join(result[:]...), "allows one writing node")
	}
}

func TestADeadNodesVolumeIsTakenOverInBothDirections(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.configure("takeoverAfter: 2s", "")
	r.start()
	l := r.startLinux("2s")
	c, data := l.create("db", oneWriter, "")
	c.mount()
	r.kill()
	l.same(c).mount().requireShows(data)
	requireRefused(t, l.delete(c), codes.FailedPrecondition, "in use")
	l.kill()
	r.start()
	c.unmount()
	c.mount().requireShows(data)
	require.Contains(t, read(t, r.log), "taking a volume over")
}

func TestAHoldGoesOnceItsServerIsBackEvenIfThePasswordHasChanged(t *testing.T) {
	r := running(t)
	c, _ := r.startLinux("24s").create("db", oneWriter, "")
	c.mount()
	proxy.locked(func() {
		require.NoError(t, r.server.unmap("apps"))
		r.server.passwords[`localhost\ann`] = canary + "new"
	})
	c.unmount()
	require.Len(t, r.holds(), 1)
	c.secrets = map[string]string{"username": "ann", "password": canary + "new"}
	c.mount()
	require.Len(t, r.holds(), 1)
	c.unmount()
	r.requireClean()
}

func TestLinksThatWentWithoutACallLeaveNoHoldAndNoMapping(t *testing.T) {
	r := running(t)
	c, _ := r.startLinux("24s").create("db", oneWriter, "")
	c.mount()
	r.kill()
	require.NoError(t, errors.Join(os.Remove(onLinux(c.target)), os.Remove(onLinux(c.staging))))
	require.Len(t, r.holds(), 1)
	r.start()
	r.requireClean()
}

func TestAContainerThatCannotOpenTheShareLinksOnlyWhatNeedsNoRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	proxy.locked(func() { r.server.hidden = true })
	r.start()
	c, _ := r.startLinux("24s").create("db", oneWriter, "")
	requireRefused(t, c.stage(), codes.Unavailable, "--host-process")
	requireRefused(t, r.folder("apps", "missing", ann).stage(), codes.NotFound, "has this folder")
	old := r.claim(r.server.name+"/apps#a##", nil, ann)
	old.mount().requireShows(r.share("apps/a"))
	require.Contains(t, read(t, r.log), layout.Unguarded)
	old.unmount()
	r.requireClean()
}

func TestARebootEndsLinksAndHoldsAndFreesTheServerForAnotherLogin(t *testing.T) {
	withFile, withSecret := newRig(t), newRig(t)
	withFile.withStore("24s", password)
	var claims []claim
	for _, r := range []*rig{withFile, withSecret} {
		r.start()
		c, _ := r.startLinux("24s").create("db", oneWriter, "")
		claims = append(claims, c.mount())
	}
	reboot(t)
	withFile.restart()
	withFile.requireClean()
	require.NoFileExists(t, onLinux(claims[0].target))

	before := withSecret.holds()
	withSecret.restart()
	require.Len(t, before, 1, "nothing can reach it yet")
	claims[1].secrets = bob
	claims[1].mount()
	require.Len(t, withSecret.holds(), 1)
	require.NotEqual(t, before, withSecret.holds())
	claims[1].unmount()
	withSecret.requireClean()
}
