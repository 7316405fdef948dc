package share

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// holdKind is what a hold is for.
type holdKind string

const (
	reading     holdKind = "r"
	writing     holdKind = "w" // beside other nodes that write
	writingOnly holdKind = "x" // as the only node that writes
	copying     holdKind = "c"

	// abandonedAfter is how long a silent node's hold blocks a delete. Its tasks may be running without their plugin.
	abandonedAfter = 7 * 24 * time.Hour
)

// hold is an empty file in holds/, named <node>@<holder>.<mount>.<kind><seconds of silence allowed>.
type hold struct {
	node    string
	holder  string
	mount   string
	kind    holdKind
	silence time.Duration
}

var holdPattern = regexp.MustCompile(`^([^@]*)@([0-9a-f]{16})\.([0-9a-f]{12})\.([rwxc])([0-9]{1,9})$`)

func (d *Driver) newHold(target string, kind holdKind) hold {
	return hold{shortNode(d.NodeID), d.state.holder, d.mountDigest(target), kind, (d.silence() + time.Second - 1).Truncate(time.Second)}
}

// shortNode cuts a node ID so that, escaped, it fits in a file's name.
func shortNode(node string) string { return node[:min(len(node), 64)] }

func (d *Driver) mountDigest(target string) string { return volume.Digest(d.state.boot, target)[:12] }

func (h hold) String() string {
	return fmt.Sprintf("%s@%s.%s.%s%d", url.QueryEscape(h.node), h.holder, h.mount, h.kind, h.silence/time.Second)
}

func parseHold(name string) (hold, bool) {
	m := holdPattern.FindStringSubmatch(name)
	if m == nil {
		return hold{}, false
	}
	node, err := url.QueryUnescape(m[1])
	seconds, _ := strconv.Atoi(m[5])
	return hold{node, m[2], m[3], holdKind(m[4]), time.Duration(seconds) * time.Second}, err == nil
}

func (h hold) writes() bool { return h.kind == writing || h.kind == writingOnly }

// excludes reports whether the two holds cannot stand together.
func (h hold) excludes(other hold) bool {
	return h.holder != other.holder && h.writes() && other.writes() && (h.kind == writingOnly || other.kind == writingOnly)
}

// holds is an entry's open holds/ folder.
type holds struct {
	tree.Dir
	e *entry
}

// holds opens the folder. If it is gone, a delete has begun.
func (e *entry) holds() (holds, error) {
	dir, err := e.st.sub(e.dir, holdsDir)
	return holds{dir, e}, e.deleted(err)
}

func (e *entry) deleted(err error) error {
	if missing(err) {
		return volume.NotFound.Errorf("%s is being deleted; to keep it, repeat the delete and then run `pannier trash restore`", e)
	}
	return err
}

func (hs holds) list() ([]hold, error) {
	names, err := sortedNames(hs.Dir)
	var all []hold
	for _, name := range names {
		if h, ok := parseHold(name); ok {
			all = append(all, h)
		}
	}
	return all, err
}

// lastSeen returns the time of the holder's last heartbeat, by the holder's clock.
func (hs holds) lastSeen(h hold) (time.Time, error) {
	seen, _, err := hs.lastSign(h)
	return seen, err
}

// lastSign also names the file that the time is from: the heartbeat, or the hold if that has been reclaimed.
func (hs holds) lastSign(h hold) (seen time.Time, file string, err error) {
	nodes, err := hs.e.st.dir(nodesDir)
	if err == nil {
		defer nodes.Close()
		if seen, err = modified(nodes, h.holder); missing(err) && nodes.Refresh() == nil {
			seen, err = modified(nodes, h.holder)
		}
	}
	if !missing(err) {
		return seen, h.holder, err
	}
	if seen, err = modified(hs.Dir, h.String()); missing(err) {
		seen, err = time.Now(), nil // dropped this instant
	}
	return seen, h.String(), err
}

// rebooted reports whether the hold is this node's own, from before it last started. A store that is not declared
// shared may be reached by others all the same, so the boot's number alone does not tell.
func (st *store) rebooted(h hold, seen time.Time) bool {
	own := st.d.state
	return !st.Shared && !strings.HasPrefix(h.holder, own.boot) && h.node == shortNode(st.d.NodeID) && seen.Before(own.booted)
}

// contested is a claim that has to wait, to see whether the other writer is alive.
type contested struct {
	e     string
	rival hold
}

func (c contested) Error() string {
	return fmt.Sprintf("%s is held for writing by node %s, which has not been silent for its %s yet; try again", c.e, c.rival.node, c.rival.silence)
}

func (contested) Unwrap() error { return volume.Refused }

