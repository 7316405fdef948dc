package share

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func (d *Driver) newHold(target string, kind layout.HoldKind) layout.Hold {
	return layout.Holder(d.state.holder).Hold(d.NodeID, target, kind, d.silence())
}

func (d *Driver) mountDigest(target string) string {
	return layout.Holder(d.state.holder).MountDigest(target)
}

// holds is an entry's open holds/ folder.
type holds struct {
	tree.Dir
	e *entry
}

// holds opens the folder. If it is gone, a delete has begun.
func (e *entry) holds() (holds, error) {
	dir, err := e.st.sub(e.dir, layout.HoldsDir)
	return holds{dir, e}, e.deleted(err)
}

func (e *entry) deleted(err error) error {
	if missing(err) {
		return layout.ErrSealed(e.String())
	}
	return err
}

// refresh is for a caller that lists the holds without having changed one, which would have done the same.
func (hs holds) refresh() {
	if hs.e.st.Shared && !hs.e.st.FreshListings {
		_ = hs.Refresh() // the listing tells of any failure
	}
}

func (hs holds) list() ([]layout.Hold, error) {
	names, err := hs.Names()
	slices.Sort(names)
	return layout.ParseHolds(names), hs.e.deleted(err)
}

// lastSeen returns the time of the holder's last heartbeat, by the holder's clock.
func (hs holds) lastSeen(h layout.Hold) (time.Time, error) {
	seen, _, err := hs.lastSign(h)
	return seen, err
}

// lastSign also names the file that the time is from: the heartbeat, or the hold if that has been reclaimed.
func (hs holds) lastSign(h layout.Hold) (seen time.Time, file string, err error) {
	nodes, err := hs.e.st.dir(layout.NodesDir)
	if err == nil {
		defer nodes.Close()
		if seen, err = modified(nodes, h.Holder); missing(err) && nodes.Refresh() == nil {
			seen, err = modified(nodes, h.Holder)
		}
	}
	if !missing(err) {
		return seen, h.Holder, err
	}
	if seen, err = modified(hs.Dir, h.String()); missing(err) {
		seen, err = time.Now(), nil // dropped this instant
	}
	return seen, h.String(), err
}

// rebooted reports whether the hold is this node's own, from before it last started. A store that is not declared
// shared may be reached by others all the same, so the boot's number alone does not tell.
func (st *store) rebooted(h layout.Hold, seen time.Time) bool {
	own := st.d.state
	return !st.Shared && !strings.HasPrefix(h.Holder, own.boot) && h.Node == layout.ShortNode(st.d.NodeID) && seen.Before(own.booted)
}

// claim writes the hold, unless a live node holds the volume against it. Each writer first writes and then looks,
// so of two that race at least one sees the other. firstSeen is the call's memory of its rivals' heartbeats.
func (hs holds) claim(h layout.Hold, firstSeen map[string]time.Time) error {
	if len(firstSeen) > 0 { // waiting already: stay out of the way of other claims
		hs.refresh()
		if err := hs.checkRivals(h, firstSeen); err != nil {
			return err
		}
		clear(firstSeen) // those rivals have gone, and a beat since says nothing about a later hold of theirs
	}
	err := hs.e.st.beatIfDue(h.Holder)
	if err == nil {
		err = hs.e.deleted(hs.e.st.mark(hs.Dir, h.String()))
	}
	if h.Writes() && (err == nil || errors.Is(err, fs.ErrPermission)) { // one that may not write its own still heeds others'
		return cmp.Or(hs.checkRivals(h, firstSeen), err)
	}
	return err
}

func (hs holds) checkRivals(h layout.Hold, firstSeen map[string]time.Time) error {
	var all []layout.Hold
	// A delete that is about to fail can hide the folder for a moment.
	err := hs.e.st.whenClosed(func() (err error) {
		all, err = hs.list()
		return err
	}, func(err error) bool { return errors.Is(err, volume.NotFound) })
	if err != nil {
		return err
	}
	for _, rival := range all {
		if !h.Excludes(rival) {
			continue
		}
		seen, sign, err := hs.lastSign(rival)
		if err != nil {
			return err
		}
		if hs.e.st.rebooted(rival, seen) {
			continue
		}
		if err := hs.e.st.monitor.watch.MayTakeOver(hs.e.String(), rival, layout.Sign{File: sign, Seen: seen}, firstSeen); err != nil {
			return err
		}
		hs.e.st.d.Log.Warn("taking a volume over from a silent node", "volume", hs.e.ID, "node", rival.Node, "last_seen", seen)
	}
	return nil
}

// describeHolds visits an entry's holds, each with its holder's last heartbeat.
func (e *entry) describeHolds(visit func(hs holds, h layout.Hold, described volume.Hold) error) error {
	hs, err := e.holds()
	if errors.Is(err, volume.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer hs.Close()
	hs.refresh()
	all, err := hs.list()
	if errors.Is(err, volume.NotFound) {
		return nil
	}
	for _, h := range all {
		seen, err := hs.lastSeen(h)
		if err != nil {
			return err
		}
		use := map[layout.HoldKind]string{layout.Reading: "read", layout.Writing: "write", layout.WritingOnly: "write", layout.Copying: "copy"}[h.Kind]
		if err := visit(hs, h, volume.Hold{Node: h.Node, Holder: h.Holder, Use: use, LastSeen: seen, Silent: time.Since(seen) > h.Silence}); err != nil {
			return err
		}
	}
	return err
}
