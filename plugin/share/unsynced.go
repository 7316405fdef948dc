package share

import (
	"context"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// A copy on a node's own disk is handed out while its data is still in memory, where a file server would have taken
// it on close. So that a power cut cannot pass off truncated files as a whole copy, work/ has an empty file
// unsynced.<generation>.<boot> from before the copy is in place until it is on disk.
const (
	unsyncedMark = "unsynced."
	syncAfter    = 5 * time.Second
)

func (st *store) markUnsynced(work tree.Dir, id volume.ID) error {
	if st.LateWrites {
		return work.SyncFileSystem() // other nodes may use the copy at once, and cannot wait for this one's memory
	}
	if st.Shared {
		return nil
	}
	defer st.monitor.reclaimBy(time.Now().Add(syncAfter))
	st.monitor.locked(func() { st.monitor.unsynced = st.site })
	return st.mark(work, unsyncedMark+id.Generation+"."+st.d.state.boot)
}

// checkSynced fails if the host went down before the copy that filled this entry was on disk.
func (e *entry) checkSynced() error {
	if e.st.Shared || e.Source == "" {
		return nil
	}
	names, err := e.st.list(layout.WorkDir)
	for _, name := range names {
		if boot, marked := strings.CutPrefix(name, unsyncedMark+e.id.Generation+"."); marked && boot != e.st.d.state.boot {
			return volume.Refused.Errorf("the host went down before %s was written to disk, so its files may be cut short; delete it and copy again, or remove %s/%s/%s to use it as it is",
				e, e.st.Address, layout.WorkDir, name)
		}
	}
	return err
}

// syncCopies writes this boot's copies to disk, and takes their marks away.
func (st *store) syncCopies() error {
	synced := false
	return st.eachIn(layout.WorkDir, func(work tree.Dir, name string) error {
		if !strings.HasPrefix(name, unsyncedMark) || !strings.HasSuffix(name, "."+st.d.state.boot) {
			return nil
		}
		if !synced { // the names were listed first, so one sync covers them all
			if err := work.SyncFileSystem(); err != nil {
				return err
			}
			synced = true
		}
		return work.Unlink(name)
	})
}

// syncAll keeps an orderly shutdown of the host from looking like a power cut.
func (d *Driver) syncAll(ctx context.Context) {
	for _, m := range d.allMonitors() {
		var s *site
		if m.locked(func() { s = m.unsynced }); s != nil {
			_, _ = visit(ctx, d, s, "", func(st *store) (none, error) { return none{}, st.syncCopies() })
		}
	}
}
