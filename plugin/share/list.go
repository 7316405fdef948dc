package share

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// maxPage keeps an answer within gRPC's message limit.
const maxPage = 10_000

// A page's token is the place of its last entry, so that creates and deletes in between skip and repeat nothing.
var pageToken = regexp.MustCompile(`^(` + volume.TokenPattern + `)/(` + volume.KeyPattern + `/` + volume.TokenPattern + `)$`)

// List returns a page of the volumes of all known stores.
func (d *Driver) List(ctx context.Context, page volume.Page) ([]volume.Volume, string, error) {
	return list(ctx, d, false, page, nil, func(e *entry) (volume.Volume, bool, error) { return e.describe(), true, nil })
}

// ListSnapshots returns a page of the snapshots that match.
func (d *Driver) ListSnapshots(ctx context.Context, query volume.SnapshotQuery) ([]volume.Snapshot, string, error) {
	describe := func(e *entry) (volume.Snapshot, bool, error) {
		if query.Source != "" && query.Source != e.Source {
			return volume.Snapshot{}, false, nil
		}
		snapshot, err := e.describeSnapshot()
		return snapshot, true, err
	}
	if query.ID == "" {
		return list(ctx, d, true, query.Page, query.Secrets, describe)
	}
	var found []volume.Snapshot
	id, s, err := d.find(query.Ref, true)
	if err == nil {
		found, err = control(ctx, d, s, "", func(st *store) ([]volume.Snapshot, error) {
			e, err := st.freshEntry(id)
			if err != nil {
				return nil, err
			}
			defer e.close()
			if snapshot, ok, err := describe(e); ok {
				return []volume.Snapshot{snapshot}, err
			}
			return nil, nil
		})
	}
	if errors.Is(err, volume.NotFound) {
		return nil, "", nil
	}
	return found, "", err
}

type listed[T any] struct {
	item  T
	place string
}

func list[T any](ctx context.Context, d *Driver, snapshots bool, page volume.Page, secrets map[string]string,
	describe func(*entry) (item T, matches bool, err error),
) ([]T, string, error) {
	from := pageToken.FindStringSubmatch(page.Token)
	if page.Token == "" {
		from = []string{"", "", ""}
	} else if from == nil {
		return nil, "", volume.BadToken.Errorf("%.80q is not a token that a listing gave; start the listing again", page.Token)
	}
	if page.Limit == 0 || page.Limit > maxPage {
		page.Limit = maxPage
	}
	sites, err := d.distinctSites(ctx, secrets)
	if err != nil {
		return nil, "", err
	}
	var items []T
	var last string
	for _, storeID := range slices.Sorted(maps.Keys(sites)) {
		after, room := "", page.Limit-len(items)
		if storeID < from[1] {
			continue
		} else if storeID == from[1] {
			after = from[2]
		}
		// One more than fits tells whether another page follows.
		found, err := control(ctx, d, sites[storeID], "", func(st *store) ([]listed[T], error) {
			if err := st.identify(); err != nil {
				return nil, err
			}
			return shelved(ctx, st, layout.Shelf(snapshots), after, room+1, func(e *entry) ([]listed[T], error) {
				item, matches, err := describe(e)
				if !matches {
					return nil, err
				}
				return []listed[T]{{item, storeID + "/" + e.id.Key + "/" + e.id.Generation}}, err
			})
		})
		if err != nil {
			return nil, "", err
		}
		for _, next := range found {
			if len(items) == page.Limit {
				return items, last, nil
			}
			items, last = append(items, next.item), next.place
		}
	}
	return items, "", nil
}

// distinctSites returns one way to each store, by its identity. An inline store that cannot be reached is left out,
// since its server may have been retired and nothing would ever take it off the list.
func (d *Driver) distinctSites(ctx context.Context, secrets map[string]string) (map[string]*site, error) {
	sites := d.sites(secrets)
	found := make([]outcome[string], len(sites))
	var probes sync.WaitGroup
	for i, s := range sites {
		m := d.monitor(s.label())
		var skip bool
		if m.locked(func() {
			skip = s.Name == "" && time.Since(m.listFailed) < d.idleAfter() && m.lastUsed.Before(m.listFailed)
		}); skip {
			continue
		}
		probes.Go(func() {
			found[i].value, found[i].err = control(ctx, d, s, "", func(st *store) (string, error) {
				err := st.identify()
				return st.id, cmp.Or(err, st.vanished())
			})
			if kind := volume.KindOf(found[i].err); kind == volume.Unreachable || kind == volume.TimedOut {
				m.locked(func() { m.listFailed = time.Now() })
			}
		})
	}
	probes.Wait()
	distinct := map[string]*site{}
	for i, s := range sites {
		switch id, err := found[i].value, found[i].err; {
		case err != nil && s.Name != "":
			return nil, err
		case err != nil:
			d.Log.Warn("leaving a store out of a listing", "error", err)
		case id != "" && distinct[id] == nil:
			distinct[id] = s
		}
	}
	return distinct, nil
}
