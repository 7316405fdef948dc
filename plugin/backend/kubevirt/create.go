package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// maxSize is as far as a float64 counts single bytes.
const maxSize = 1 << 52

// pickSize rounds up to whole mebibytes, as KubeVirt and CDI do.
func pickSize(size volume.Size) (int64, error) {
	bytes := size.Min
	if bytes > maxSize {
		return 0, volume.OutOfRange.Errorf("%d bytes are more than the limit of 4 PiB; ask for less", bytes)
	}
	if bytes = roundUp(bytes); size.Max > 0 && bytes > size.Max {
		return 0, volume.OutOfRange.Errorf("a disk has whole mebibytes, and none lies between %d and %d bytes; raise capacity_max to %d", size.Min, size.Max, bytes)
	}
	return bytes, nil
}

func roundUp(bytes int64) int64 { return (bytes + mebibyte - 1) / mebibyte * mebibyte }

// Create makes a DataVolume. It waits only for a copy to be made, since KubeVirt waits for the rest when it plugs it in.
func (c *Controller) Create(ctx context.Context, req volume.CreateRequest) (none volume.Volume, err error) {
	in, unlock, err := c.lock(ctx, "create "+req.Name)
	if err != nil {
		return none, err
	}
	defer unlock()
	values, size, err := in.readCreate(req)
	if err != nil {
		return none, err
	}
	var ours bool // one of our attempts made it, even if its answer was lost
	d, err := fetch(ctx, func() (*drive, error) {
		return in.drives().ensure(ctx, req.Name, func(name string) (*drive, error) {
			d, err := in.createDrive(ctx, name, req, values, size)
			ours = err == nil || errors.Is(err, volume.Unreachable)
			return d, err
		})
	})
	if err == nil && !ours {
		err = in.checkRepeat(ctx, d, req, values)
	}
	if err == nil && req.FromSnapshot+req.FromVolume != "" {
		err = retry(ctx, func() error { return in.checkCopied(ctx, d.id()) })
	}
	if err != nil {
		return none, err
	}
	v := in.describe(d)
	v.FromSnapshot, v.FromVolume = req.FromSnapshot, req.FromVolume
	return v, nil
}

// readCreate returns the volume's own values, and the size to make.
func (in infra) readCreate(req volume.CreateRequest) (values config.Values, size int64, err error) {
	if values, err = in.readParameters(req.Parameters); err != nil {
		return nil, 0, err
	}
	if len(req.Nodes)+len(req.Zones) > 0 {
		return nil, 0, volume.Invalid.Errorf("a KubeVirt disk can be plugged into any VM, and has no topology; remove the topology request")
	}
	fsType, size, err := disk.Order(req, values, in.withStore(values))
	if err != nil {
		return nil, 0, err
	}
	if fsType != "" {
		values[disk.KeyFSType.Name] = fsType
	}
	if size == req.Size.Max && req.Size.Min == 0 {
		size = max(size/mebibyte*mebibyte, min(size, mebibyte))
	}
	return values, size, nil
}

// settled returns the values to record: a volume's own, and those of its store that settle what the disk is.
func (in infra) settled(own config.Values) config.Values {
	values, all := maps.Clone(own), in.withStore(own)
	for _, key := range []*config.Key{keyClass, keyBus, disk.KeyFSType, layout.KeyUID, layout.KeyGID, layout.KeyMode} {
		if all.Has(key) {
			values[key.Name] = all.Text(key)
		}
	}
	return values
}

// template describes a volume as the source of a copy.
func (in infra) template(d *drive) origin {
	o := origin{Source: d.id(), Size: in.size(d), Raw: d.raw(), Class: d.claim.Spec.Class, Mode: d.claim.Spec.VolumeMode}
	// Storage makes no copy that is smaller than its source, and CDI adds its overhead to what is asked for.
	if o.Least = max(d.claim.Spec.bytes(), int64(d.claim.Status.Capacity.Storage)); !d.claim.block() {
		o.Least = int64(float64(o.Least) / (1 + in.overhead()))
	}
	return o
}

// readSource points dv at what it is to start from, and describes that.
func (in infra) readSource(ctx context.Context, req volume.CreateRequest, dv *dataVolume) (origin, error) {
	switch {
	case req.FromSnapshot != "":
		s, err := in.shots().open(ctx, req.FromSnapshot)
		if err != nil {
			return origin{}, err
		}
		dv.Spec.Source.Snapshot = reference{Namespace: in.namespace, Name: s.meta.Name}
		return s.template(), s.awaitReady()
	case req.FromVolume != "":
		d, err := in.openFilled(ctx, req.FromVolume)
		if err != nil {
			return origin{}, err
		}
		// CDI's own clone would wait until no VM has the source. This one is left to the storage's driver.
		dv.Spec.Storage.DataSourceRef = reference{Kind: "PersistentVolumeClaim", Name: d.meta.Name}
		return in.template(d), nil
	}
	dv.Spec.Source.Blank = &struct{}{}
	return origin{}, nil
}

