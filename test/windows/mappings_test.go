package windows

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	proxysmb "github.com/kubernetes-csi/csi-proxy/client/api/smb/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

const annsApps = `apps=localhost\ann`

func TestAShareIsMappedOnceAndUnmappedWithItsLastUserAcrossRestarts(t *testing.T) {
	r := running(t)
	a, b := r.folder("apps", "a", ann).mount(), r.folder("APPS", "b", ann).mount()
	require.Equal(t, []string{annsApps}, r.mapped())
	r.restart()
	a.requireShows(r.share("apps/a"))
	a.mount().unmount()
	a.unmount()
	r.restart()
	second := b
	second.target += "2"
	require.NoError(t, second.publish(), "it needs no secrets")
	second.requireShows(r.share("apps/b"))
	require.NoError(t, b.unpublish())
	requireRefused(t, b.unstage(), codes.FailedPrecondition, "still published")
	second.requireShows(r.share("apps/b"))
	second.unmount()
	r.requireClean()
	require.Len(t, find(r.share("apps"), ""), 3, "the data stays")
	proxy.locked(func() { require.Equal(t, 1, r.server.logins) })
}

func TestManyVolumesComeAndGoAtOnce(t *testing.T) {
	r := running(t)
	var pods sync.WaitGroup
	for i := range 8 {
		c := r.claim(fmt.Sprint("pv-", i), map[string]string{"source": r.source("apps")}, ann)
		pods.Go(func() {
			for range 2 {
				assert.NoError(t, c.stage())
				assert.NoError(t, c.publish())
				assert.DirExists(t, filepath.Join(onLinux(c.target), "a"))
				assert.NoError(t, c.unpublish())
				assert.NoError(t, c.unstage())
			}
		})
	}
	pods.Wait()
	r.requireClean()
}

func TestConflictingCredentialsForOneServerAreRefused(t *testing.T) {
	r := running(t)
	a := r.folder("apps", "a", ann).mount()
	r.restart()
	guess := map[string]string{"username": "ann", "password": canary + "guess"}
	for _, share := range []string{"apps", "more"} {
		requireRefused(t, r.folder(share, "", bob).stage(), codes.FailedPrecondition, "another user")
		requireRefused(t, r.folder(share, "", guess).stage(), codes.FailedPrecondition, "another password")
		requireRefused(t, r.folder(share, "", nil).stage(), codes.PermissionDenied, "needs the secrets")
		requireRefused(t, r.folder(share, "", nil).publish(), codes.PermissionDenied, "needs the secrets")
	}
	r.folder("more", "", map[string]string{"USERNAME": `LocalHost\ANN`, "password": password + "\r\n"}).mount().unmount()
	for _, file := range find(onLinux(r.kubelet+`\data`), "") {
		require.NotContains(t, read(t, file), canary)
	}
	a.requireShows(r.share("apps/a"))
	a.unmount()
	b := r.folder("apps", "b", bob).mount()
	require.Equal(t, []string{`apps=corp\bob`}, r.mapped())
	b.unmount()
	r.requireClean()
}

func TestAPasswordThatChangesInTheSecretsFileIsUsedForTheNextMapping(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.withStore("24s", password)
	r.start()
	a := r.folder("apps", "a", nil).mount()
	proxy.locked(func() { r.server.passwords[`localhost\ann`] = canary + "new" })
	r.withStore("24s", canary+"new")
	require.Eventually(t, func() bool { return strings.Contains(read(t, r.log), "config reloaded") }, patience, poll)
	r.folder("apps", "b", nil).mount().unmount()
	a.requireShows(r.share("apps/a"))
	a.unmount()
	r.requireClean()
	a.mount().unmount()
}

func TestAReadOnlyRequestIsRefused(t *testing.T) {
	r := running(t)
	c := r.folder("apps", "a", ann)
	flagged, reader, readers, inContext := c, c, c, r.folder("apps", "a", ann)
	flagged.flags, inContext.context["mountOptions"] = []string{"RO,rw"}, "ro"
	reader.mode, readers.mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY, csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	for _, asked := range []claim{flagged, reader, readers, inContext} {
		requireRefused(t, asked.stage(), codes.InvalidArgument, "read-only")
	}
	require.Empty(t, r.mapped())
	require.NoError(t, c.stage())
	c.readOnly = true
	requireRefused(t, c.publish(), codes.InvalidArgument, "read-only")
	require.NoFileExists(t, onLinux(c.target))
	c.unmount()
	r.requireClean()
}

func TestOtherDriversIDsAndLinuxMountOptionsWork(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.withStore("24s", password)
	r.start()
	write(t, r.share("apps/v/old/file"), "")
	write(t, r.share("apps/it's $a [b]/é/file"), "")
	for dir, c := range map[string]claim{
		"apps/a":             r.claim(r.server.name+"/apps#a##", nil, ann),
		"apps/b":             r.claim(r.server.name+"/apps#b#pvc-1#retain", map[string]string{"source": `\\` + r.server.name + `\apps`, "subdir": "b"}, ann),
		"apps/v/old":         r.claim("old", nil, nil),
		"apps/it's $a [b]/é": r.folder("apps", `it's $a [b]\é`, ann),
		"more":               r.claim("static", map[string]string{"source": r.source("more")}, ann),
	} {
		c.flags = []string{"dir_mode=0777,file_mode=0777", "uid=1001", "noperm", "mfsymlinks", "cache=strict", "vers=3.0", "seal"}
		c.mount().requireShows(r.share(dir))
		stats, err := r.node.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: c.id, VolumePath: c.target})
		require.NoError(t, err)
		require.Greater(t, stats.GetUsage()[0].GetTotal(), stats.GetUsage()[0].GetAvailable())
		c.unmount()
		_, err = r.node.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: c.id, VolumePath: c.target})
		requireRefused(t, err, codes.NotFound, "not published")
	}
	r.requireClean()
}

