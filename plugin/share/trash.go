package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// trashed is an entry in trash/. Its name says all that the reclaimer needs:
// <deleted>.<expires, or retain or archive>.<volume or snapshot>.<key>.<generation>, with times in Unix milliseconds.
type trashed struct {
	id      volume.ID
	deleted time.Time
	expires time.Time // zero if never
	policy  layout.Policy
}

var trashPattern = regexp.MustCompile(
	`^([0-9]{1,15})\.([0-9]{1,15}|retain|archive)\.(volume|snapshot)\.(` + volume.KeyPattern + `)\.(` + volume.TokenPattern + `)$`)

func (t trashed) String() string {
	expires := strconv.FormatInt(t.expires.UnixMilli(), 10)
	if t.expires.IsZero() {
		expires = string(layout.Retain)
		if t.policy == layout.Archive {
			expires = string(layout.Archive)
		}
	}
	return fmt.Sprintf("%d.%s.%s.%s.%s", t.deleted.UnixMilli(), expires, t.id.Noun(), t.id.Key, t.id.Generation)
}

func parseTrashed(name string) (trashed, bool) {
	m := trashPattern.FindStringSubmatch(name)
	if m == nil {
		return trashed{}, false
	}
	deleted, _ := strconv.ParseInt(m[1], 10, 64)
	t := trashed{id: volume.ID{Snapshot: m[3] == "snapshot", Key: m[4], Generation: m[5]}, deleted: time.UnixMilli(deleted), policy: layout.Policy(m[2])}
	if expires, err := strconv.ParseInt(m[2], 10, 64); err == nil {
		t.expires, t.policy = time.UnixMilli(expires), layout.ToTrash
	}
	return t, true
}

// TrashItem is a deleted volume or snapshot that can still be restored.
type TrashItem struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Kind    string    `json:"kind"`
	Store   string    `json:"store"`
	Deleted time.Time `json:"deleted"`
	Expires time.Time `json:"expires,omitzero"`

	site   *site
	folder trashed
}

// Trash lists what can be restored, newest first. It may return items together with the errors of other stores.
// Given IDs or names, it leaves out the items that cannot have one of them, without reading those.
func (d *Driver) Trash(ctx context.Context, scope Scope, words ...string) ([]TrashItem, error) {
	wanted := map[string]bool{}
	for _, word := range words {
		id, _ := volume.ParseID(word)
		wanted[id.Key], wanted[volume.Key(word)] = true, true
		wanted[word] = true // an item with a damaged record goes by its key
	}
	items, err := inScope(ctx, d, scope, func(st *store) ([]TrashItem, error) {
		names, err := st.list(layout.TrashDir)
		if err != nil {
			return nil, err
		}
		return gather(ctx, st, names, everything, func(st *store, name string) ([]TrashItem, error) {
			t, ok := parseTrashed(name)
			if !ok || t.expires.Equal(t.deleted) || len(words) > 0 && !wanted[t.id.Key] {
				return nil, nil
			}
			t.id.StoreID, t.id.Store = st.id, st.Ref
			e, err := st.listedEntry(t.id, layout.TrashDir+"/"+name)
			if missing(err) {
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			e.close()
			return []TrashItem{{e.ID, e.Name, t.id.Noun(), st.label(), t.deleted, t.expires, st.site, t}}, nil
		})
	})
	slices.SortFunc(items, func(a, b TrashItem) int { return cmp.Or(b.Deleted.Compare(a.Deleted), cmp.Compare(a.ID, b.ID)) })
	return items, err
}

// PickTrash returns the one item that has word as its ID or its name.
func PickTrash(items []TrashItem, word string) (TrashItem, error) {
	var found []TrashItem
	for i := range items {
		if items[i].ID == word || items[i].Name == word {
			found = append(found, items[i])
		}
	}
	switch len(found) {
	case 0:
		return TrashItem{}, volume.NotFound.Errorf("nothing in the trash has the ID or name %q; see `pannier trash list`, with the plugin's --backend, --config-path and --data-dir", word)
	case 1:
		return found[0], nil
	}
	return TrashItem{}, volume.Invalid.Errorf("%d things in the trash are named %q; give the ID from `pannier trash list` (the newest is %s)", len(found), word, found[0].ID)
}

// Restore puts an item back under its old ID. A volume that has taken its name since stays as it is.
func (d *Driver) Restore(ctx context.Context, item TrashItem) error {
	id := item.folder.id
	_, err := control(ctx, d, item.site, lockName(id), func(st *store) (none, error) {
		trash, err := st.folder(layout.TrashDir)
		if err != nil {
			return none{}, err
		}
		defer trash.Close()
		shelf, err := st.folder(layout.Shelf(id.Snapshot))
		if err != nil {
			return none{}, err
		}
		defer shelf.Close()
		folder, err := trash.Sub(item.folder.String())
		if err != nil {
			return none{}, gone(item, err)
		}
		defer folder.Close()
		if won, err := st.settle(folder, restored); !won {
			return none{}, gone(item, cmp.Or(err, error(unix.ENOENT)))
		}
		if err := unlessExists(shelf.Mkdir(id.Key, st.keyMode(id))); err != nil {
			return none{}, err
		}
		parent, err := shelf.Sub(id.Key)
		if err != nil {
			return none{}, err
		}
		defer parent.Close()
		return none{}, gone(item, trash.Rename(item.folder.String(), parent, id.Generation))
	})
	return err
}

// fate is what becomes of an item in the trash, as the type of file that says so.
type fate uint32

const (
	restored fate = unix.S_IFDIR
	erased   fate = unix.S_IFREG
)

// settle decides an item's fate, unless it has the other. A restore has to make the folder of holds anyway. Where two
// renames could both succeed, a purge makes a file of that name, so the server picks one and a crash changes nothing.
func (st *store) settle(item tree.Dir, want fate) (won bool, err error) {
	if want == restored {
		err = item.Mkdir(layout.HoldsDir, 0o700)
	} else {
		err = st.markFirst(item, layout.HoldsDir)
	}
	if !errors.Is(err, fs.ErrExist) {
		return err == nil, err
	}
	there, err := item.Stat(layout.HoldsDir)
	return err == nil && fate(there.Mode&unix.S_IFMT) == want, err
}

func unlessExists(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func gone(item TrashItem, err error) error {
	if missing(err) || errors.Is(err, fs.ErrExist) {
		return volume.NotFound.Errorf("%s %q is leaving the trash, or has just left it; see `pannier trash list`", item.Kind, item.Name)
	}
	return err
}

// Purge removes an item for good, and takes as long as that does.
func (d *Driver) Purge(ctx context.Context, item TrashItem) error {
	_, err := visit(ctx, d, item.site, "", func(st *store) (none, error) {
		trash, err := st.folder(layout.TrashDir)
		if err != nil {
			return none{}, err
		}
		defer trash.Close()
		return none{}, st.erase(ctx, trash, item.folder.String())
	})
	return err
}

// Reclaim does now what a controller would in time: it removes what has expired, and what an earlier purge left.
func (d *Driver) Reclaim(ctx context.Context, scope Scope) error {
	sites, err := inScope(ctx, d, scope, func(st *store) ([]*site, error) { return []*site{st.site}, nil })
	for _, s := range sites {
		_, failure := visit(ctx, d, s, "", func(st *store) (none, error) { return none{}, st.reclaimTrash(ctx) })
		err = errors.Join(err, failure)
	}
	return err
}
