package kubevirt

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	nounVolume = "volume"
	mebibyte   = 1 << 20
	manyNodes  = "ReadWriteMany"
)

// drive is a volume: a DataVolume, and its claim once CDI has made it.
type drive struct {
	record
	dv    *dataVolume
	claim *claim
}

func (in infra) drives() family[*drive] {
	return family[*drive]{noun: nounVolume, prefix: in.prefix, load: in.loadDrive, list: in.listDrives, ours: in.ownsDisk}
}

// ownsDisk also asks for the prefix, because the VMs' own root disks often have their cluster's labels.
func (in infra) ownsDisk(meta kubeapi.Meta) bool {
	return in.labelled(meta) && strings.HasPrefix(meta.Name, in.prefix+"-")
}

func (in infra) driveOf(dv *dataVolume, c *claim) (*drive, error) {
	name := dv.Meta.Name
	d := &drive{record: record{noun: nounVolume, path: in.path(dataVolumes, name), meta: dv.Meta, statePath: in.path(claims, name)}, dv: dv}
	if !c.madeFor(dv) {
		return d, d.read(kubeapi.Meta{})
	}
	d.claim = c
	return d, d.read(c.Meta.Meta)
}

func (in infra) loadDrive(ctx context.Context, name string) (*drive, error) {
	dv, err := kubeapi.Get[dataVolume](ctx, in.api, in.path(dataVolumes, name))
	if err != nil {
		return nil, err
	}
	c, err := kubeapi.Find[claim](ctx, in.api, in.path(claims, name))
	if err != nil {
		return nil, err
	}
	return in.driveOf(dv, c)
}

// listDrives relies on CDI, which gives a claim the labels of its DataVolume.
func (in infra) listDrives(ctx context.Context, labels string) (all []*drive, err error) {
	dvs, err := kubeapi.List[dataVolume](ctx, in.api, in.path(dataVolumes), in.selecting(labels))
	if err != nil || len(dvs) == 0 {
		return nil, err
	}
	listed, err := kubeapi.List[claim](ctx, in.api, in.path(claims), in.selecting(labels))
	if err != nil {
		return nil, err
	}
	byName := make(map[string]*claim, len(listed))
	for _, c := range listed {
		byName[c.Meta.Name] = c
	}
	for _, dv := range dvs {
		if !in.ownsDisk(dv.Meta) {
			continue
		}
		d, err := in.driveOf(dv, byName[dv.Meta.Name])
		if err != nil {
			return nil, err
		}
		all = append(all, d)
	}
	return all, nil
}

// firstSize is the size that it was made with.
func (d *drive) firstSize() int64 { return cmp.Or(d.origin.Size, d.dv.Spec.Storage.bytes()) }

// raw reports whether the disk may hold anything but a file system or nothing. Of a copy that kubevirt-csi-driver made
// nothing is known.
func (d *drive) raw() bool {
	return d.state.Raw || d.origin.Raw || d.origin.Name == "" && d.dv.Spec.Source.Blank == nil
}

// source returns the IDs of what it was copied from.
func (d *drive) source() (snapshot, original string) {
	if name := d.dv.Spec.Source.Snapshot.Name; name != "" {
		return cmp.Or(d.origin.Source, name), ""
	}
	return "", cmp.Or(d.origin.Source, d.dv.Spec.Storage.DataSourceRef.Name)
}

func (d *drive) awaitClaim() error {
	if d.claim != nil {
		return nil
	}
	return awaiting("CDI has made no claim for %s, and %s; see `kubectl describe datavolume %s`", d, d.dv.progress(), d.meta.Name)
}

// size is the disk's size as a VM sees it.
func (in infra) size(d *drive) int64 {
	if d.claim == nil {
		return d.firstSize()
	}
	bytes := d.claim.Spec.bytes()
	if !d.claim.grown() {
		bytes = int64(d.claim.Status.Capacity.Storage)
	}
	if !d.claim.block() {
		bytes = int64(float64(bytes)*(1-in.overhead())) / mebibyte * mebibyte
	}
	return max(bytes, d.firstSize())
}

func (in infra) describe(d *drive) volume.Volume {
	v := volume.Volume{ID: d.id(), Capacity: in.size(d), SizeEnforced: true, Context: map[string]string{keySerial.Name: d.meta.UID}}
	if d.origin.Name != "" {
		v.Context[keyBus.Name] = d.origin.Parameters.Text(keyBus)
	}
	v.FromSnapshot, v.FromVolume = d.source()
	return v
}

// Get describes a volume.
func (c *Controller) Get(ctx context.Context, ref volume.Ref) (volume.Volume, error) {
	in, err := c.infra()
	if err != nil {
		return volume.Volume{}, err
	}
	d, err := fetch(ctx, func() (*drive, error) { return in.drives().open(ctx, ref.ID) })
	if err != nil {
		return volume.Volume{}, err
	}
	return in.describe(d), nil
}

// List describes the volumes that have this cluster's labels.
func (c *Controller) List(ctx context.Context, page volume.Page) (volumes []volume.Volume, next string, err error) {
	in, err := c.infra()
	if err != nil {
		return nil, "", err
	}
	all, err := fetch(ctx, func() ([]*drive, error) { return in.listDrives(ctx, "") })
	if err != nil {
		return nil, "", err
	}
	all, next, err = onePage(all, page)
	for _, d := range all {
		volumes = append(volumes, in.describe(d))
	}
	return volumes, next, err
}

// Capacity sets no limit on an allowed class, since a tenant cannot see the room behind it.
func (c *Controller) Capacity(_ context.Context, parameters map[string]string, _ string) (int64, error) {
	in, err := c.infra()
	if err != nil {
		return 0, err
	}
	values, err := in.readParameters(parameters)
	if err != nil || c.allowed.checkClass(in.withStore(values).Text(keyClass)) != nil {
		return 0, err
	}
	return math.MaxInt64, nil
}

// Validate checks that a volume exists and can be used in these ways.
func (c *Controller) Validate(ctx context.Context, ref volume.Ref, parameters map[string]string, capabilities []volume.Capability) error {
	in, err := c.infra()
	if err != nil {
		return err
	}
	d, err := fetch(ctx, func() (*drive, error) { return in.drives().open(ctx, ref.ID) })
	if err != nil {
		return err
	}
	_, parametersErr := in.readParameters(parameters)
	_, contextErr := c.keys.Read(config.InContext, ref.Context)
	return cmp.Or(parametersErr, contextErr, disk.Check(capabilities...), d.allows(capabilities...))
}

func severalNodes(c volume.Capability) bool { return disk.Sharing(c.Access) != volume.SingleNodeWriter }

func (d *drive) allows(capabilities ...volume.Capability) error {
	modes := d.dv.Spec.Storage.AccessModes
	if d.claim != nil {
		modes = d.claim.Spec.AccessModes
	}
	if slices.ContainsFunc(capabilities, severalNodes) && !slices.Contains(modes, manyNodes) {
		return volume.Invalid.Errorf("%s cannot be on several nodes, since its claim is not %s; use single-node-writer, or create another volume", d, manyNodes)
	}
	return nil
}
