package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// trashed marks a volume or snapshot that has been deleted and is still there.
type trashed struct {
	Deleted time.Time `json:"deleted"`
	Expires time.Time `json:"expires,omitzero"`
	// Doomed says that it is being removed, and cannot be restored.
	Doomed bool `json:"doomed,omitempty"`
}

// Delete puts a volume in the trash, unless a VM has it.
func (c *Controller) Delete(ctx context.Context, ref volume.Ref) error {
	return c.change(ctx, nounVolume, ref.ID, true, infra.discard)
}

// DeleteSnapshot puts a snapshot in the trash.
func (c *Controller) DeleteSnapshot(ctx context.Context, ref volume.Ref) error {
	return c.change(ctx, nounSnapshot, ref.ID, true, infra.discard)
}

// change runs step on a volume or snapshot as it is now, until it is done.
func (c *Controller) change(ctx context.Context, noun, id string, mayBeGone bool, step func(infra, context.Context, *record) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.opts.Config.Current().Duration(config.CallTimeout)) // commands and chores set no deadline
	defer cancel()
	in, unlock, err := c.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	err = retry(ctx, func() (err error) {
		var found thing
		if noun == nounSnapshot {
			found, err = in.shots().find(ctx, id)
		} else {
			found, err = in.drives().find(ctx, id)
		}
		if err != nil {
			return err
		}
		return step(in, ctx, found.base())
	})
	if mayBeGone && errors.Is(err, volume.NotFound) {
		return nil
	}
	return err
}

func (in infra) discard(ctx context.Context, r *record) error {
	if r.state.Trash != nil && r.state.Trash.Doomed { // an earlier call was cut short
		return kubeapi.Delete(ctx, in.api, r.path, r.meta)
	}
	if !r.live() {
		return nil
	}
	if err := in.checkUnplugged(ctx, r); err != nil {
		return err
	}
	if r.version == "" { // no claim means no data
		return kubeapi.Delete(ctx, in.api, r.path, r.meta)
	}
	values, now := in.withStore(r.origin.Parameters), in.api.Now()
	r.state.Trash = &trashed{Deleted: now}
	if hasTrash, err := in.mayKeep(ctx, r); err != nil {
		return err
	} else if !hasTrash {
		return in.discardForGood(ctx, r, values)
	}
	switch values.Text(keyOnDelete) {
	case keyOnDelete.Default:
		r.state.Trash.Expires = now.Add(values.Duration(keyKeepFor))
	case purgeAtOnce:
		r.state.Trash.Expires = now
		if err := in.purge(ctx, r); !errors.Is(err, errCopying) {
			return err
		}
	}
	return in.save(ctx, r)
}

const purgeAtOnce = "purge"

// mayKeep reports whether the account can mark a thing, and find it again when its time is up.
func (in infra) mayKeep(ctx context.Context, r *record) (bool, error) {
	rights := []kubeapi.Right{in.right("list", claims), in.right("list", dataVolumes)}
	if r.noun == nounSnapshot {
		rights = []kubeapi.Right{in.right("list", volumeSnapshots), in.right("patch", volumeSnapshots), in.right("list", dataVolumes)}
	}
	lacking, err := in.lacking(ctx, rights)
	return len(lacking) == 0, err
}

// discardForGood serves a Kubernetes tenant that still has kubevirt-csi-driver's Role, and expects what that driver does.
func (in infra) discardForGood(ctx context.Context, r *record, values config.Values) error {
	expected := !values.Has(keyOnDelete) && !values.Has(keyKeepFor) && (in.drives().generated(r.meta.Name) || in.shots().generated(r.meta.Name))
	if !expected && values.Text(keyOnDelete) != purgeAtOnce {
		return volume.Denied.Errorf("%s cannot go to the trash, since the account may not list claims, DataVolumes or snapshots, or patch snapshots; "+
			"add those verbs to its Role, or set onDelete to purge", r)
	}
	if r.noun == nounSnapshot {
		return kubeapi.Delete(ctx, in.api, r.path, r.meta)
	}
	return in.remove(ctx, r)
}

func (in infra) checkUnplugged(ctx context.Context, r *record) error {
	if r.noun != nounVolume {
		return nil
	}
	all, err := in.listMachines(ctx)
	if err != nil {
		return err
	}
	for _, p := range plugsOf(all, r.meta.Name) {
		if !p.leaving() {
			return volume.Refused.Errorf("%s is in use: it is plugged into VM %q; stop the jobs that use it, or if none does, "+
				"run `virtctl removevolume %s --volume-name=%s --persist`", r, p.name, p.name, r.meta.Name)
		}
		err = awaiting("VM %q is still letting go of %s, and %s; repeat the call", p.name, r, p.progress())
	}
	for vm, h := range r.state.Holds {
		if in.reserved(h) {
			err = cmp.Or(err, awaiting("%s is being plugged into VM %q; repeat the call", r, vm))
		}
	}
	return err
}

