package share

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// order is a checked request for a volume.
type order struct {
	volume.CreateRequest
	site *site
	meta meta
}

// made is the outcome of a create: a new volume, one that was there before, or neither.
type made struct {
	volume.Volume
	existed bool
}

// Create makes a volume, or returns the one that an earlier call made.
func (d *Driver) Create(ctx context.Context, req volume.CreateRequest) (volume.Volume, error) {
	o, err := d.order(req)
	if err != nil {
		return volume.Volume{}, err
	}
	if !o.site.Shared {
		if err := d.Orchestrator.CheckAlone(ctx); err != nil {
			return volume.Volume{}, o.site.wrap(err)
		}
	}
	lock := lockName(volume.ID{Key: volume.Key(req.Name)})
	jobName := o.site.label() + " " + lock
	for {
		result, err := control(ctx, d, o.site, lock, func(st *store) (made, error) { return st.create(ctx, o) })
		switch {
		case err != nil:
			return volume.Volume{}, err
		case result.existed && !d.copies.collect(jobName, result.ID):
			return result.Volume, d.Orchestrator.CheckRepeat(ctx, req.Name, result.ID)
		case result.ID != "":
			return result.Volume, nil
		}
		if err := d.fill(ctx, jobName, o); err != nil {
			return volume.Volume{}, err
		}
	}
}

func (d *Driver) order(req volume.CreateRequest) (*order, error) {
	values, err := d.finder.Read(config.InParameters, req.Parameters)
	if err != nil {
		return nil, err
	}
	o := &order{CreateRequest: req, meta: meta{
		Name: req.Name, Capacity: cmp.Or(req.Size.Min, req.Size.Max), Source: cmp.Or(req.FromSnapshot, req.FromVolume),
	}}
	if o.meta.Source != "" {
		source, from, err := d.find(volume.Ref{ID: o.meta.Source, Secrets: req.Secrets}, req.FromSnapshot != "")
		switch {
		case err != nil:
			return nil, err
		case values.Has(layout.KeySubDir):
			return nil, volume.Invalid.Errorf(`key "subDir" cannot be used for a copy of a %s; remove it`, source.Noun())
		case !values.Has(layout.KeyStore) && !slices.ContainsFunc(d.finder.Address, values.Has):
			o.site = from // a copy stays beside its source unless it is sent elsewhere
		}
	}
	if o.site == nil {
		if err := d.pickByZone(values, req.Zones); err != nil {
			return nil, err
		}
	}
	if err := d.place(o, values); err != nil {
		return nil, err
	}
	if err := d.bindToZone(o, values); err != nil {
		return nil, err
	}
	if len(req.Nodes) > 0 && o.site.pinned() && !slices.Contains(req.Nodes, d.NodeID) {
		return nil, volume.Full.Errorf("the topology asks for node %s, but this plugin's store is on node %s; use the plugin ID of the wanted node",
			strings.Join(req.Nodes, " or "), d.NodeID)
	}
	if err := layout.CheckSubDir(values.Text(layout.KeySubDir), o.site.Remote != nil); values.Has(layout.KeySubDir) && err != nil {
		return nil, err
	}
	o.meta.Parameters = pick(values, layout.KeyUID, layout.KeyGID, layout.KeyMode, layout.KeyOnDelete, layout.KeyKeepFor, layout.KeyEnforceSize, layout.KeySubDir).Over(pick(values, d.finder.OwnKeys(true)...))
	fixed := config.Keys{layout.KeyUID, layout.KeyGID, layout.KeyMode, layout.KeyOnDelete, layout.KeyKeepFor, layout.KeyEnforceSize}
	if d.Backend.Disks { // a disk is formatted later, and as its store said when it was sized
		fixed = append(fixed, d.finder.OwnKeys(true)...)
	}
	o.meta.Settings = pick(d.Config.Current().Store(o.site.Name).Values, fixed...)
	return o, nil
}

// place finds the order's store. It is reached with only those flags that the ID will carry, so that a volume which
// can be created can also be deleted.
func (d *Driver) place(o *order, values config.Values) error {
	own := pick(values, append(config.Keys{layout.KeyStore}, d.Backend.Keys...)...)
	delete(own, layout.KeyMountOptions.Name)
	locate := func(flags []string) (*site, error) {
		if o.site != nil {
			return d.follow(o.site.Ref, own, o.Secrets, flags)
		}
		return d.locate(own, o.Secrets, flags)
	}
	var flags []string
	for _, capability := range o.Capabilities {
		if capability.Block {
			return d.errBlock()
		}
		if !slices.Contains(o.meta.Access, capability.Access) {
			o.meta.Access = append(o.meta.Access, capability.Access)
		}
		if len(capability.Flags) > 0 {
			flags = capability.Flags
		}
	}
	if values.Has(layout.KeyMountOptions) {
		flags = append([]string{values.Text(layout.KeyMountOptions)}, flags...)
	}
	s, err := locate(flags)
	if err == nil && len(flags) > 0 {
		_, options, _ := mount.ParseFlags(flags)
		s, err = locate(d.finder.Transport(options))
	}
	o.site = s
	return err
}

