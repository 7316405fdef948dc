package share

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// publication is one call's attempt to mount a volume.
type publication struct {
	volume.MountRequest
	subject
	path      string // the target as this process finds it
	firstSeen map[string]time.Time
	view      *site // the store with all of the volume's own settings
}

// Publish takes a hold on the volume and binds its folder to the target.
func (d *Driver) Publish(ctx context.Context, req volume.MountRequest) error {
	if req.Block {
		return d.errBlock()
	}
	if staged := d.stages.get(req.Staging); len(req.Secrets) == 0 && staged.id == req.ID {
		req.Secrets = map[string]string{}
		for name, secret := range staged.secrets {
			req.Secrets[name] = secret.Reveal()
		}
	}
	s, err := d.subject(d.withGroup(req), req.Flags)
	if err != nil {
		return err
	}
	req.ReadOnly = req.ReadOnly || !req.Access.Writes() || s.site.Flags.ReadOnly()
	p := &publication{req, s, d.Orchestrator.HostPath(req.Target), map[string]time.Time{}, s.site}
	if d.Orchestrator.Contained() {
		if err := d.propagation.Check(filepath.Dir(p.path)); err != nil {
			return err
		}
	}
	return d.persist(ctx, func() error {
		_, err := visit(ctx, d, s.site, lockName(s.Entry), func(st *store) (none, error) { return none{}, st.publish(ctx, p) })
		return err
	})
}

// withGroup lets a pod's fsGroup stand for the key gid, unless the context has that.
func (d *Driver) withGroup(req volume.MountRequest) volume.Ref {
	if !d.Backend.Groups || req.Group == "" {
		return req.Ref
	}
	if context, err := d.finder.Read(config.InContext, req.Context); err == nil && !context.Has(layout.KeyGID) {
		req.Context = config.Values(req.Context).Over(config.Values{layout.KeyGID.Name: req.Group})
	}
	return req.Ref
}

func (st *store) publish(ctx context.Context, p *publication) error {
	u := st.newUse(p.ID, p.Target)
	e, data, err := st.openToMount(ctx, p, &u)
	if err != nil {
		return err
	}
	u.Staging, u.ReadOnly, u.Key = p.Staging, p.ReadOnly, p.Entry.Key
	defer data.Close()
	if e != nil {
		defer e.close()
	}
	done, err := st.d.published(ctx, p, u, data)
	if err != nil {
		return err
	}
	if e != nil {
		err = e.hold(p, &u, done)
	}
	if e != nil && !p.Ours && errors.Is(err, fs.ErrPermission) { // another login made the folder of holds
		st.d.Log.Warn(layout.Unguarded, "volume", p.ID, "error", err)
		st.d.journal.remove(u)
		e, u.Hold, u.Entry, err = nil, "", "", nil
	}
	if _, noted := st.d.journal.get(u.ID, u.Target); e == nil && (!noted || !done) {
		err = st.d.journal.add(u)
	}
	if err == nil && !done && st.Shared && !st.FreshListings {
		// The job may come from another node, and this one's client may still list the folder as it was before that.
		err = data.Refresh()
	}
	if err == nil && !done {
		err = st.bind(ctx, p, data)
	}
	switch {
	case err == nil || done:
	case e == nil:
		st.d.journal.remove(u)
	case u.Hold != "":
		st.d.journal.end(u)
		_ = st.unhold(e.id, u) // the sweep tries again
	}
	return err
}

// openToMount opens the folder to bind, and the entry to hold if there is one.
func (st *store) openToMount(ctx context.Context, p *publication, u *use) (e *entry, data tree.Dir, err error) {
	if p.Ours {
		if e, err = st.unsizedEntry(p.Entry); err != nil {
			return nil, data, err
		}
		if data, err = p.site.adopt(e.dataToMount(ctx, p, u)); err != nil {
			e.close()
		}
		return e, data, err
	}
	if data, err = st.onTaskMount(ctx, p, u, func(on *store) (tree.Dir, error) { return on.registered(p.subject) }); err != nil {
		return nil, data, err
	}
	if e, err = st.registeredEntry(p); err != nil {
		data.Close()
	} else if e != nil {
		u.Entry = e.id.String()
	}
	return e, data, err
}

