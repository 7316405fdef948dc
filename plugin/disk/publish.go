package disk

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

func (n *Node) plan(ctx context.Context, given volume.MountRequest) (req Request, link string, err error) {
	req.MountRequest = given
	if err = Check(req.Capability); err == nil {
		req.Values, err = n.keys.Read(config.InContext, req.Context)
	}
	if err == nil {
		link, err = n.connector.Plan(ctx, req)
	}
	return req, link, err
}

// Stage checks the request. It connects nothing, because Nomad unstages volumes that another allocation still uses.
func (n *Node) Stage(ctx context.Context, req volume.MountRequest) error {
	_, _, err := n.plan(ctx, req)
	if err == nil && len(req.Secrets) > 0 {
		n.staged.Store([2]string{req.ID, req.Staging}, config.Hide(req.Secrets))
	}
	return err
}

// Publish connects the disk, formats it if it is new, and mounts it or its file system on the target.
func (n *Node) Publish(ctx context.Context, given volume.MountRequest) error {
	staged, _ := n.staged.Load([2]string{given.ID, given.Staging})
	if secrets, ok := staged.(config.Secrets); ok && len(given.Secrets) == 0 {
		given.Secrets = map[string]string{}
		for name, secret := range secrets {
			given.Secrets[name] = secret.Reveal()
		}
	}
	req, link, err := n.plan(ctx, given)
	if err != nil {
		return err
	}
	p := &publication{Node: n, req: req, path: n.opts.Orchestrator.HostPath(req.Target)}
	if n.opts.Orchestrator.Contained() {
		if err := n.propagation.Check(filepath.Dir(p.path)); err != nil {
			return err
		}
	}
	if old, u, err := n.useAt(req.ID, req.Target); err == nil && old.Link != link && u.Target == req.Target {
		if err := n.Unpublish(ctx, req.ID, req.Target); err != nil { // it is on the device of an attachment that is over
			return err
		}
	}
	return n.with(ctx, link, func(c *connection) error { return p.run(ctx, c) })
}

// publication is one call's attempt to mount a disk.
type publication struct {
	*Node
	req  Request
	path string // the target as this process finds it
}

func (p *publication) run(ctx context.Context, c *connection) error {
	req := p.req
	flags, _, _ := parseFlags(req.Flags)
	u := use{volume.Mount{ID: req.ID, Target: req.Target, ReadOnly: req.ReadOnly || !req.Access.Writes() || flags.ReadOnly()}, req.Staging, req.Block}
	c.Uses = slices.DeleteFunc(c.Uses, func(other use) bool { return !p.live(other) })
	repeat := slices.ContainsFunc(c.Uses, func(other use) bool { return other.Target == u.Target })
	if !repeat {
		if err := p.admit(c, u); err != nil {
			return err
		}
	}
	err := Persist(ctx, func() error { return p.mount(ctx, c, u.ReadOnly) })
	if err != nil && !repeat {
		c.Uses = c.Uses[:len(c.Uses)-1]
		p.tidy(c)
	}
	return err
}

// admit notes a new use, unless it cannot stand beside the others.
func (p *publication) admit(c *connection, u use) error {
	for _, other := range c.Uses {
		switch {
		case other.writesRaw() && !u.Block, u.writesRaw() && !other.Block:
			return volume.Refused.Errorf("this node has the disk both as a file system and as a device that can be written, which would ruin it; stop the other allocation first")
		case p.req.Access == volume.SingleMountWriter && !u.ReadOnly && !other.ReadOnly:
			return volume.Refused.Errorf("the volume allows one writing mount, and this node has one; unpublish that first")
		}
	}
	if c.Uses, c.Raw = append(c.Uses, u), c.Raw || u.Block; !slices.Contains(c.IDs, u.ID) {
		c.IDs = append(c.IDs, u.ID)
	}
	return c.save()
}

