package share

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Released is a hold that Release has dropped, or has kept because its node is alive.
type Released struct {
	Name, Store string
	Kept        bool
	LastSeen    time.Time
}

// Release drops the holds of a node, by its node ID or its holder. Unless forced, it keeps those that are not silent,
// so of several machines with one node ID only the dead ones lose theirs.
// It also returns the IDs of the other nodes that have holds.
func (d *Driver) Release(ctx context.Context, scope Scope, node string, force bool) (released []Released, others []string, err error) {
	var mu sync.Mutex
	seen := map[string]bool{}
	released, err = inScope(ctx, d, scope, func(st *store) (all []Released, err error) {
		for _, shelf := range []string{layout.VolumesDir, layout.SnapshotsDir, layout.RegisteredDir} {
			var found []Released
			found, err = shelved(ctx, st, shelf, "", everything, func(e *entry) (own []Released, err error) {
				err = e.describeHolds(func(hs holds, h layout.Hold, described volume.Hold) error {
					if h.Node != layout.ShortNode(node) && h.Holder != node {
						mu.Lock()
						defer mu.Unlock()
						seen[h.Node] = true
						return nil
					}
					kept := !described.Silent && !force
					own = append(own, Released{e.Name, st.label(), kept, described.LastSeen})
					if kept {
						return nil
					}
					return hs.Unlink(h.String())
				})
				return own, err
			})
			if all = append(all, found...); err != nil {
				break
			}
		}
		return all, err
	})
	mu.Lock()
	defer mu.Unlock()
	return released, slices.Sorted(maps.Keys(seen)), err
}
