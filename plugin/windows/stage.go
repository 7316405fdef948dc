package windows

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// order is a checked request.
type order struct {
	volume.MountRequest
	subject layout.Subject
	source  remote
	subDir  string
	account smb.Account
	// noLogin says why account cannot be used. Kubernetes sends secrets with the stage alone, so that may not matter.
	noLogin error
}

func (n *Node) order(req volume.MountRequest) (o order, err error) {
	if req.Block {
		return o, volume.Invalid.Errorf("an SMB volume is a folder and cannot be a block device; use the volume mode Filesystem")
	}
	o.MountRequest = req
	o.Staging, o.Target = withDrive(req.Staging), withDrive(req.Target)
	if o.subject, err = n.finder.Subject(req.Ref, req.Flags); err != nil {
		return o, err
	}
	share, err := smb.Settle(o.subject.Settings)
	if err != nil {
		return o, err
	}
	if err := n.checkHonoured(o, share); err != nil {
		return o, err
	}
	if o.source, err = remoteOf(share.Source); err != nil {
		return o, err
	}
	o.account, o.noLogin = share.Account()
	o.subDir, err = registeredFolder(o.subject.Keys.Text(layout.KeySubDir))
	return o, err
}

// checkHonoured refuses what a link or a mapping cannot give. Other mount options tune Linux's client, and are passed over.
func (n *Node) checkHonoured(o order, share smb.Share) error {
	port, _ := share.Options.Get("port")
	security, _ := share.Options.Get("sec")
	switch {
	case o.ReadOnly || !o.Access.Writes() || o.subject.Flags.ReadOnly():
		return volume.Invalid.Errorf("Windows cannot make a volume read-only, and would let the pod write; " +
			"ask for a writable volume, and set readOnly in the container's volumeMounts or use an account that may only read")
	case o.subject.Flags.NoExec() || share.Options.Has("snapshot"):
		return volume.Invalid.Errorf("Windows cannot honour the mount options noexec and snapshot; remove them, or run the pod on Linux")
	case port != "" && port != "445":
		return volume.Invalid.Errorf("Windows connects to port 445 alone; remove the mount option port, or run the pod on Linux")
	case !n.Privacy && (share.Options.Has("seal", "sign") || strings.HasSuffix(security, "i")):
		return volume.Invalid.Errorf("the mount options ask for encryption or signing, and the plugin has --require-privacy=false; remove one or the other")
	}
	return nil
}

// Stage maps the share, and links the staging path to the volume's folder.
func (n *Node) Stage(ctx context.Context, req volume.MountRequest) error {
	o, err := n.order(req)
	if err != nil {
		return err
	}
	return n.work(ctx, o.source.server(), func() error {
		_, err := n.stage(ctx, o)
		return err
	})
}

// stage runs under the server's lock. call says whether anyone still waits for it.
func (n *Node) stage(call context.Context, o order) (use, error) {
	ctx, cancel := n.hostContext()
	defer cancel()
	u := use{ID: o.ID, Path: o.Staging, Source: o.source, Boot: n.holder.Boot()}
	old, noted := n.ledger.get(u)
	if noted && old.Source != u.Source {
		return u, volume.Exists.Errorf("the volume is staged on %s from %s; unstage it first", u.Path, old.Source)
	}
	if err := n.checkPath(ctx, u); err != nil {
		return u, err
	}
	if old.User == "" && n.adopts(ctx, o, u) {
		return u, n.ledger.save(u)
	}
	if o.noLogin != nil {
		return u, o.noLogin
	}
	err := n.connect(ctx, &u, o.account)
	if err == nil {
		err = n.linkFolder(call, ctx, o, u, noted && !old.Ended)
	}
	if err != nil && (!noted || old.Ended) {
		n.abandon(ctx, u)
	}
	return u, err
}

// adopts reports whether the staging path is a working link to this very folder, which another driver made with a
// login that is not known. The volume then goes on using it.
func (n *Node) adopts(ctx context.Context, o order, u use) bool {
	to := linkTarget(u.Path)
	known := n.ledger.find(func(other use) bool { return n.current(other) && other.User != "" && other.Source.root() == to.root() })
	if to == "" || len(known) > 0 && o.noLogin == nil || !n.Host.Leads(ctx, u.Path) {
		return false
	}
	folder, err := n.folder(o)
	return err == nil && strings.EqualFold(string(to), string(folder))
}

func (n *Node) linkFolder(call, ctx context.Context, o order, u use, linked bool) error {
	folder, err := n.folder(o)
	if err != nil {
		return err
	}
	if linked && n.Host.Leads(ctx, u.Path) {
		if to := linkTarget(u.Path); to != "" && !strings.EqualFold(string(to), string(folder)) {
			return volume.Exists.Errorf("the volume is staged on %s from %s; unstage it first", u.Path, to)
		}
		return nil
	}
	if err := n.link(call, ctx, u, folder, func() error { return n.Host.LinkRemote(ctx, u.Path, folder.String(), o.account) }); err != nil {
		n.broken.set(string(u.Source.root()), volume.KindOf(err) == volume.Unreachable)
		return err
	}
	return nil
}

// checkPath refuses a path that has another volume's link.
func (n *Node) checkPath(ctx context.Context, u use) error {
	for _, other := range n.ledger.find(func(o use) bool { return n.current(o) && !o.Ended && o.ID != u.ID && samePath(o.Path, u.Path) }) {
		there, err := n.Host.Exists(ctx, u.Path)
		if err != nil {
			return err
		}
		if there {
			return volume.Exists.Errorf("%s is taken by volume %.200s; give each volume a path of its own", u.Path, other.ID)
		}
		n.ledger.end(other)
	}
	return nil
}

// link makes a link, and fails unless it leads to the folder.
func (n *Node) link(call, ctx context.Context, u use, folder remote, create func() error) error {
	err := n.replace(call, ctx, u, create)
	if err == nil && !n.Host.Leads(ctx, u.Path) {
		return volume.NotFound.Errorf("the host cannot open %s; check that the server is up and has this folder", folder)
	}
	return err
}

// replace puts a new link in the place of an old one, or of the empty folder that the kubelet makes.
func (n *Node) replace(call, ctx context.Context, u use, create func() error) error {
	unlock, err := n.paths.Lock(call, strings.ToLower(u.Path))
	if err != nil {
		return err
	}
	defer unlock()
	if call.Err() != nil {
		return call.Err() // the caller has been told that this failed, and may have cleaned up
	}
	if err := n.unlink(ctx, u.Path); err != nil {
		return err
	}
	if err := n.ledger.save(u); err != nil { // an unpublish may have ended it meanwhile
		return err
	}
	if err := create(); err != nil {
		return fmt.Errorf("cannot link %s: %w", u.Path, err)
	}
	return nil
}

// withDrive completes a path of the kubelet's, whose default folder is \var\lib\kubelet.
func withDrive(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return cmp.Or(os.Getenv("SystemDrive"), "C:") + path
}

func samePath(a, b string) bool { return strings.EqualFold(a, b) }