var errCopying = errors.New("a copy of it is not yet complete")

// purge removes a thing that is in the trash and in no VM, unless a copy still needs it.
func (in infra) purge(ctx context.Context, r *record) error {
	dvs, err := kubeapi.List[dataVolume](ctx, in.api, in.path(dataVolumes), in.selector)
	if err != nil {
		return err
	}
	for _, dv := range dvs {
		source := dv.Spec.Storage.DataSourceRef.Name
		if r.noun == nounSnapshot {
			source = dv.Spec.Source.Snapshot.Name
		}
		if source == r.meta.Name && dv.Status.Phase != succeeded && dv.Meta.Deleted.IsZero() {
			return volume.Refused.Errorf("%s is still needed: %w; wait for the DataVolume %q, or purge that first", r, errCopying, dv.Meta.Name)
		}
	}
	return in.remove(ctx, r)
}

// remove first saves the doom, which fails if a restore or an attach has come in between.
func (in infra) remove(ctx context.Context, r *record) error {
	r.state.Trash.Doomed = true
	if err := in.save(ctx, r); err != nil {
		return err
	}
	return kubeapi.Delete(ctx, in.api, r.path, r.meta)
}

// Trash lists what has been deleted and is still there, the newest first.
func (c *Controller) Trash(ctx context.Context) (items []share.TrashItem, err error) {
	in, err := c.infra()
	if err != nil {
		return nil, err
	}
	add := func(r *record) {
		if t := r.state.Trash; t != nil && r.meta.Deleted.IsZero() {
			items = append(items, share.TrashItem{
				ID: r.id(), Name: r.name(), Kind: r.noun, Store: r.origin.Parameters.Text(layout.KeyStore), Deleted: t.Deleted, Expires: t.Expires,
			})
		}
	}
	marked, err := kubeapi.List[claim](ctx, in.api, in.path(claims), in.selecting(labelTrash))
	for _, c := range marked {
		if d, findErr := in.drives().find(ctx, c.Meta.Name); findErr == nil {
			add(&d.record)
		} else if !errors.Is(findErr, volume.NotFound) {
			err = findErr
		}
	}
	shots, shotsErr := in.listShots(ctx, labelTrash)
	for _, s := range shots {
		add(&s.record)
	}
	if errors.Is(shotsErr, volume.Unsupported) { // the cluster has no snapshots at all
		shotsErr = nil
	}
	slices.SortFunc(items, func(a, b share.TrashItem) int { return b.Deleted.Compare(a.Deleted) })
	return items, cmp.Or(err, shotsErr)
}

// Restore takes an item out of the trash under its old ID. A volume that has taken its name since stays as it is.
func (c *Controller) Restore(ctx context.Context, item share.TrashItem) error {
	return c.change(ctx, item.Kind, item.ID, false, func(in infra, ctx context.Context, r *record) error {
		if !r.meta.Deleted.IsZero() || r.state.Trash != nil && r.state.Trash.Doomed {
			return volume.NotFound.Errorf("%s is being purged, and cannot be restored", r)
		}
		r.state.Trash = nil
		return in.save(ctx, r)
	})
}

// Purge removes an item for good.
func (c *Controller) Purge(ctx context.Context, item share.TrashItem) error {
	return c.change(ctx, item.Kind, item.ID, true, func(in infra, ctx context.Context, r *record) error {
		if t := r.state.Trash; t == nil || !t.Deleted.Equal(item.Deleted) {
			return volume.Refused.Errorf("%s has been restored since the trash was listed; see `pannier trash list`", r)
		}
		if err := in.checkUnplugged(ctx, r); err != nil {
			return err
		}
		return in.purge(ctx, r)
	})
}

// reclaim purges what has expired.
func (c *Controller) reclaim(ctx context.Context) {
	items, err := c.Trash(ctx)
	if err != nil {
		c.opts.Log.Debug("cannot read all of the trash", "error", err) // the health check says why
	}
	for _, item := range items {
		if item.Expires.IsZero() || c.api.Now().Before(item.Expires) {
			continue
		}
		if err := c.Purge(ctx, item); err != nil {
			c.opts.Log.Warn("cannot purge from the trash", item.Kind, item.ID, "error", err)
		} else {
			c.opts.Log.Info("purged from the trash", item.Kind, item.ID)
		}
	}
}
