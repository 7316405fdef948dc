package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// keepWriting appends to a file as a job would, until the returned function stops it and checks the file.
func (m *mount) keepWriting() (check func()) {
	var stopped atomic.Bool
	m.n.r.Cleanup(func() { stopped.Store(true) })
	var written strings.Builder
	writing := background(func() error {
		for last := false; !last; time.Sleep(50 * time.Millisecond) {
			last = stopped.Load()
			file, err := os.OpenFile(m.path("journal"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
			if err != nil {
				return err
			}
			line := fmt.Sprintln(written.Len())
			written.WriteString(line)
			_, err = file.WriteString(line)
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	return func() {
		m.n.r.Helper()
		stopped.Store(true)
		require.NoError(m.n.r, writing())
		stored := m.target
		if !m.n.r.disks {
			stored = m.n.r.dataDir("journal")
		}
		require.Equal(m.n.r, written.String(), m.n.r.read(filepath.Join(stored, "journal")))
	}
}

func (everyStore) ARestartIsInvisibleToARunningJob(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	check := m.keepWriting()
	before := r.mountsBelow(n.dir)
	for _, end := range []func(){n.kill, n.stop} {
		end()
		require.Equal(r, before, r.mountsBelow(n.dir))
		n.start()
		require.NoError(r, m.attach())
		require.Equal(r, before, r.mountsBelow(n.dir), "a mount was not found again")
	}
	check()
	m.unmount()
	n.delete(m.v)
}

func (hostFolder) UnstageLeavesOtherAllocationsAlone(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	leaving, staying := n.mount(v), n.mount(v)
	check := staying.keepWriting()
	leaving.unmount()
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "in use")
	check()
	staying.unmount()
	n.delete(v)
}

func (hostFolder) AnUnmountNeedsNoRecordOfTheMount(r *rig) {
	n := r.start()
	m := n.mount(n.fill(volume{name: "db"}, "rows"))
	n.kill()
	require.NoError(r, os.RemoveAll(n.path("data", "run")))
	n.start()
	m.unmount()
	require.Len(r, r.copies("rows"), 1)
}

func (hostFolder) SigtermLetsACallFinish(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	gate := r.gate(filepath.Join(r.dataDir("rows"), "rows"))
	defer gate.open()
	var clone volume
	cloning := background(func() (err error) {
		clone, err = n.tryCreate(volume{name: "clone", cloneOf: v.id})
		return err
	})
	gate.awaitArrival()
	n.signal(syscall.SIGTERM)
	r.eventually(func() error {
		if n.validate(v) == nil {
			return errors.New("the plugin still takes new calls")
		}
		return nil
	})
	gate.open()
	require.NoError(r, cloning())
	n.wait()
	require.Zero(r, n.cmd.ProcessState.ExitCode())
	n.start()
	n.holds(clone, "rows")
}
