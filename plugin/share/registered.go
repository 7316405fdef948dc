package share

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// subject is the volume that a call is about, and where it is.
type subject struct {
	layout.Subject
	site *site
}

func (d *Driver) subject(ref volume.Ref, flags []string) (s subject, err error) {
	s.Subject, err = d.finder.Subject(ref, flags)
	s.site, err = d.site(s.Place, err)
	return s, err
}

// oldFolder returns the folder in which another plugin keeps the volume of that name, if there is one.
func (st *store) oldFolder(name string) (string, error) {
	for _, folder := range layout.OldFolders(name, st.Remote != nil) {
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
	if s.OldName == "" {
		if st.MakeSubDir {
			if err := st.makeSubDir(s.Keys.Text(layout.KeySubDir), st.Settings.Values, func(tree.Dir) error { return nil }); err != nil {
				return tree.Dir{}, err
			}
		}
		return st.outside(s.Keys.Text(layout.KeySubDir))
	}
	if err := st.root.Refresh(); err != nil {
		return tree.Dir{}, err
	}
	folder, err := st.oldFolder(s.OldName)
	if err != nil {
		return tree.Dir{}, err
	}
	if folder == "" {
		return tree.Dir{}, st.d.finder.UnknownID(s.OldName)
	}
	return st.outside(folder)
}

// registeredEntry returns a place for the hold of a registered folder's one writer, or nil if it needs none or can
// have none.
func (st *store) registeredEntry(p *publication) (*entry, error) {
	if p.ReadOnly || !p.NeedsHold(p.Access) {
		return nil, nil
	}
	id := p.Entry
	holds := st.inBase(layout.EntryPath(id) + "/" + layout.HoldsDir)
	err := st.establish()
	if err == nil {
		err = st.makeOutside(holds)
	}
	if volume.KindOf(err) == volume.Refused {
		st.d.Log.Warn(layout.Unguarded, "volume", p.ID, "error", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	id.StoreID, id.Store = st.id, st.Ref
	dir, err := st.dir(layout.EntryPath(id))
	return &entry{meta: meta{ID: p.ID, Name: p.ID}, id: id, st: st, dir: dir}, err
}

// deleteRegistered deletes nothing. It refuses an ID that is known to stand for data, so that nobody takes it for gone.
func (d *Driver) deleteRegistered(ctx context.Context, ref volume.Ref) error {
	refusal := volume.Refused.Errorf("%.200q was not created by Pannier, which deletes only its own data; use `nomad volume deregister`, and remove the folder by hand", ref.ID)
	// An ID that spells out an address is another plugin's, whichever back end it was sent to.
	if strings.Contains(ref.ID, "#") || strings.Contains(ref.ID, "://") || d.finder.OldID(ref.ID) != nil {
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
