package layout

import (
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Subject is the volume that a call is about: one of ours, or a registered folder, which has no record.
type Subject struct {
	Place
	// Entry names the folder that has its holds.
	Entry volume.ID
	Ours  bool
	// Keys are those of its context, and those that an old ID stands for.
	Keys config.Values
	// OldName is set if only the ID says which folder is meant, as other plugins' IDs do.
	OldName string
}

// Unguarded is the warning for a registered folder whose hold cannot be written.
const Unguarded = "cannot keep other nodes from writing to a registered folder"

// NeedsHold reports whether the writer of a registered folder takes a hold. A whole share has no place outside the
// volume, where our files would be in its owner's way.
func (s Subject) NeedsHold(access volume.Access) bool {
	return access != volume.MultiNodeMultiWriter && (s.OldName != "" || s.Keys.Has(KeySubDir))
}

// ParseEntryID reads one of our IDs. To all but a delete, an ID that cannot be read names nothing.
func ParseEntryID(text string, snapshot bool) (volume.ID, error) {
	id, err := volume.ParseID(text)
	switch {
	case volume.KindOf(err) == volume.Invalid:
		return id, volume.NotFound.Errorf("%v", err)
	case err != nil:
		return id, err
	case id.Generation == RegisteredGeneration:
		return id, NotFound(id)
	case id.Snapshot != snapshot:
		return id, volume.NotFound.Errorf("ID %q is a %s's; give a volume's ID as clone_id and a snapshot's as snapshot_id", text, id.Noun())
	}
	return id, nil
}

// Subject reads a call's ID and context.
func (f *Finder) Subject(ref volume.Ref, flags []string) (Subject, error) {
	context, err := f.Read(config.InContext, ref.Context)
	if err != nil {
		return Subject{}, err
	}
	s := Subject{Keys: context, Ours: volume.Ours(ref.ID)}
	if s.Ours {
		if s.Entry, err = ParseEntryID(ref.ID, false); err == nil {
			s.Place, err = f.Follow(s.Entry.Store, context, ref.Secrets, flags)
		}
		return s, err
	}
	// The context comes first: a registered volume's ID is often just a label in the shape of an address.
	addressed := context.Has(KeyStore) || slices.ContainsFunc(f.Address, context.Has)
	if !context.Has(KeySubDir) && (!addressed || f.scheme.OldIDIsFirm && f.OldID(ref.ID) != nil) {
		_, hasDefault := f.config.Current().Stores[f.DefaultStore()]
		if old := f.OldID(ref.ID); old != nil {
			s.Keys = context.Over(old)
		} else if s.OldName = ref.ID; !hasDefault {
			return s, f.UnknownID(ref.ID)
		}
	}
	s.Entry = volume.ID{Key: volume.Key(ref.ID + "\x00" + s.Keys.Text(KeySubDir)), Generation: RegisteredGeneration}
	s.Place, err = f.Locate(s.Keys, ref.Secrets, flags)
	return s, err
}

// UnknownID says that nothing leads from an ID to a folder.
func (f *Finder) UnknownID(id string) error {
	keys := "subDir"
	if len(f.Address) > 0 {
		keys = f.AddressNames() + " (or store), and subDir if any,"
	}
	return volume.NotFound.Errorf("volume %.200q is not one that Pannier created, and its context names no folder; "+
		"to register an existing folder, give %s in the `context` block", id, keys)
}

// OldID returns the context that another plugin's ID stands for, or nil.
func (f *Finder) OldID(id string) config.Values {
	if f.scheme.OldID == nil {
		return nil
	}
	values, err := f.Read(config.InContext, f.scheme.OldID(id))
	if err != nil || len(values) == 0 {
		return nil
	}
	return values
}
