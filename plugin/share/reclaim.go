package share

import (
	"context"
	"errors"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// erasing starts the name of a folder in trash/ that is being removed, and can no longer be restored.
	erasing = "erasing."
	// reclaimEvery is the longest time between two looks at a trash, to which other controllers add too.
	reclaimEvery = 10 * time.Minute
)

var (
	workPattern    = regexp.MustCompile(`^([0-9a-f]{16})\.([0-9a-f]{1,16})\.` + volume.TokenPattern + `$`)
	holderPattern  = regexp.MustCompile(`^[0-9a-f]{16}$`)
	erasingPattern = regexp.MustCompile(`^erasing\.` + volume.TokenPattern + `$`)
)

// reclaimDue starts a reclaim in each store where something has expired.
func (d *Driver) reclaimDue() {
	for _, m := range d.allMonitors() {
		var due bool
		m.locked(func() { due = !m.reclaimAt.IsZero() && time.Now().After(m.reclaimAt) && m.id != "" && m.deniedAs == "" })
		if due {
			d.chores.Once("reclaim "+m.name(), func() { d.reclaim(m) })
		}
	}
}

func (d *Driver) reclaim(m *monitor) {
	s, err := d.siteOf(m.label)
	if m.locked(func() { m.reclaimAt = time.Time{} }); err != nil {
		return
	}
	_, err = attempt(d.life, d, s, m, func(st *store) (none, error) {
		if err := st.identify(); err != nil || st.id == "" {
			return none{}, err
		}
		return none{}, errors.Join(st.syncCopies(), st.reclaimWork(d.life), st.reclaimTrash(d.life), st.reclaimHeartbeats())
	})
	if d.life.Err() != nil {
		return
	}
	if s.Name == "" && errors.Is(err, volume.Denied) {
		m.reclaimBy(time.Now().Add(reclaimEvery)) // its secrets come with a volume's next call
		return
	}
	if m.locked(func() { m.stuck = err }); err != nil {
		d.Log.Warn("cannot empty the trash", "store", m.label, "error", err)
		m.reclaimBy(time.Now().Add(d.silence()))
	} else if s.Name != "" {
		m.reclaimBy(time.Now().Add(reclaimEvery))
	}
}

// eachIn visits the names in one of the store's top folders, and returns the first failure after trying them all.
func (st *store) eachIn(folder string, visit func(dir tree.Dir, name string) error) error {
	dir, err := st.dir(folder)
	if missing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	names, first := dir.Names()
	for _, name := range names {
		if err := visit(dir, name); first == nil && !missing(err) {
			first = err
		}
	}
	return first
}

// reclaimTrash removes what has expired. Like all reclaiming, it passes over names that Pannier did not make.
func (st *store) reclaimTrash(ctx context.Context) error {
	return st.eachIn(layout.TrashDir, func(trash tree.Dir, name string) error {
		t, ok := parseTrashed(name)
		switch {
		case erasingPattern.MatchString(name):
		case !ok || t.expires.IsZero():
			return nil
		case time.Now().Before(t.expires):
			st.monitor.reclaimBy(t.expires)
			return nil
		}
		return st.erase(ctx, trash, name)
	})
}

// reclaimWork removes the unfinished work of processes that have died.
func (st *store) reclaimWork(ctx context.Context) error {
	own := st.d.state
	return st.eachIn(layout.WorkDir, func(work tree.Dir, name string) error {
		m := workPattern.FindStringSubmatch(name)
		if m == nil {
			return nil
		}
		process, _ := strconv.ParseInt(m[2], 16, 64)
		if dead := m[1] == own.holder && process != own.process && !own.othersRunning(process); !dead {
			if touched, err := modified(work, name); err != nil || time.Since(touched) < workStaleAfter {
				st.monitor.reclaimBy(time.Now().Add(workStaleAfter))
				return err
			}
		}
		return st.erase(ctx, work, name)
	})
}

func (st *store) reclaimHeartbeats() error {
	return st.eachIn(layout.NodesDir, func(nodes tree.Dir, name string) error {
		if seen, err := modified(nodes, name); err != nil || !holderPattern.MatchString(name) || time.Since(seen) < abandonedAfter {
			return err
		}
		return nodes.Unlink(name)
	})
}

// erase removes a trashed entry or a piece of work. It renames it first, so that whoever is restoring or committing
// it at this moment either wins the whole of it or fails.
func (st *store) erase(ctx context.Context, parent tree.Dir, name string) error {
	trash, err := st.folder(layout.TrashDir)
	if err != nil {
		return err
	}
	defer trash.Close()
	if !strings.HasPrefix(name, erasing) {
		held, err := st.list(layout.TrashDir + "/" + name + "/" + layout.HoldsDir)
		if err != nil {
			return err
		}
		if len(held) > 0 {
			return volume.Refused.Errorf("%s/%s was mounted while it was being deleted; get it back with `pannier trash restore`", layout.TrashDir, name)
		}
		if name, err = st.doom(parent, name, trash); name == "" {
			return err
		}
	}
	if st.Quota != nil {
		if err := st.releaseQuota(ctx, trash, name); err != nil {
			return err
		}
	}
	return tree.RemoveCounting(ctx, trash, name, &st.d.Tally.Removed)
}

// doom renames what is to be erased, and returns the new name, or none if another was quicker.
func (st *store) doom(parent tree.Dir, name string, trash tree.Dir) (doomed string, err error) {
	withdraw := func() {}
	if _, restorable := parseTrashed(name); restorable && st.LooseRenames {
		item, err := parent.Sub(name)
		if missing(err) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		defer item.Close()
		switch won, err := st.settle(item, erased); {
		case missing(err):
			return "", nil
		case err != nil:
			return "", err
		case !won:
			return "", volume.Refused.Errorf("%s/%s is being restored; if that was cut short, finish it with `pannier trash restore`", layout.TrashDir, name)
		}
		withdraw = func() { _ = item.Unlink(layout.HoldsDir) }
	}
	// Two who erase one thing ask for one name, so that even a server with loose renames refuses the second.
	doomed = erasing + volume.Digest(name)[:12]
	switch err := parent.Rename(name, trash, doomed); {
	case missing(err):
		withdraw() // it may have been restored and deleted again
		return "", nil
	case errors.Is(err, fs.ErrExist):
		return "", nil
	case err != nil:
		return "", err
	}
	return doomed, nil
}

// releaseQuota removes the data and then its limit, while the record that names the project is still there.
func (st *store) releaseQuota(ctx context.Context, parent tree.Dir, name string) error {
	dir, err := parent.Sub(name)
	if err != nil {
		return nil // it is gone, or is no folder
	}
	e, err := st.read(volume.ID{}, dir)
	if err != nil {
		return err
	}
	defer e.close()
	if e.damaged { // a piece of work has its entry one level down
		names, _ := dir.Names()
		if len(names) == 1 && layout.TokenPattern.MatchString(names[0]) {
			return st.releaseQuota(ctx, dir, names[0])
		}
	}
	if e.Project == 0 {
		return nil
	}
	if err := tree.RemoveCounting(ctx, dir, layout.DataDir, &st.d.Tally.Removed); err != nil {
		return err
	}
	if err := st.Quota.Limit(dir, e.Project, 0); !errors.Is(err, volume.Unsupported) {
		return err
	}
	return nil
}