func (d *Driver) errBlock() error {
	return volume.Invalid.Errorf(`the %s back end gives folders, not block devices; set attachment_mode = "file-system"`, d.Backend.Name)
}

func pick(values config.Values, keys ...*config.Key) config.Values {
	picked := config.Values{}
	for _, key := range keys {
		if values.Has(key) {
			picked[key.Name] = values.Text(key)
		}
	}
	return picked
}

// create returns the volume of that name, which it makes unless a copy has to fill it.
func (st *store) create(ctx context.Context, o *order) (made, error) {
	if err := st.establish(); err != nil {
		return made{}, err
	}
	e, err := st.named(false, o.Name)
	if e == nil && err == nil && o.meta.Source != "" {
		e, err = st.namedFresh(false, volume.Key(o.Name)) // its source may be gone by now, and a copy costs far more than a look
	}
	if err != nil {
		return made{}, err
	}
	if e == nil {
		if err := st.checkOldFolders(o); err != nil || o.meta.Source != "" {
			return made{}, err
		}
		b, err := st.begin(false, o.meta)
		if err != nil {
			return made{}, err
		}
		defer b.abandon(ctx)
		if err := b.makeData(); err != nil {
			return made{}, err
		}
		if err := b.setOwner(ctx, 0o777); err != nil {
			return made{}, err
		}
		if e, err = b.commit(); e == nil {
			return made{Volume: b.describe()}, err
		}
	}
	defer e.close()
	return made{e.describe(), true}, e.satisfies(o)
}

// checkOldFolders keeps a volume file that was written for another plugin from getting an empty volume beside its data.
func (st *store) checkOldFolders(o *order) error {
	if o.meta.Parameters.Has(layout.KeySubDir) || st.d.Backend.Disks {
		return nil
	}
	folder, err := st.oldFolder(o.Name)
	if folder == "" {
		return err
	}
	return volume.Refused.Errorf(`the share already has a folder %q, which may be another plugin's volume of this name; `+
		`to use its data add subDir = %[1]q to the parameters, or for an empty volume choose another name`, folder)
}

// satisfies fails unless the existing volume is what the order asks for.
func (e *entry) satisfies(o *order) error {
	var differs string
	switch {
	case e.Capacity < o.Size.Min, o.Size.Max > 0 && e.Capacity > o.Size.Max:
		differs = "another size"
	case e.Source != o.meta.Source:
		differs = "another source"
	case !maps.Equal(e.Parameters, o.meta.Parameters):
		differs = "other parameters"
	case slices.ContainsFunc(o.meta.Access, func(access volume.Access) bool { return !e.Allows(access) }):
		differs = "narrower access modes"
	default:
		return nil
	}
	return volume.Exists.Errorf("%s exists with %s; choose another name (it must be unique across Nomad's namespaces), or delete that volume first", e, differs)
}

// fill starts or joins the copy that makes a clone or a restored volume, and waits for it.
func (d *Driver) fill(ctx context.Context, jobName string, o *order) error {
	source, from, err := d.find(volume.Ref{ID: o.meta.Source, Secrets: o.Secrets}, o.FromSnapshot != "")
	if err != nil {
		return err
	}
	about := volume.Copy{Kind: "clone", Name: o.Name, Source: o.meta.Source}
	if source.Snapshot {
		about.Kind = "restore"
	}
	j, err := d.startCopy(jobName, about, func(ctx context.Context, j *job) (string, error) {
		if pending := d.copies.find(o.meta.Source); pending != nil {
			_ = pending.wait(ctx) // if the snapshot fails, opening it says why
		}
		return d.copyFrom(ctx, j, source, from, o.site, func(to *store, source *entry) (*build, error) {
			m := o.meta
			if o.Size.Max > 0 && o.Size.Max < source.Capacity {
				return nil, volume.OutOfRange.Errorf("%s has %d bytes, more than the %d allowed; raise capacity_max", source, source.Capacity, o.Size.Max)
			}
			m.Capacity = max(m.Capacity, source.Capacity)
			m.Settings = m.Settings.Over(nil)
			for _, key := range layout.OwnerKeys { // a copy keeps its source's owner, not the store's
				if delete(m.Settings, key.Name); to.NoOwners && source.Values().Has(key) {
					m.Settings[key.Name] = source.Values().Text(key)
				}
			}
			return to.begin(false, m)
		}, func(b *build) error {
			if err := b.setOwner(ctx, -1); err != nil {
				return err
			}
			winner, err := b.commit()
			if winner != nil {
				winner.close()
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	if err = j.wait(ctx); errors.Is(err, ctx.Err()) && err != nil {
		return volume.TimedOut.Errorf("the %s %q is still being copied (%d files, %d MiB in %s); it goes on, so repeat the same command to wait for it",
			about.Kind, o.Name, j.progress.Files.Load(), j.progress.Bytes.Load()>>20, time.Since(j.about.Started).Round(time.Second))
	}
	return err
}