func TestABadRequestIsNamedAndLeavesNothing(t *testing.T) {
	r := running(t)
	write(t, r.share("apps/pannier/volumes/file"), "")
	for subDir, words := range map[string]string{
		`a\..\..\more`: "`..`", "PANNIER": "own folders", `.\pannier\volumes`: "own folders",
		"pannier.": "cannot name", "pannier /volumes": "cannot name", "pannier::$INDEX_ALLOCATION": "cannot name", "pann*": "cannot name",
	} {
		requireRefused(t, r.folder("apps", subDir, ann).stage(), codes.InvalidArgument, words)
	}
	for flag, words := range map[string]string{"port=1445": "445", "noexec": "noexec", "snapshot=1": "snapshot", "ip=127.0.0.9": "another place"} {
		c := r.folder("apps", "a", ann)
		c.flags = []string{flag}
		requireRefused(t, c.stage(), codes.InvalidArgument, words)
	}
	requireRefused(t, r.folder("apps", "missing", ann).stage(), codes.NotFound, "no folder")
	requireRefused(t, r.folder("missing", "", ann).stage(), codes.FailedPrecondition, "no such share")
	requireRefused(t, r.folder("apps", "a", map[string]string{"username": "ann", "password": canary}).stage(), codes.PermissionDenied, "bad credentials")
	requireRefused(t, r.claim("label", nil, ann).stage(), codes.NotFound, "names no folder")
	outside := r.folder("apps", "a", ann)
	outside.staging = `C:\elsewhere`
	requireRefused(t, outside.stage(), codes.FailedPrecondition, "--kubelet-path")
	r.requireClean()
}

func TestWhatIsAtAPathIsNeverDestroyed(t *testing.T) {
	r := running(t)
	a, b := r.folder("apps", "a", ann).mount(), r.folder("apps", "b", ann)
	onA := b
	onA.staging, onA.target = a.staging, a.target
	requireRefused(t, onA.stage(), codes.AlreadyExists, "taken by volume")
	require.NoError(t, onA.unpublish())
	require.NoError(t, onA.unstage())
	a.requireShows(r.share("apps/a"))

	require.NoError(t, b.stage())
	for _, file := range []string{filepath.Join(onLinux(b.target), "file"), onLinux(b.target)} {
		write(t, file, "mine")
		require.ErrorContains(t, b.publish(), "away")
		require.ErrorContains(t, b.unpublish(), "away")
		require.Equal(t, "mine", read(t, file))
		require.NoError(t, os.RemoveAll(onLinux(b.target)))
	}
	a.unmount()
	b.unmount()
	r.requireClean()
}

// pauseMappings makes the stand-in hold back its answers to requests for a mapping, and says whether it has yet.
func (r *rig) pauseMappings() (paused func() bool, resume func()) {
	var reached atomic.Bool
	resumed := make(chan struct{})
	proxy.locked(func() {
		r.server.pause = func(req *proxysmb.NewSmbGlobalMappingRequest) {
			if req.GetLocalPath() == "" {
				reached.Store(true)
				<-resumed
			}
		}
	})
	return reached.Load, func() { close(resumed) }
}

func TestAMappingFromAStageThatWasKilledIsRemoved(t *testing.T) {
	r := running(t)
	c := r.folder("apps", "a", ann)
	paused, resume := r.pauseMappings()
	failed := make(chan error, 1)
	go func() { failed <- c.stage() }()
	require.Eventually(t, paused, patience, poll)
	r.kill()
	require.Error(t, <-failed)
	resume()
	require.Equal(t, []string{annsApps}, r.mapped())
	r.start()
	c.unmount()
	r.requireClean()
}

func TestAServerThatHangsDelaysNoOtherAndNoUnpublish(t *testing.T) {
	r := running(t)
	other := newRig(t)
	a := r.folder("apps", "a", ann).mount()
	paused, resume := r.pauseMappings()
	stuck := r.folder("more", "", ann)
	for start := time.Now(); !paused(); {
		require.Less(t, time.Since(start), patience)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		requireRefused(t, stuck.stageWithin(ctx), codes.DeadlineExceeded, "")
		cancel()
	}
	r.claim("other", map[string]string{"source": other.source("apps")}, bob).mount().unmount()
	a.unmount()
	stuck.unmount()
	resume()
	r.requireClean()
	require.NoFileExists(t, onLinux(stuck.staging), "a call that has failed makes no link later")
}

func TestAMappingThatAnOutageCostIsPutBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.configure("takeoverAfter: 3s", "")
	r.start()
	a := r.folder("apps", "a", ann).mount()
	require.NoError(t, os.Rename(r.server.dir, r.server.dir+".down"))
	requireRefused(t, r.folder("apps", "b", ann).stage(), codes.Unavailable, "network path")
	require.Empty(t, r.mapped())
	require.NoError(t, os.Rename(r.server.dir+".down", r.server.dir))
	require.Eventually(t, func() bool { return len(r.mapped()) == 1 }, patience, poll)
	a.requireShows(r.share("apps/a"))
	a.unmount()
	r.requireClean()
}
