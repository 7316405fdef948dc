package share

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Mounts lists what this node has published.
func (d *Driver) Mounts() []volume.Mount {
	var mounts []volume.Mount
	for _, u := range d.journal.all() {
		if !u.Copy && !u.ended {
			mounts = append(mounts, volume.Mount{ID: u.ID, Target: u.Target, ReadOnly: u.ReadOnly})
		}
	}
	return mounts
}

// observe runs a look at a store that does not count as using it, so that watching an idle store does not keep it mounted.
func observe[T any](ctx context.Context, d *Driver, s *site, task func(*store) (T, error)) (T, error) {
	return unlessStalled(ctx, d, s, func(ctx context.Context, m *monitor) (T, error) {
		value, err := work(ctx, m, "", func() (T, error) { return attempt(ctx, d, s, m, task) })
		return value, s.wrap(err)
	})
}

// Volumes reads the record and the holds of every volume in a store.
func (d *Driver) Volumes(ctx context.Context, label string) ([]volume.Detail, error) {
	s, err := d.siteOf(label)
	if err != nil {
		return nil, err
	}
	return observe(ctx, d, s, func(st *store) ([]volume.Detail, error) {
		if err := st.identify(); err != nil || st.id == "" {
			return nil, err
		}
		return shelved(ctx, st, layout.VolumesDir, "", everything, func(e *entry) ([]volume.Detail, error) {
			detail := volume.Detail{ID: e.ID, Name: e.Name, Store: label, Created: e.Created, Capacity: e.Capacity, SizeEnforced: e.enforced()}
			if claims, _ := e.claims(); len(claims) > 0 {
				detail.Namespace = claims[0].namespace
			}
			err := e.describeHolds(func(_ holds, _ layout.Hold, described volume.Hold) error {
				detail.Holds = append(detail.Holds, described)
				return nil
			})
			return []volume.Detail{detail}, err
		})
	})
}

// Usage asks the volume's quota, or else walks its files.
func (d *Driver) Usage(ctx context.Context, text string, pace func(context.Context) error) (volume.Usage, error) {
	id, s, err := d.find(volume.Ref{ID: text}, false)
	if err != nil {
		return volume.Usage{}, err
	}
	if known, err := d.siteOf(s.label()); err == nil {
		s = known // it has the secrets that volumes brought
	}
	// A paced walk may take hours, so it takes no worker. The caller's own goroutine is all that a dead server pins.
	return attempt(ctx, d, s, d.monitor(s.label()), func(st *store) (volume.Usage, error) {
		e, err := st.entry(id)
		if err != nil {
			return volume.Usage{}, err
		}
		defer e.close()
		if e.Project != 0 && st.Quota != nil {
			return st.Quota.Usage(e.dir, e.Project)
		}
		data, err := e.data()
		if err != nil {
			return volume.Usage{}, err
		}
		defer data.Close()
		usage, err := tree.Measure(ctx, data, pace)
		return volume.Usage(usage), err
	})
}

// surveyorMark starts the name of the file in nodes/ by which a plugin says that it measures the store.
const surveyorMark = "surveyor."

// Elect takes or renews the task of measuring a store. A race costs one round that is measured twice.
func (d *Driver) Elect(ctx context.Context, label string, term time.Duration) (bool, error) {
	s, err := d.siteOf(label)
	if err != nil {
		return false, err
	}
	return observe(ctx, d, s, func(st *store) (bool, error) {
		if err := st.identify(); err != nil || st.id == "" {
			return false, err
		}
		own := surveyorMark + d.state.holder
		var standing []string
		err := st.eachIn(layout.NodesDir, func(nodes tree.Dir, name string) error {
			if !strings.HasPrefix(name, surveyorMark) {
				return nil
			}
			renewed, err := modified(nodes, name)
			if err == nil && time.Since(renewed) > term {
				return nodes.Unlink(name)
			}
			if err == nil {
				standing = append(standing, name)
			}
			return err
		})
		if err != nil || len(standing) > 0 && slices.Min(standing) != own { // of two that stood at once, one stays
			return false, err
		}
		return true, st.beat(own)
	})
}