func (p *publication) mount(ctx context.Context, c *connection, readOnly bool) error {
	connected, err := p.connector.Connect(ctx, c.Link, p.req)
	if err != nil {
		return err
	}
	d, err := deviceNamed(connected.Name)
	if err != nil {
		return err
	}
	flags, options, err := parseFlags(slices.Concat(connected.Flags, []string{p.req.Values.Text(layout.KeyMountOptions)}, p.req.Flags))
	if err != nil {
		return err
	}
	readOnly = readOnly || flags.ReadOnly()
	if !readOnly && !d.writable() { // it may have been opened for writing since it was connected
		if err := p.connector.Rescan(ctx, c.Link); err != nil {
			return err
		}
	}
	if p.req.Block && readOnly {
		if d, err = p.readOnlyView(d); err != nil {
			return err
		}
	}
	if done, err := p.published(d, readOnly); done || err != nil {
		return err
	}
	if p.req.Block {
		// What the task writes must not pass for a format that was cut short.
		if !readOnly && d.writable() {
			if err := d.setMark(false); err != nil {
				return err
			}
		}
		return p.onTarget(ctx, func() error { return bindDevice(d, p.path) })
	}
	if connected.Record == nil {
		connected.Record = p.req.Attachment
	}
	return p.mountFileSystem(ctx, d, connected, flags, options, readOnly)
}

// published reports whether the target has the device already.
func (p *publication) published(d device, readOnly bool) (bool, error) {
	number, raw, occupied := occupant(p.path)
	var info unix.Statfs_t
	switch {
	case !occupied:
		return false, nil
	case number != d.number || raw != p.req.Block:
		return false, volume.Exists.Errorf("something else is mounted on %s; unmount it first", p.req.Target)
	case !raw && unix.Statfs(p.path, &info) == nil && (info.Flags&unix.ST_RDONLY != 0) != readOnly:
		return false, volume.Exists.Errorf("the volume is already mounted on %s with read-only set to %t; unpublish it first", p.req.Target, !readOnly)
	}
	return true, nil
}

func (p *publication) mountFileSystem(ctx context.Context, d device, connected Device, flags mount.Flags, options mount.Options, readOnly bool) error {
	values, history, err := readRecord(connected.Record)
	if err != nil {
		return err
	}
	asked, _ := parseFSType(p.req.FSType)
	wanted := fileSystems[cmp.Or(values.Text(KeyFSType), p.req.Values.Text(KeyFSType), asked, ext4.name)]
	contents, err := d.ready(ctx, wanted, history, Sharing(p.req.Access) == volume.SingleNodeWriter)
	if err != nil {
		return err
	}
	if p.req.Access == volume.MultiNodeReader && !connected.Private {
		if err := p.checkClean(d, contents, options); err != nil {
			return err
		}
	}
	return p.withMounted(d, contents, options, !readOnly, func(m mounted) error {
		if err := p.checkNamespace(m, readOnly); err != nil {
			return err
		}
		if !readOnly {
			if err := m.growUnasked(d, history); err != nil {
				p.opts.Log.Warn("the file system is smaller than its disk", "volume", p.req.ID, "error", err)
			}
			if err := errors.Join(m.welcome(p.req.Values.Over(values)), share.SetOwner(m.root, p.req.Values, -1)); err != nil {
				return err
			}
		}
		return p.onTarget(ctx, func() error {
			if _, err := mount.MakeTarget(p.path); err != nil {
				return err
			}
			err := p.binder.Bind(m.root, p.path, flags, readOnly)
			if err != nil {
				_ = unix.Rmdir(p.path)
			}
			return err
		})
	})
}

// onTarget runs bind under the target's lock, where nothing waits for a disk, so that an unpublish never does.
func (p *publication) onTarget(ctx context.Context, bind func() error) error {
	unlock, err := p.targets.Lock(ctx, p.path)
	if err != nil {
		return err
	}
	defer unlock()
	if ctx.Err() != nil {
		return errNoAnswer // the caller has been told that this failed, and may have cleaned up
	}
	if _, _, occupied := occupant(p.path); occupied {
		return volume.Unreachable.Errorf("another call has just mounted on %s; try again", p.req.Target)
	}
	return bind()
}
