package share

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// snapshotPatience is how long a call waits for the copy. Nomad holds back the plugin's other calls meanwhile.
	snapshotPatience = 2 * time.Second
	failureFile      = "failure"
)

// CreateSnapshot records a snapshot and copies the volume into it. The snapshot is ready once it has its data folder.
func (d *Driver) CreateSnapshot(ctx context.Context, req volume.SnapshotRequest) (volume.Snapshot, error) {
	values, err := append(config.Keys{layout.KeyOnDelete, layout.KeyKeepFor}, d.Backend.SnapshotKeys...).Read(config.InParameters, req.Parameters)
	if err != nil {
		return volume.Snapshot{}, err
	}
	if !volume.Ours(req.Source.ID) {
		return volume.Snapshot{}, volume.NotFound.Errorf("volume %.200q was not created by Pannier, so it has no store to keep a snapshot in; "+
			"create a volume with its folder as subDir, and snapshot that", req.Source.ID)
	}
	source, s, err := d.find(req.Source, false)
	if err != nil {
		return volume.Snapshot{}, err
	}
	for _, key := range d.finder.Address {
		if values.Has(key) && values.Text(key) != s.Settings.Text(key) {
			return volume.Snapshot{}, volume.Invalid.Errorf("key %q is not the volume's, and a snapshot stays in its volume's store; remove the key", key.Name)
		}
	}
	lock := lockName(volume.ID{Snapshot: true, Key: volume.Key(req.Name)})
	snapshot, err := control(ctx, d, s, lock, func(st *store) (volume.Snapshot, error) {
		return st.recordSnapshot(ctx, source, meta{Name: req.Name, Source: req.Source.ID, Parameters: values})
	})
	if err != nil || snapshot.Ready {
		return snapshot, err
	}
	id, err := volume.ParseID(snapshot.ID)
	if err != nil {
		return snapshot, err
	}
	about := volume.Copy{Kind: "snapshot", Name: req.Name, Source: req.Source.ID}
	j, err := d.startCopy(snapshot.ID, about, func(ctx context.Context, j *job) (string, error) {
		return snapshot.ID, d.copySnapshot(ctx, j, s, source, id)
	})
	if err == nil {
		brief, cancel := context.WithTimeout(ctx, snapshotPatience)
		defer cancel()
		if _ = j.wait(brief); !j.finished() {
			return snapshot, nil
		}
		err = j.err
	}
	if err != nil {
		// The caller gets no ID, so nothing may stay behind.
		if ready, _ := control(ctx, d, s, lock, func(st *store) (bool, error) { return st.dropUnlessReady(id) }); !ready {
			return snapshot, err
		}
	}
	snapshot.Ready = true
	return snapshot, nil
}

// dropUnlessReady deletes a snapshot, unless another controller has finished it and may have said so. A file in the
// place of its data folder lets the server decide: that cannot be made over the folder, nor the folder moved over it.
func (st *store) dropUnlessReady(id volume.ID) (ready bool, err error) {
	e, err := st.freshEntry(id)
	if err != nil {
		return false, err
	}
	defer e.close()
	_ = st.mark(e.dir, layout.DataDir) // a full store may refuse it, and then the look that follows has to do
	if snapshot, err := e.describeSnapshot(); err != nil || snapshot.Ready {
		return snapshot.Ready, err
	}
	return false, st.delete(id)
}

// givenUp reports whether dropUnlessReady was cut short, so that the snapshot can never get its data.
func (e *entry) givenUp() bool {
	info, err := e.dir.Stat(layout.DataDir)
	return err == nil && info.Mode&unix.S_IFMT == unix.S_IFREG
}

