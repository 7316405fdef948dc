package share

import (
	"context"
	"errors"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func (e *entry) resizeImage(bytes int64, isNew bool) error {
	if !e.st.d.Backend.Disks {
		return nil
	}
	data, err := e.data()
	if err != nil {
		return err
	}
	defer data.Close()
	return e.st.d.Images.Resize(data, bytes, isNew)
}

// Disk is an open volume of a back end of disks. Nobody else on this host has it open meanwhile.
type Disk struct{ e *entry }

// WithDisk runs task on the volume of that ID.
func (d *Driver) WithDisk(ctx context.Context, id string, task func(Disk) error) error {
	_, err := withVolume(ctx, d, volume.Ref{ID: id}, func(e *entry) (none, error) {
		lock, err := e.dir.Lock()
		if err != nil {
			return none{}, err
		}
		defer lock.Close()
		return none{}, task(Disk{e})
	})
	return err
}

// Holder tells this plugin from those of other machines with the same node ID, and outlasts a reboot.
func (d *Driver) Holder() string { return d.state.holder[len(d.state.boot):] }

func (k Disk) String() string { return k.e.String() }

// ID returns the volume's ID.
func (k Disk) ID() volume.ID { return k.e.id }

// Values returns the keys that the volume was created with, over those that its store has now.
func (k Disk) Values() config.Values {
	now := k.e.st.Settings.Over(nil)
	for _, key := range layout.OwnerKeys {
		delete(now, key.Name)
	}
	return k.e.Values().Over(now)
}

// Secrets returns those of the volume's store.
func (k Disk) Secrets() config.Secrets { return k.e.st.Settings.Secrets }

// Data opens the folder that has the image, unless the image may be incomplete.
func (k Disk) Data() (tree.Dir, error) {
	if err := k.e.checkSynced(); err != nil {
		return tree.Dir{}, err
	}
	return k.e.data()
}

// Allows fails unless the volume was created for this access, or the context widens it.
func (k Disk) Allows(access volume.Access, context config.Values) error {
	return k.e.validate(pick(context, layout.KeyMultiWriter), []volume.Capability{{Access: access}})
}

// Attachment is a hold that the controller keeps for a node which cannot reach the store.
type Attachment struct {
	Node string
	// Holder is 16 hexadecimal digits that stand for the node, and Token is 12 that no other attachment has.
	Holder, Token string
	// Access is SingleNodeWriter, MultiNodeReader or MultiNodeMultiWriter.
	Access volume.Access
	// Silence is how long the node may go unseen before another takes its place.
	Silence time.Duration
	Seen    time.Time
}

var attachedAs = map[layout.HoldKind]volume.Access{layout.Reading: volume.MultiNodeReader, layout.Writing: volume.MultiNodeMultiWriter, layout.WritingOnly: volume.SingleNodeWriter}

func (a Attachment) hold() layout.Hold {
	h := layout.Hold{Node: layout.ShortNode(a.Node), Holder: a.Holder, Mount: a.Token, Silence: a.Silence}
	for kind, access := range attachedAs {
		if access == a.Access {
			h.Kind = kind
		}
	}
	return h
}

// Attachments lists the nodes that have the disk.
func (k Disk) Attachments() (all []Attachment, err error) {
	err = k.e.describeHolds(func(_ holds, h layout.Hold, described volume.Hold) error {
		if access, attached := attachedAs[h.Kind]; attached {
			all = append(all, Attachment{h.Node, h.Holder, h.Mount, access, h.Silence, described.LastSeen})
		}
		return nil
	})
	return all, err
}

// Attach records an attachment on disk, since the node outlives a power cut here.
func (k Disk) Attach(a Attachment) error {
	return k.changeHolds(func(hs holds) error { return k.e.st.mark(hs.Dir, a.hold().String()) })
}

// Detach removes the record, likewise.
func (k Disk) Detach(a Attachment) error {
	return k.changeHolds(func(hs holds) error { return hs.Unlink(a.hold().String()) })
}

// Change replaces the record of one attachment with that of another in one step.
func (k Disk) Change(from, to Attachment) error {
	return k.changeHolds(func(hs holds) error { return hs.Rename(from.hold().String(), hs.Dir, to.hold().String()) })
}

// Saw notes that the attached node is alive.
func (k Disk) Saw(a Attachment) error {
	hs, err := k.e.holds()
	if err != nil {
		return err
	}
	defer hs.Close()
	return touch(hs.Dir, a.hold().String())
}

func (k Disk) changeHolds(change func(holds) error) error {
	hs, err := k.e.holds()
	if err != nil {
		return err
	}
	defer hs.Close()
	if err := change(hs); err != nil {
		return k.e.deleted(err)
	}
	f, err := hs.OpenFile(".", 0, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
