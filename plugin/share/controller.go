package share

import (
	"context"
	"errors"
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// withVolume runs task on the volume of that ID, under its lock.
func withVolume[T any](ctx context.Context, d *Driver, ref volume.Ref, task func(*entry) (T, error)) (value T, err error) {
	id, s, err := d.find(ref, false)
	if err != nil {
		return value, err
	}
	return control(ctx, d, s, lockName(id), func(st *store) (value T, err error) {
		e, err := st.freshEntry(id)
		if err != nil {
			return value, err
		}
		defer e.close()
		return task(e)
	})
}

// Get describes a volume.
func (d *Driver) Get(ctx context.Context, ref volume.Ref) (volume.Volume, error) {
	return withVolume(ctx, d, ref, func(e *entry) (volume.Volume, error) { return e.describe(), nil })
}

// Validate fails unless the volume exists and can be used as asked. Nomad calls it for `volume register`.
func (d *Driver) Validate(ctx context.Context, ref volume.Ref, parameters map[string]string, capabilities []volume.Capability) error {
	asked, err := d.finder.Read(config.InParameters, parameters)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(capabilities, func(c volume.Capability) bool { return c.Block }) {
		return d.errBlock()
	}
	s, err := d.subject(ref, capabilities[0].Flags)
	if !s.Ours {
		// Mounts never see parameters, so a folder that is named only there would pass here and fail, or differ, later.
		for _, key := range append(config.Keys{layout.KeyStore, layout.KeySubDir}, d.finder.Address...) {
			if asked.Has(key) && !s.Keys.Has(key) {
				return volume.Invalid.Errorf("key %q is in `parameters`, which only `nomad volume create` uses; for `nomad volume register` put it in `context`", key.Name)
			}
		}
	}
	switch {
	case err != nil:
		return err
	case !s.Ours && s.Keys.Bool(layout.KeyEnforceSize):
		return volume.Invalid.Errorf(`key "enforceSize": a registered folder gets no quota; remove the key`)
	case !s.Ours:
		return d.check(ctx, s)
	}
	_, err = withVolume(ctx, d, ref, func(e *entry) (none, error) { return none{}, e.validate(s.Keys, capabilities) })
	return err
}

func (e *entry) validate(context config.Values, capabilities []volume.Capability) error {
	for _, key := range []*config.Key{layout.KeyOnDelete, layout.KeyKeepFor, layout.KeySubDir} {
		if context.Has(key) && context.Text(key) != e.Values().Text(key) {
			return volume.Invalid.Errorf("key %q was fixed as %q when %s was created; remove it from the context, or clone the volume", key.Name, e.Values().Text(key), e)
		}
	}
	if context.Bool(layout.KeyEnforceSize) && !e.enforced() {
		return volume.Invalid.Errorf(`key "enforceSize": %s has no quota that is enforced; remove the key`, e)
	}
	for _, capability := range capabilities {
		if !e.Allows(capability.Access) && !context.Bool(layout.KeyMultiWriter) {
			return volume.Invalid.Errorf(`%s was not created for %s access; remove that capability, or allow it with multiWriter = "true" in the context`, e, capability.Access)
		}
	}
	return nil
}

// Capacity returns the free bytes of the store that parameters name, as seen from node if one is given.
func (d *Driver) Capacity(ctx context.Context, parameters map[string]string, node string) (int64, error) {
	values, err := d.finder.Read(config.InParameters, parameters)
	if err != nil {
		return 0, err
	}
	if d.pickByZone(values, nil) != nil {
		return 0, nil
	}
	s, err := d.locate(values, nil, nil)
	if errors.Is(err, volume.Invalid) && len(values) == 0 {
		return 0, nil // there is no default store
	}
	if err != nil || s.pinned() && node != "" && node != d.NodeID {
		return 0, err
	}
	return control(ctx, d, s, "", func(st *store) (int64, error) {
		if err := errors.Join(st.identify(), st.vanished()); err != nil {
			return 0, err
		}
		stats, _, err := st.space()
		return stats.BytesFree, err
	})
}
