package share

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// abandonedAfter is how long a silent node's hold blocks a delete. Its tasks may be running without their plugin.
const abandonedAfter = 7 * 24 * time.Hour

// seal removes holds/, which the server refuses while a hold exists. After that no node can take one.
func (e *entry) seal() error {
	err := e.removeHolds()
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		if err := e.dropDeadHolds(); err != nil {
			return err
		}
		err = e.removeHolds()
	}
	switch {
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		return volume.Refused.Errorf("%s is in use: %s/%s is not empty; stop the jobs that use it, and delete it again", e, e.dir.Path(), layout.HoldsDir)
	case busy(err):
		return volume.Refused.Errorf("the delete of %s has begun, so it cannot be mounted, but the server has not removed %s/%s, as happens while it is open; "+
			"close it on all clients and delete again, after which `pannier trash restore` can undo it", e, e.dir.Path(), layout.HoldsDir)
	}
	return err
}

// removeHolds succeeds only if the folder is gone.
func (e *entry) removeHolds() error {
	return e.st.whenClosed(func() error {
		err := e.dir.Rmdir(layout.HoldsDir)
		switch {
		case errors.Is(err, unix.ENOTDIR): // a purge has put a file there
			return nil
		case missing(err), err == nil && e.st.LateRemovals:
			return e.st.checkSealed(e.dir)
		}
		return err
	}, busy)
}

// checkSealed fails as busy if an entry still has the holds/ that seems to be gone.
func (st *store) checkSealed(entry tree.Dir) error {
	there, err := st.stillLists(entry, layout.HoldsDir)
	if there {
		return &fs.PathError{Op: "open", Path: entry.Path() + "/" + layout.HoldsDir, Err: unix.EBUSY}
	}
	return err
}

func busy(err error) bool { return errors.Is(err, unix.EBUSY) }

// dropDeadHolds removes the holds that protect nothing, and fails on the first that does.
func (e *entry) dropDeadHolds() error {
	return e.describeHolds(func(hs holds, h layout.Hold, described volume.Hold) error {
		switch silent := time.Since(described.LastSeen); {
		case e.st.rebooted(h, described.LastSeen), silent > abandonedAfter, h.Kind == layout.Copying && described.Silent, e.st.d.ownAndOver(e.id, h):
			return hs.Unlink(h.String())
		case h.Kind == layout.Copying:
			return volume.Refused.Errorf("%s is in use: node %s is copying it; delete it when `pannier status` shows that the copy is done", e, h.Node)
		case described.Silent:
			return volume.Refused.Errorf("%s may be in use: node %s has it mounted and has been silent for %s; if that node is gone for good, run `pannier release %[2]s`",
				e, h.Node, silent.Round(time.Second))
		}
		return volume.Refused.Errorf("%s is in use: node %s has it mounted; stop the jobs that use it, and delete it again", e, h.Node)
	})
}

// ownAndOver reports whether h is this plugin's hold for a mount or a copy that is gone. The caller has the lock.
func (d *Driver) ownAndOver(id volume.ID, h layout.Hold) bool {
	name := h.String()
	return slices.ContainsFunc(d.journal.all(), func(u use) bool {
		return u.Hold == name && strings.Contains(u.ID, id.Generation) && d.over(u)
	})
}
