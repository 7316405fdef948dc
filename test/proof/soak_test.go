package proof

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// footprint is what a process holds.
type footprint struct{ kibibytes, threads, descriptors, mounts int }

func (p *plugin) footprint() footprint {
	proc, err := procfs.NewProc(p.pid())
	require.NoError(p.w, err)
	status, err := proc.NewStatus()
	require.NoError(p.w, err)
	stat, err := proc.Stat()
	require.NoError(p.w, err)
	descriptors, err := proc.FileDescriptorsLen()
	require.NoError(p.w, err)
	return footprint{int(status.RssAnon >> 10), stat.NumThreads, descriptors, len(p.w.mountsBelow(p.w.dir)) + len(p.w.loopDevices())}
}

func TestMountRoundsLeaveMemoryThreadsAndDescriptorsFlat(t *testing.T) {
	t.Run("Local", func(t *testing.T) { soak(t, local, cmp.Or(*rounds, 10_000)) })
	t.Run("Image", func(t *testing.T) { soak(t, image, cmp.Or(*rounds, 150)) })
}

// soak mounts at a new path each round, and a new volume every tenth, so that nothing kept by path or ID goes unseen.
func soak(t *testing.T, s storage, rounds int) {
	w := newWorld(t, s)
	p := w.start("node", "--http-addr", "127.0.0.1:0") // with metrics, which count each call
	play := func(rounds int) footprint {
		for range rounds / 10 {
			v := p.mustCreate(order{name: w.newName("volume")})
			for range 10 {
				c := p.mustMount(v)
				require.NoError(t, c.unmount())
				require.NoError(t, os.RemoveAll(filepath.Dir(filepath.Dir(c.target))))
			}
			require.NoError(t, p.delete(v.id))
		}
		return p.footprint()
	}
	warm := play(rounds / 5)
	end := play(rounds - rounds/5)
	t.Logf("after %d rounds %+v, after %d %+v", rounds/5, warm, rounds, end)
	// The margins are for the collector's cycle and for background work. A leak of 600 bytes a round exceeds them.
	require.Less(t, end.kibibytes, warm.kibibytes+4<<10)
	require.Less(t, end.threads, warm.threads+12)
	require.Less(t, end.descriptors, warm.descriptors+12)
	require.Equal(t, warm.mounts, end.mounts)
	w.requireNothingLeft()
}
