package windows

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// mark makes an empty file. It makes no folder, since a missing holds/ means that a delete has begun.
func mark(file remote) error {
	f, err := os.OpenFile(file.String(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		err = f.Close()
	}
	return onServer(file, err)
}

func dropHold(u use) error {
	file := u.Holds.join(u.Hold)
	if err := onServer(file, os.Remove(file.String())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// modified opens the file, because the SMB client answers a question by name from its cache.
func modified(file remote) (time.Time, error) {
	f, err := os.Open(file.String())
	if err != nil {
		return time.Time{}, onServer(file, err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return time.Time{}, onServer(file, err)
	}
	return info.ModTime(), nil
}

func (e entry) lastSign(h layout.Hold) (sign layout.Sign, err error) {
	sign.File = h.Holder
	if sign.Seen, err = modified(e.source.join(layout.BaseFolder, layout.NodesDir, sign.File)); !errors.Is(err, fs.ErrNotExist) {
		return sign, err
	}
	sign.File = h.String()
	if sign.Seen, err = modified(e.dir.join(layout.HoldsDir, sign.File)); errors.Is(err, fs.ErrNotExist) {
		sign.Seen, err = time.Now(), nil // dropped this instant
	}
	return sign, err
}

// staleError puts a claim off until the SMB client has forgotten its last listing of the holds.
type staleError struct{ left time.Duration }

func (staleError) Error() string {
	return "the SMB client may still have an old list of the volume's holds; try again"
}

func (staleError) Unwrap() error { return volume.Unreachable }

// checkFresh fails while a listing of dir could come from the cache, and so miss a rival. An earlier process may have
// read it just before this one started.
func (n *Node) checkFresh(dir remote) error {
	last, ok := n.listed.get(string(dir))
	if !ok {
		last = n.started
	}
	if left := n.System.ListingsLast - time.Since(last); left > 0 {
		return staleError{left}
	}
	return nil
}

// checkRivals fails if a live node holds the volume against h, which is written already: each writer first writes and
// then looks, so of two that race at least one sees the other.
func (n *Node) checkRivals(e entry, h layout.Hold, firstSeen map[string]time.Time) error {
	dir := e.dir.join(layout.HoldsDir)
	names, err := listNames(dir)
	now := time.Now()
	n.listed.set(string(dir), now)
	time.AfterFunc(n.System.ListingsLast, func() { n.listed.entries.CompareAndDelete(string(dir), now) })
	if err != nil {
		return err
	}
	for _, rival := range layout.ParseHolds(names) {
		if !h.Excludes(rival) {
			continue
		}
		sign, err := e.lastSign(rival)
		if err == nil {
			err = n.watch.MayTakeOver(e.String(), rival, sign, firstSeen)
		}
		if err != nil {
			return err
		}
		n.Log.Warn("taking a volume over from a silent node", "volume", e.Name, "node", rival.Node, "last_seen", sign.Seen)
	}
	return nil
}

// beatIn sets the time of this node's file in a source's store.
func (n *Node) beatIn(source remote) error {
	nodes := source.join(layout.BaseFolder, layout.NodesDir)
	file := nodes.join(string(n.holder))
	touch := func() error { return onServer(file, os.Chtimes(file.String(), time.Now(), time.Now())) }
	if touch() == nil {
		return nil
	}
	_ = os.Mkdir(nodes.String(), 0o700) // the mark says what is wrong with it
	if err := mark(file); err != nil {
		return err
	}
	return touch()
}

// beat writes one heartbeat to each store in which this node has holds. It takes no lock, so no call delays it.
func (n *Node) beat() {
	sources := map[remote]bool{}
	for _, u := range n.ledger.find(func(u use) bool { return n.current(u) && !u.Ended && u.Hold != "" }) {
		sources[u.Source] = true
	}
	for source := range sources {
		n.chores.Once("beat "+string(source), func() {
			if err := n.beatIn(source); err != nil {
				n.Log.Warn("cannot write the heartbeat, so other nodes may take over this node's volumes", "store", source, "error", err)
			}
		})
	}
}
