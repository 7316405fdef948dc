package share

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// stage is a volume on a staging path. Nothing is mounted there, and no publish depends on it, because Nomad
// unstages volumes that another allocation still uses.
type stage struct {
	id      string
	at      time.Time
	secrets config.Secrets // Kubernetes sends them with the stage alone
}

type stages struct {
	mu     sync.Mutex
	byPath map[string]stage
}

func (s *stages) get(path string) stage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byPath[path]
}

// Stage makes sure that the volume can be reached, and that it belongs to the namespace that asks for it.
func (d *Driver) Stage(ctx context.Context, req volume.MountRequest) error {
	if req.Block {
		return d.errBlock()
	}
	s, err := d.subject(req.Ref, req.Flags)
	if err != nil {
		return err
	}
	// Nomad does not always unstage, so a stage that is old and that no mount came from does not keep the path.
	if old := d.stages.get(req.Staging); old.id != "" && old.id != req.ID {
		inUse := func(u use) bool { return u.ID == old.id && u.Staging == req.Staging && !u.ended }
		if time.Since(old.at) < d.silence() || slices.ContainsFunc(d.journal.all(), inUse) {
			return volume.Exists.Errorf("the staging path %s is taken by volume %s; give each volume an ID of its own in Nomad", req.Staging, old.id)
		}
	}
	err = d.persist(ctx, func() error {
		_, err := visit(ctx, d, s.site, lockName(s.Entry), func(st *store) (none, error) {
			if !s.Ours {
				return none{}, st.checkRegistered(s)
			}
			dir, err := st.entryDir(s.Entry, st.retrying)
			if err != nil {
				return none{}, err
			}
			defer dir.Close()
			e := &entry{meta: meta{Name: s.Entry.Key}, id: s.Entry, st: st, dir: dir} // its record would cost three round trips
			if namespace := d.Orchestrator.Namespace(req.Staging); namespace != "" && !s.Keys.Bool(layout.KeyAnyNamespace) {
				return none{}, e.claimNamespace(namespace)
			}
			return none{}, nil
		})
		return err
	})
	if err == nil {
		d.stages.mu.Lock()
		defer d.stages.mu.Unlock()
		d.stages.byPath[req.Staging] = stage{req.ID, time.Now(), config.Hide(req.Secrets)}
	}
	return err
}

// Unstage forgets the stage.
func (d *Driver) Unstage(_ context.Context, id, staging string) error {
	d.stages.mu.Lock()
	defer d.stages.mu.Unlock()
	if d.stages.byPath[staging].id == id {
		delete(d.stages.byPath, staging)
	}
	return nil
}