func (st *store) recordSnapshot(ctx context.Context, source volume.ID, m meta) (volume.Snapshot, error) {
	if err := st.expect(source); err != nil {
		return volume.Snapshot{}, err
	}
	e, err := st.named(true, m.Name)
	if err != nil {
		return volume.Snapshot{}, err
	}
	if e != nil && e.givenUp() {
		e.close()
		if err := st.delete(e.id); err != nil {
			return volume.Snapshot{}, err
		}
		e = nil
	}
	var original *entry
	if e == nil {
		if original, err = st.freshEntry(source); errors.Is(err, volume.NotFound) {
			// Another controller may have made the snapshot since this one looked, and its source been deleted after that.
			e, _ = st.namedFresh(true, volume.Key(m.Name))
		}
		if err != nil && e == nil {
			return volume.Snapshot{}, err
		}
	}
	if e == nil {
		defer original.close()
		m.Capacity = original.Capacity
		m.Settings = pick(original.Values(), layout.OwnerKeys...).Over(pick(st.Settings.Values, layout.KeyOnDelete, layout.KeyKeepFor))
		b, err := st.begin(true, m)
		if err != nil {
			return volume.Snapshot{}, err
		}
		defer b.abandon(ctx)
		if e, err = b.commit(); e == nil {
			return b.asSnapshot(false), err
		}
	}
	defer e.close()
	if e.Source != m.Source {
		return volume.Snapshot{}, volume.Exists.Errorf("%s exists and is of another volume; choose another name", e)
	}
	return e.describeSnapshot()
}

func (d *Driver) copySnapshot(ctx context.Context, j *job, s *site, source, id volume.ID) error {
	j.snapshot = id
	_, err := d.copyFrom(ctx, j, source, s, s,
		func(st *store, _ *entry) (*build, error) { return st.begin(true, meta{Name: j.about.Name}) },
		func(b *build) error {
			e, err := b.st.freshEntry(id)
			if err != nil {
				return err
			}
			defer e.close()
			if err = b.dir.Rename(layout.DataDir, e.dir, layout.DataDir); err != nil {
				if snapshot, _ := e.describeSnapshot(); !snapshot.Ready { // else another controller was quicker
					return err
				}
			}
			return e.dir.Unlink(failureFile)
		})
	if err != nil && ctx.Err() == nil {
		_, _ = attempt(ctx, d, s, d.monitor(s.label()), func(st *store) (none, error) { return none{}, st.noteFailure(id, err) })
	}
	return err
}

// noteFailure keeps the reason for whoever restores the snapshot, since the call that began it is long over.
func (st *store) noteFailure(id volume.ID, reason error) error {
	e, err := st.entry(id)
	if err != nil {
		return err
	}
	defer e.close()
	return e.dir.WriteFile(failureFile, unix.O_TRUNC, []byte(reason.Error()), nil)
}

func (e *entry) notReady() error {
	if reason, _ := e.dir.ReadFile(failureFile, 1024); len(reason) > 0 {
		return volume.Refused.Errorf("%s is not ready, because its copy failed (%s); mend that and create the snapshot again", e, reason)
	}
	return volume.Refused.Errorf("%s is not ready: another controller is copying it, or its copy was cut short; create the snapshot again to finish it", e)
}

func (e *entry) asSnapshot(ready bool) volume.Snapshot {
	return volume.Snapshot{ID: e.ID, Source: e.Source, Size: e.Capacity, Created: e.Created, Ready: ready}
}

func (e *entry) describeSnapshot() (volume.Snapshot, error) {
	data, err := e.data()
	if missing(err) {
		return e.asSnapshot(false), nil
	}
	if err == nil {
		data.Close()
	}
	return e.asSnapshot(err == nil), err
}

// DeleteSnapshot moves a snapshot to the trash, and stops its copy.
func (d *Driver) DeleteSnapshot(ctx context.Context, ref volume.Ref) error {
	if j := d.copies.find(ref.ID); j != nil {
		j.cancel()
		brief, cancel := context.WithTimeout(ctx, d.stallAfter())
		defer cancel()
		_ = j.wait(brief) // so that its hold on the volume is gone
	}
	return d.delete(ctx, ref, true)
}

// unfinished reports whether the snapshot is known to have no data.
func (e *entry) unfinished() bool {
	snapshot, err := e.describeSnapshot()
	if err != nil || snapshot.Ready {
		return false
	}
	finished, err := e.st.stillLists(e.dir, layout.DataDir)
	return err == nil && !finished
}
