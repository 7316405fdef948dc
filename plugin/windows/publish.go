package windows

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Publish takes a hold on the volume, and links the target to the staging path.
func (n *Node) Publish(ctx context.Context, req volume.MountRequest) error {
	o, err := n.order(req)
	if err != nil {
		return err
	}
	if samePath(o.Target, o.Staging) {
		return volume.Invalid.Errorf("the target path is the staging path; give each its own")
	}
	if staged, ok := n.ledger.get(use{ID: o.ID, Path: o.Staging, Boot: n.holder.Boot()}); ok && !staged.Ended {
		o.source = staged.Source // a reload may have moved the store since
	}
	firstSeen := map[string]time.Time{}
	return pace.Persist(ctx, func() error {
		return n.work(ctx, o.source.server(), func() error { return n.publish(ctx, o, firstSeen) })
	}, func(err error) (time.Duration, bool) {
		if stale, ok := errors.AsType[staleError](err); ok {
			return stale.left, true
		}
		// Jitter parts two writers that each gave way to the other.
		_, contested := errors.AsType[layout.ContestedError](err)
		return n.System.ListingsLast + n.beatEvery()/8 + rand.N(n.beatEvery()/4), contested
	})
}

// publish runs under the server's lock. call says whether anyone still waits for it.
func (n *Node) publish(call context.Context, o order, firstSeen map[string]time.Time) error {
	ctx, cancel := n.hostContext()
	defer cancel()
	u, err := n.staged(call, ctx, o)
	if err != nil {
		return err
	}
	u.Path, u.Staging = o.Target, o.Staging
	if err := n.checkPath(ctx, u); err != nil {
		return err
	}
	if err := n.finish(ctx, u); err != nil { // an earlier link may be gone
		return err
	}
	switch old, noted := n.ledger.get(u); {
	case n.Host.Leads(ctx, u.Path):
		if noted {
			return n.putBack(old)
		}
	case noted:
		return volume.Unreachable.Errorf("%s is there and leads nowhere; check the server, or unpublish the volume first", u.Path)
	default: // an empty folder must not pass for the link after a crash
		if _, err := n.endLink(ctx, u.ID, u.Path); err != nil {
			return err
		}
	}
	if err = n.hold(ctx, o, &u, firstSeen); err == nil {
		err = n.link(call, ctx, u, u.Source, func() error { return n.Host.Link(ctx, u.Path, u.Staging) })
	}
	if err != nil {
		n.abandon(ctx, u)
	}
	return err
}

// staged returns the note of a stage that works, which it makes again if need be.
func (n *Node) staged(call, ctx context.Context, o order) (use, error) {
	u, noted := n.ledger.get(use{ID: o.ID, Path: o.Staging, Boot: n.holder.Boot()})
	if noted = noted && !u.Ended; noted && n.Host.Leads(ctx, u.Path) {
		return u, nil
	}
	if account, known := n.accounts.get(string(o.source.root())); noted && known && !strings.EqualFold(o.account.User, u.User) {
		o.account, o.noLogin = account, nil
	}
	if noted && o.noLogin != nil {
		if _, err := n.folder(o); errors.Is(err, volume.NotFound) {
			return u, err
		}
		return u, volume.Unreachable.Errorf("%s does not answer, and the plugin has no credentials to map it again; check the server, or move the volume's pods off this node", o.source)
	}
	return n.stage(call, o)
}

// putBack writes the hold of a link that exists, in case it was released.
func (n *Node) putBack(u use) error {
	if u.Hold == "" {
		return nil
	}
	return errors.Join(n.beatIn(u.Source), mark(u.Holds.join(u.Hold)))
}

// hold takes the volume's hold. As on Linux, a registered folder has one only if it is a subDir with one writer, and
// goes without if the store cannot be written.
func (n *Node) hold(ctx context.Context, o order, u *use, firstSeen map[string]time.Time) error {
	if o.subject.Ours {
		e, err := openEntry(o.source, o.subject.Entry)
		if err != nil {
			return err
		}
		return n.claim(ctx, o, e, u, firstSeen)
	}
	if !o.subject.NeedsHold(o.Access) {
		return nil
	}
	if n.blind(o.source) && n.Host.Leads(ctx, o.Staging) {
		n.Log.Warn(layout.Unguarded, "volume", o.ID, "error", "the plugin's container cannot open the share; run it with --host-process")
		return nil
	}
	e, err := registeredEntry(o)
	if volume.KindOf(err) == volume.Refused {
		n.Log.Warn(layout.Unguarded, "volume", o.ID, "error", err)
		return nil
	}
	if err != nil {
		return err
	}
	if err = n.claim(ctx, o, e, u, firstSeen); errors.Is(err, fs.ErrPermission) { // another login made the folder of holds
		n.Log.Warn(layout.Unguarded, "volume", o.ID, "error", err)
		u.Holds, u.Hold, err = "", "", nil
	}
	return err
}

func (n *Node) claim(ctx context.Context, o order, e entry, u *use, firstSeen map[string]time.Time) error {
	kind, err := e.WriterKind(o.Access, o.subject.Keys)
	if err != nil {
		return err
	}
	h, dir := n.holder.Hold(n.NodeID, u.Path, kind, n.silence()), e.dir.join(layout.HoldsDir)
	own, err := n.ownHolds(ctx, dir)
	if err == nil && o.Access == volume.SingleMountWriter {
		err = h.CheckSoleMount(e.String(), own)
	}
	// Every rival has seen a hold that this node has already, so then an old listing does no harm.
	if err == nil && !slices.ContainsFunc(own, func(other layout.Hold) bool { return other.Kind == kind }) {
		err = n.checkFresh(dir)
	}
	if err != nil {
		return err
	}
	u.Holds, u.Hold = dir, h.String()
	if err := n.ledger.save(*u); err != nil {
		return err
	}
	if err = n.beatIn(o.source); err == nil {
		if err = mark(dir.join(u.Hold)); errors.Is(err, fs.ErrNotExist) {
			return layout.ErrSealed(e.String())
		}
	}
	if err == nil || errors.Is(err, fs.ErrPermission) { // one that may not write its own still heeds others'
		if rival := n.checkRivals(e, h, firstSeen); rival != nil {
			return rival
		}
	}
	return err
}

// ownHolds returns this node's holds in dir, after dropping those that are over, which would count as rivals.
func (n *Node) ownHolds(ctx context.Context, dir remote) (own []layout.Hold, err error) {
	for _, u := range n.ledger.find(func(u use) bool { return u.Holds == dir }) {
		if err := n.finish(ctx, u); err != nil {
			return nil, err
		}
		if u, noted := n.ledger.get(u); noted {
			own = append(own, layout.ParseHolds([]string{u.Hold})...)
		}
	}
	return own, nil
}
