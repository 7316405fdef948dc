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
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	nounSnapshot = "snapshot"
	// snapshotPatience bounds the wait for a snapshot that has been cut, since Nomad queues every attach behind it.
	snapshotPatience = 5 * time.Second
)

// shot is a snapshot.
type shot struct {
	record
	object *volumeSnapshot
}

func (in infra) shots() family[*shot] {
	return family[*shot]{noun: nounSnapshot, prefix: nounSnapshot, load: in.loadShot, list: in.listShots, ours: in.labelled}
}

func (in infra) shotOf(object *volumeSnapshot) (*shot, error) {
	path := in.path(volumeSnapshots, object.Meta.Name)
	s := &shot{record{noun: nounSnapshot, path: path, meta: object.Meta, statePath: path}, object}
	return s, s.read(object.Meta)
}

func (in infra) loadShot(ctx context.Context, name string) (*shot, error) {
	object, err := kubeapi.Get[volumeSnapshot](ctx, in.api, in.path(volumeSnapshots, name))
	if err != nil {
		return nil, err
	}
	return in.shotOf(object)
}

func (in infra) listShots(ctx context.Context, labels string) ([]*shot, error) {
	objects, err := kubeapi.List[volumeSnapshot](ctx, in.api, in.path(volumeSnapshots), in.selecting(labels))
	all := make([]*shot, len(objects))
	for i, object := range objects {
		if all[i], err = in.shotOf(object); err != nil {
			return nil, err
		}
	}
	return all, err
}

func (s *shot) describe() volume.Snapshot {
	status := s.object.Status
	return volume.Snapshot{
		ID: s.id(), Source: cmp.Or(s.origin.Source, s.object.Spec.Source.Claim), Size: cmp.Or(s.origin.Size, int64(status.RestoreSize)),
		Created: cmp.Or(status.CreationTime, s.meta.Created), Ready: status.ReadyToUse,
	}
}

// template describes it as the source of a copy.
func (s *shot) template() origin {
	o := s.origin
	o.Source, o.Size, o.Raw = s.id(), s.describe().Size, o.Raw || o.Name == ""
	return o
}

func (s *shot) awaitReady() error {
	if s.object.Status.ReadyToUse {
		return nil
	}
	return awaiting("%s is not ready: %s; repeat the call, or see `kubectl describe volumesnapshot %s`",
		s, cmp.Or(s.object.Status.Error.Message, "the storage is still at work"), s.meta.Name)
}

// CreateSnapshot makes a VolumeSnapshot of the volume's claim, and waits at least until the storage has cut it.
func (c *Controller) CreateSnapshot(ctx context.Context, req volume.SnapshotRequest) (none volume.Snapshot, err error) {
	in, unlock, err := c.lock(ctx, "snapshot "+req.Name)
	if err != nil {
		return none, err
	}
	defer unlock()
	values, err := in.readParameters(req.Parameters)
	if err != nil {
		return none, err
	}
	began := time.Now()
	return fetch(ctx, func() (volume.Snapshot, error) {
		s, err := in.shots().ensure(ctx, req.Name, func(name string) (*shot, error) { return in.createShot(ctx, name, req, values) })
		if err != nil {
			return none, err
		}
		described, status, late := s.describe(), s.object.Status, time.Since(began) > snapshotPatience
		switch {
		case !sameID(req.Source.ID, described.Source):
			return none, volume.Exists.Errorf("a snapshot named %.200q exists, of the volume %q; choose another name", req.Name, described.Source)
		case late && !status.ReadyToUse && status.Error.Message != "":
			return none, volume.Refused.Errorf("the storage could not take %s: %s; mend that and repeat the call, or delete the snapshot", s, status.Error.Message)
		case late && !status.CreationTime.IsZero():
			return described, nil
		}
		return described, s.awaitReady()
	})
}

func (in infra) createShot(ctx context.Context, name string, req volume.SnapshotRequest, values config.Values) (*shot, error) {
	d, err := in.openFilled(ctx, req.Source.ID)
	if err != nil {
		return nil, err
	}
	o := in.template(d)
	o.Name, o.Parameters = req.Name, config.Values{}
	values = values.Over(d.origin.Parameters)
	for _, key := range []*config.Key{layout.KeyStore, keyOnDelete, keyKeepFor} {
		if values.Has(key) {
			o.Parameters[key.Name] = values.Text(key)
		}
	}
	object := &volumeSnapshot{APIVersion: volumeSnapshots.apiVersion(), Kind: "VolumeSnapshot"}
	object.Spec.Source.Claim = d.meta.Name
	if object.Spec.Class, err = in.allowed.snapshotClass(o.Class, in.withStore(values).Text(keySnapshotClass)); err != nil {
		return nil, err
	}
	if object.Meta, err = in.newMeta(name, o); err != nil {
		return nil, err
	}
	if object, err = kubeapi.Create(ctx, in.api, in.path(volumeSnapshots), object); err != nil {
		return nil, err
	}
	return in.shotOf(object)
}

// ListSnapshots describes the snapshots that have this cluster's labels.
func (c *Controller) ListSnapshots(ctx context.Context, query volume.SnapshotQuery) (snapshots []volume.Snapshot, next string, err error) {
	in, err := c.infra()
	if err != nil {
		return nil, "", err
	}
	all, err := fetch(ctx, func() ([]*shot, error) {
		if query.ID == "" {
			return in.listShots(ctx, "")
		}
		s, err := in.shots().find(ctx, query.ID)
		return []*shot{s}, err
	})
	if errors.Is(err, volume.NotFound) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	all = slices.DeleteFunc(all, func(s *shot) bool { return query.Source != "" && !sameID(query.Source, s.describe().Source) })
	all, next, err = onePage(all, query.Page)
	for _, s := range all {
		snapshots = append(snapshots, s.describe())
	}
	return snapshots, next, err
}