// openFilled opens a volume that has its storage and all its contents.
func (in infra) openFilled(ctx context.Context, id string) (*drive, error) {
	d, err := in.drives().open(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case d.dv.waitsForVM():
		return nil, volume.Refused.Errorf("%s has no storage yet, since its class waits for the first consumer; run a job on it first", d)
	case d.dv.Status.Phase != succeeded:
		return nil, d.awaitFilled()
	}
	return d, d.awaitClaim()
}

func (dv *dataVolume) waitsForVM() bool {
	return dv.Status.Phase == "WaitForFirstConsumer" || dv.Status.Phase == "PendingPopulation"
}

func (d *drive) awaitFilled() error {
	if d.dv.Status.Phase == "Failed" {
		return volume.Refused.Errorf("CDI could not fill %s, and %s; mend that, run `kubectl delete datavolume %s` and create it again", d, d.dv.progress(), d.meta.Name)
	}
	return awaiting("CDI is still filling %s, and %s; repeat the call, or see `kubectl describe datavolume %s`", d, d.dv.progress(), d.meta.Name)
}

func (in infra) checkCopied(ctx context.Context, id string) error {
	d, err := in.drives().open(ctx, id)
	if err != nil || d.dv.Status.Phase == succeeded || d.dv.waitsForVM() {
		return err
	}
	return d.awaitFilled()
}

func (in infra) createDrive(ctx context.Context, name string, req volume.CreateRequest, own config.Values, size int64) (*drive, error) {
	values := in.settled(own)
	// CDI may adopt a claim that is there already, with whatever it holds.
	if left, err := kubeapi.Find[claim](ctx, in.api, in.path(claims, name)); err != nil || left != nil {
		return nil, cmp.Or(err, errNameTaken)
	}
	dv := &dataVolume{APIVersion: dataVolumes.apiVersion(), Kind: "DataVolume"}
	from, err := in.readSource(ctx, req, dv)
	if err != nil {
		return nil, err
	}
	if values.Has(keyClass) || from.Class == "" { // otherwise a copy stays in the class of its source
		if err := in.allowed.checkClass(values.Text(keyClass)); err != nil {
			return nil, err
		}
	}
	size, err = pickSize(volume.Size{Min: max(size, from.Size), Max: req.Size.Max})
	if req.Size.Max > 0 && from.Size > req.Size.Max {
		err = volume.OutOfRange.Errorf("the source has %d bytes, and a copy cannot be smaller; raise capacity_max", from.Size)
	}
	if err != nil {
		return nil, err
	}
	storage := &dv.Spec.Storage
	storage.Class, storage.VolumeMode = cmp.Or(values.Text(keyClass), from.Class), from.Mode
	storage.Resources.Requests.Storage = kubeapi.Bytes(max(size, roundUp(from.Least)))
	if slices.ContainsFunc(req.Capabilities, severalNodes) {
		storage.AccessModes = []string{manyNodes}
	}
	if dv.Meta, err = in.newMeta(name, origin{Name: req.Name, Size: size, Parameters: values, Own: own, Source: from.Source, Raw: from.Raw}); err != nil {
		return nil, err
	}
	dv.Meta.Annotations["cdi.kubevirt.io/storage.deleteAfterCompletion"] = "false"
	if dv, err = kubeapi.Create(ctx, in.api, in.path(dataVolumes), dv); err != nil {
		return nil, err
	}
	return in.driveOf(dv, nil)
}

// checkRepeat fails unless a create that found its name taken repeats the call that made the volume.
func (in infra) checkRepeat(ctx context.Context, d *drive, req volume.CreateRequest, values config.Values) error {
	snapshot, original := d.source()
	sameValues := maps.Equal(values, d.origin.Own)
	if d.origin.Name == "" { // another driver's, of which only the class is known
		sameValues = in.settled(values).Text(keyClass) == d.dv.Spec.Storage.Class || len(in.settled(values)) == 0
	}
	var other string
	switch {
	case in.size(d) < req.Size.Min || req.Size.Max > 0 && d.firstSize() > req.Size.Max:
		other = "another size"
	case !sameID(req.FromSnapshot, snapshot) || !sameID(req.FromVolume, original):
		other = "another source"
	case !sameValues:
		other = "other parameters"
	case d.allows(req.Capabilities...) != nil:
		other = "access for one node only"
	default:
		return in.opts.Orchestrator.CheckRepeat(ctx, req.Name, d.id())
	}
	return volume.Exists.Errorf("a volume named %.200q exists with %s; choose another name, or register it with external_id = %q and delete it", req.Name, other, d.id())
}

// sameID also takes an object's bare name for its ID.
func sameID(given, id string) bool {
	name, _, _ := strings.Cut(id, ":")
	return given == id || given == name
}