// dataToMount opens the volume's folder. Where owners are mount options, it does so on a mount with the volume's.
func (e *entry) dataToMount(ctx context.Context, p *publication, u *use) (tree.Dir, error) {
	if err := e.checkSynced(); err != nil {
		return tree.Dir{}, err
	}
	if err := e.recallParameters(p); err != nil {
		return tree.Dir{}, err
	}
	if e.st.NoOwners {
		owned := *p.view
		others := maps.Clone(owned.Settings.Values)
		for _, key := range layout.OwnerKeys { // the store's are for new volumes
			delete(others, key.Name)
		}
		owned.Settings.Values = p.Keys.Over(pick(e.Values(), layout.OwnerKeys...)).Over(others)
		var err error
		if owned.Location, err = e.st.d.Backend.Locate(owned.Settings); err != nil {
			return tree.Dir{}, err
		}
		p.view = &owned
	}
	return e.st.onTaskMount(ctx, p, u, func(st *store) (tree.Dir, error) {
		if st == e.st {
			return e.data()
		}
		same, err := st.unsizedEntry(e.id)
		if err != nil {
			return tree.Dir{}, err
		}
		defer same.close()
		return same.data()
	})
}

// hold notes the use and takes its hold. For a mount that exists, it only puts back what is missing.
func (e *entry) hold(p *publication, u *use, mounted bool) error {
	d := e.st.d
	kind, err := e.holdKind(p)
	if err != nil {
		return err
	}
	hs, err := e.holds()
	if err != nil {
		return err
	}
	defer hs.Close()
	h := d.newHold(p.Target, kind)
	if old, ok := d.journal.get(u.ID, u.Target); ok && mounted && !old.ended {
		return e.st.mark(hs.Dir, old.Hold)
	} else if ok && old.Hold != h.String() {
		if err := hs.Unlink(old.Hold); err != nil {
			return err
		}
	}
	if p.Access == volume.SingleMountWriter && h.Writes() && !mounted {
		all, err := hs.list()
		if err != nil {
			return err
		}
		if err := h.CheckSoleMount(e.String(), all); err != nil {
			return err
		}
	}
	u.Hold = h.String()
	if err := d.journal.add(*u); err != nil {
		return err
	}
	if mounted {
		return errors.Join(e.st.beatIfDue(h.Holder), e.st.mark(hs.Dir, u.Hold))
	}
	return hs.claim(h, p.firstSeen)
}

func (e *entry) holdKind(p *publication) (layout.HoldKind, error) {
	if p.ReadOnly {
		return layout.Reading, nil
	}
	return e.WriterKind(p.Access, p.Keys)
}

func (st *store) bind(ctx context.Context, p *publication, data tree.Dir) error {
	if !p.ReadOnly {
		if err := st.setOwner(data, p.Keys, -1); err != nil {
			return err
		}
	}
	// Nothing under this lock waits for a server, so an unpublish never does.
	unlock, err := st.d.targets.Lock(ctx, p.path)
	if err != nil {
		return err
	}
	defer unlock()
	if ctx.Err() != nil {
		return ctx.Err() // the caller has been told that this failed, and may have cleaned up
	}
	mounted, err := mount.MakeTarget(p.path)
	if mounted {
		return volume.Unreachable.Errorf("another call has just mounted on %s; try again", p.Target)
	}
	if err != nil {
		return err
	}
	if err = st.d.binder.Bind(data, p.path, p.view.Flags, p.ReadOnly); err != nil {
		_ = unix.Rmdir(p.path)
	}
	// The kernel binds no folder that the client has dropped from its cache since it was opened.
	if (errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT)) && st.Remote != nil {
		return volume.Unreachable.Errorf("%w; the share's mount or the folder went stale and was being replaced, so try again", err)
	}
	return err
}
