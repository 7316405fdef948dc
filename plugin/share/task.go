package share

import (
	"context"
	"maps"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
)

// recallParameters gives a publication what the volume was created with, since a mount comes with no parameters.
func (e *entry) recallParameters(p *publication) (err error) {
	d := e.st.d
	values := pick(e.Parameters, d.finder.OwnKeys(true)...)
	if len(values) == 0 {
		return nil
	}
	options := values.Text(layout.KeyMountOptions) + "," + p.Keys.Text(layout.KeyMountOptions)
	maps.Copy(values, p.Keys)
	values[layout.KeyMountOptions.Name] = options
	if p.view, err = d.follow(e.id.Store, values, p.Secrets, p.Flags); err == nil {
		p.ReadOnly = p.ReadOnly || p.view.Flags.ReadOnly()
	}
	return err
}

// onTaskMount opens a volume's folder on the mount that its task is to use, which need not be the store's.
func (st *store) onTaskMount(ctx context.Context, p *publication, u *use, open func(*store) (tree.Dir, error)) (tree.Dir, error) {
	view := *p.view
	if view.ForTask != nil {
		view.Remote = view.ForTask(p.ID)
	}
	if view.Remote == nil || st.d.cache.Key(view.Remote) == st.mountKey {
		return open(st)
	}
	return attempt(ctx, st.d, &view, st.monitor, func(other *store) (tree.Dir, error) {
		u.Mounts = append(u.Mounts, other.mountKey)
		return open(other)
	})
}
