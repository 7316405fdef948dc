package share

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// subject is the volume that a call is about: one of ours, or a registered folder, which has no record.
type subject struct {
	site    *site
	id      volume.ID
	ours    bool
	context config.Values
	// oldName is set if only the ID says which folder is meant, as other plugins' IDs do.
	oldName string
}

// registeredGeneration marks the stand-in entry that keeps a registered folder's holds, in registered/.
const registeredGeneration = "000000000000"

func (d *Driver) subject(ref volume.Ref, flags []string) (subject, error) {
	context, err := d.read(config.InContext, ref.Context)
	if err != nil {
		return subject{}, err
	}
	s := subject{context: context, ours: volume.Ours(ref.ID)}
	if s.ours {
		if s.id, _, err = d.find(volume.Ref{ID: ref.ID, Secrets: ref.Secrets}, false); err != nil {
			return s, err
		}
		s.site, err = d.follow(s.id.Store, context, ref.Secrets, flags)
		return s, err
	}
	// The context comes first: a registered volume's ID is often just a label in the shape of an address.
	addressed := context.Has(KeyStore) || slices.ContainsFunc(d.address, context.Has)
	if !context.Has(KeySubDir) && (!addressed || d.Backend.OldIDIsFirm && d.oldID(ref.ID) != nil) {
		_, hasDefault := d.Config.Current().Stores[d.defaultStore()]
		if old := d.oldID(ref.ID); old != nil {
			s.context = context.Over(old)
		} else if s.oldName = ref.ID; !hasDefault {
			return s, d.unknownID(ref.ID)
		}
	}
	s.id = volume.ID{Key: volume.Key(ref.ID + "\x00" + s.context.Text(KeySubDir)), Generation: registeredGeneration}
	s.site, err = d.locate(s.context, ref.Secrets, flags)
	return s, err
}

func (d *Driver) unknownID(id string) error {
	keys := "subDir"
	if len(d.address) > 0 {
		keys = d.addressNames() + " (or store), and subDir if any,"
	}
	return volume.NotFound.Errorf("volume %.200q is not one that Pannier created, and its context names no folder; "+
		"to register an existing folder, give %s in the `context` block", id, keys)
}

func (d *Driver) oldID(id string) config.Values {
	if d.Backend.OldID == nil {
		return nil
	}
	values, err := d.read(config.InContext, d.Backend.OldID(id))
	if err != nil || len(values) == 0 {
		return nil
	}
	return values
}

// oldFolder returns the folder in which another plugin keeps the volume of that name, if there is one.
func (st *store) oldFolder(name string) (string, error) {
	plain := name != "." && name != ".." && len(name) <= 255 && !strings.ContainsAny(name, "/\\\x00")
	if !plain || st.checkSubDir(name) != nil {
		return "", nil
	}
	// democratic-csi keeps its volumes in v/, and the others at the top.
	for _, folder := range []string{"v/" + name, name} {
		dir, err := st.root.Sub(st.inShare(folder))
		if err == nil {
			dir.Close()
			return folder, nil
		}
		if volume.KindOf(err) == volume.Unreachable {
			return "", err
		}
	}
	return "", nil
}

// registered opens the folder of a registered volume.
func (st *store) registered(s subject) (tree.Dir, error) {
	return st.adopt(st.findRegistered(s))
}

// adopt passes on an opened folder, unless the back end finds that it is not as its context says.
func (s *site) adopt(dir tree.Dir, err error) (tree.Dir, error) {
	if err == nil && s.Adopt != nil {
		if err = s.Adopt(dir); err != nil {
			dir.Close()
		}
	}
	return dir, err
}

func (st *store) findRegistered(s subject) (tree.Dir, error) {
	if s.oldName == "" {
		if st.MakeSubDir {
			if err := st.makeSubDir(s.context.Text(KeySubDir), st.settings.Values, func(tree.Dir) error { return nil }); err != nil {
				return tree.Dir{}, err
			}
		}
		return st.outside(s.context.Text(KeySubDir))
	}
	if err := st.root.Refresh(); err != nil {
		return tree.Dir{}, err
	}
	folder, err := st.oldFolder(s.oldName)
	if err != nil {
		return tree.Dir{}, err
	}
	if folder == "" {
		return tree.Dir{}, st.d.unknownID(s.oldName)
	}
	return st.outside(folder)
}

const unguarded = "cannot keep other nodes from writing to a registered folder"

// registeredEntry returns a place for the hold of a registered folder's one writer, or nil if it needs none or can
// have none. A whole share has no place outside the volume, where our files would be in its owner's way.
func (st *store) registeredEntry(p *publication) (*entry, error) {
	if p.ReadOnly || p.Access == volume.MultiNodeMultiWriter || p.oldName == "" && !p.context.Has(KeySubDir) {
		return nil, nil
	}
	id := p.id
	holds := st.inBase(lockName(id) + "/" + id.Generation + "/" + holdsDir)
	err := st.establish()
	if err == nil {
		err = st.makeOutside(holds)
	}
	if volume.KindOf(err) == volume.Refused {
		st.d.Log.Warn(unguarded, "volume", p.ID, "error", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	id.StoreID, id.Store = st.id, st.ref
	dir, err := st.dir(lockName(id) + "/" + id.Generation)
	return &entry{meta: meta{ID: p.ID, Name: p.ID}, id: id, st: st, dir: dir}, err
}

// deleteRegistered deletes nothing. It refuses an ID that is known to stand for data, so that nobody takes it for gone.
func (d *Driver) deleteRegistered(ctx context.Context, ref volume.Ref) error {
	refusal := volume.Refused.Errorf("%.200q was not created by Pannier, which deletes only its own data; use `nomad volume deregister`, and remove the folder by hand", ref.ID)
	// An ID that spells out an address is another plugin's, whichever back end it was sent to.
	if strings.Contains(ref.ID, "#") || strings.Contains(ref.ID, "://") || d.oldID(ref.ID) != nil {
		return refusal
	}
	s, err := d.subject(ref, nil)
	if err == nil {
		err = d.check(ctx, s)
	}
	switch {
	case err == nil:
		return refusal
	case errors.Is(err, volume.NotFound), errors.Is(err, fs.ErrNotExist):
		return nil
	}
	return err
}

// check fails unless the registered folder exists.
func (d *Driver) check(ctx context.Context, s subject) error {
	_, err := control(ctx, d, s.site, "", func(st *store) (none, error) { return none{}, st.checkRegistered(s) })
	return err
}

func (st *store) checkRegistered(s subject) error {
	dir, err := st.registered(s)
	if err == nil {
		dir.Close()
	}
	return err
}