// claim writes the hold, unless a live node holds the volume against it. Each writer first writes and then looks,
// so of two that race at least one sees the other. firstSeen is the call's memory of its rivals' heartbeats.
func (hs holds) claim(h hold, firstSeen map[string]time.Time) error {
	if len(firstSeen) > 0 { // waiting already: stay out of the way of other claims
		if err := hs.checkRivals(h, firstSeen); err != nil {
			return err
		}
		clear(firstSeen) // those rivals have gone, and a beat since says nothing about a later hold of theirs
	}
	err := hs.e.st.beatIfDue(h.holder)
	if err == nil {
		err = hs.e.deleted(mark(hs.Dir, h.String()))
	}
	if h.writes() && (err == nil || errors.Is(err, fs.ErrPermission)) { // one that may not write its own still heeds others'
		return cmp.Or(hs.checkRivals(h, firstSeen), err)
	}
	return err
}

func (hs holds) checkRivals(h hold, firstSeen map[string]time.Time) error {
	all, err := hs.list()
	if err != nil {
		return err
	}
	for _, rival := range all {
		if !h.excludes(rival) {
			continue
		}
		seen, sign, err := hs.lastSign(rival)
		if err != nil {
			return err
		}
		if hs.e.st.rebooted(rival, seen) {
			continue
		}
		if first, ok := firstSeen[sign]; ok && !first.Equal(seen) {
			return volume.Refused.Errorf("%s allows one writing node, and node %s has it and is alive; stop the allocation there first, or mount it read-only",
				hs.e, rival.node)
		}
		firstSeen[sign] = seen
		// Clocks differ, so an old heartbeat counts only after we have watched three beats fail to come.
		watched := hs.e.st.monitor.unchangedFor(sign, seen)
		if watched < rival.silence && (time.Since(seen) < rival.silence || watched < rival.silence/4) {
			return contested{hs.e.String(), rival}
		}
		hs.e.st.d.Log.Warn("taking a volume over from a silent node", "volume", hs.e.ID, "node", rival.node, "last_seen", seen)
	}
	return nil
}

// seal removes holds/, which the server refuses while a hold exists. After that no node can take one.
func (e *entry) seal() error {
	err := e.dir.Rmdir(holdsDir)
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		if err := e.dropDeadHolds(); err != nil {
			return err
		}
		err = e.dir.Rmdir(holdsDir)
	}
	switch {
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		return volume.Refused.Errorf("%s is in use: %s/%s is not empty; stop the jobs that use it, and delete it again", e, e.dir.Path(), holdsDir)
	case missing(err):
		return nil
	}
	return err
}

// dropDeadHolds removes the holds that protect nothing, and fails on the first that does.
func (e *entry) dropDeadHolds() error {
	return e.describeHolds(func(hs holds, h hold, described volume.Hold) error {
		switch silent := time.Since(described.LastSeen); {
		case e.st.rebooted(h, described.LastSeen), silent > abandonedAfter, h.kind == copying && described.Silent, e.st.d.ownAndOver(e.id, h):
			return hs.Unlink(h.String())
		case h.kind == copying:
			return volume.Refused.Errorf("%s is in use: node %s is copying it; delete it when `pannier status` shows that the copy is done", e, h.node)
		case described.Silent:
			return volume.Refused.Errorf("%s may be in use: node %s has it mounted and has been silent for %s; if that node is gone for good, run `pannier release %[2]s`",
				e, h.node, silent.Round(time.Second))
		}
		return volume.Refused.Errorf("%s is in use: node %s has it mounted; stop the jobs that use it, and delete it again", e, h.node)
	})
}

// ownAndOver reports whether h is this plugin's hold for a mount or a copy that is gone. The caller has the lock.
func (d *Driver) ownAndOver(id volume.ID, h hold) bool {
	name := h.String()
	return slices.ContainsFunc(d.journal.all(), func(u use) bool {
		return u.Hold == name && strings.Contains(u.ID, id.Generation) && d.over(u)
	})
}

// describeHolds visits an entry's holds, each with its holder's last heartbeat.
func (e *entry) describeHolds(visit func(hs holds, h hold, described volume.Hold) error) error {
	hs, err := e.holds()
	if errors.Is(err, volume.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	defer hs.Close()
	all, err := hs.list()
	for _, h := range all {
		seen, err := hs.lastSeen(h)
		if err != nil {
			return err
		}
		use := map[holdKind]string{reading: "read", writing: "write", writingOnly: "write", copying: "copy"}[h.kind]
		if err := visit(hs, h, volume.Hold{Node: h.node, Holder: h.holder, Use: use, LastSeen: seen, Silent: time.Since(seen) > h.silence}); err != nil {
			return err
		}
	}
	return err
}
