//go:build guest

package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

func (smbServer) DeleteCopesWithAFileThatIsOpenOnTheServer(r *rig) {
	n, backup := r.start(), r.start()
	v := n.fill(volume{name: "db"}, "rows")
	// Another client, such as a backup program, has the whole share mounted.
	inside, err := filepath.Rel(r.root, r.dataDir("rows"))
	require.NoError(r, err)
	whole := r.registered("whole", "whole", r.keys).as(manyReaders).flagged("nosharesock")
	open, err := os.Open(backup.mount(whole).path(filepath.Join(inside, "rows")))
	require.NoError(r, err)
	defer open.Close()

	n.delete(v)
	require.Empty(r, n.volumes())
	r.refused(n.mountError(v), codes.NotFound)
	require.NoError(r, open.Close())
	r.eventually(func() error { _, err := n.tryCLI("trash", "restore", "db"); return err })
	n.holds(v, "rows")
}

// openHolds keeps the only volume's folder of holds open on the server, through n's client.
func (r *rig) openHolds(n *node) *os.File {
	inside, err := filepath.Rel(r.root, r.glob(r.base, "volumes/*/*/holds")[0])
	require.NoError(r, err)
	open, err := os.Open(n.mount(r.registered("whole", "whole", r.keys).as(manyReaders)).path(inside))
	require.NoError(r, err)
	r.Cleanup(func() { _ = open.Close() })
	_, err = open.Readdirnames(0)
	require.NoError(r, err)
	return open
}

// holdDuringDelete mounts a volume whose hold arrives after a delete's rmdir, which only marks a folder that is open.
// Samba lets files be made there until finishDelete closes it.
func (r *rig) holdDuringDelete() (m *mount, finishDelete func() error) {
	controller, n := r.start(), r.start()
	v := n.fill(volume{name: "db"}, "rows")
	m = n.mount(v)
	hold := r.glob(r.base, "volumes/*/*/holds/*")[0]
	aside := filepath.Join(r.root, "aside")
	require.NoError(r, os.Rename(hold, aside))
	open := r.openHolds(n)

	deleting := background(func() error { return controller.tryDelete(v) })
	r.eventually(func() error {
		if _, err := os.ReadDir(open.Name()); err == nil {
			return errors.New("the folder is not marked yet")
		}
		return nil
	})
	require.NoError(r, os.Rename(aside, hold))
	return m, func() error { return errors.Join(open.Close(), deleting()) }
}

func (smbServer) DeleteHeedsAHoldThatComesWhileItsFolderIsBeingRemoved(r *rig) {
	m, finishDelete := r.holdDuringDelete()
	require.Error(r, finishDelete())
	r.refused(m.n.tryDelete(m.v), codes.FailedPrecondition, "has it mounted")
	require.Equal(r, "rows", m.read("rows"))
}

func (smbServer) AnUnmountDropsAHoldWhoseFolderWasBeingRemoved(r *rig) {
	m, finishDelete := r.holdDuringDelete()
	time.Sleep(1500 * time.Millisecond) // until the client asks the server about the folder again
	require.NoError(r, m.detach())
	_ = finishDelete() // it may come before or after the hold goes
	r.eventually(func() error { return m.n.tryDelete(m.v) })
}

func (smbServer) ADeleteThatWaitsInVainSaysThatItHasBegun(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	open := r.openHolds(r.start())
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "has begun", "pannier trash restore")
	require.NoError(r, open.Close())
	n.delete(v)
	r.eventually(func() error { _, err := n.tryCLI("trash", "restore", "db"); return err })
	n.holds(v, "rows")
}

// The client lists such a folder in several requests, and loses its place when names go from under it.
func (smbServer) AFolderOfManyLongNamesIsReclaimed(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"onDelete": "purge"}}, "rows")
	data := r.dataDir("rows")
	for i := range 170 {
		r.write(filepath.Join(data, fmt.Sprintf("%0200d", i)), "")
	}
	n.delete(v)
	r.eventually(func() error {
		if left := r.glob(r.base, "trash/*"); len(left) > 0 {
			return fmt.Errorf("not reclaimed: %v", left)
		}
		return nil
	})
}
