package windows

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// releasePatience is how long a call waits for a hold and a mapping to go. After that they go in the background.
const releasePatience = 3 * time.Second

// Unpublish removes the target's link, whatever state its server is in.
func (n *Node) Unpublish(ctx context.Context, id, target string) error {
	return n.release(ctx, id, withDrive(target))
}

// Unstage removes the staging link, and with the share's last user its mapping.
func (n *Node) Unstage(ctx context.Context, id, staging string) error {
	staging = withDrive(staging)
	for _, u := range n.ledger.find(func(u use) bool { return n.current(u) && !u.Ended && u.ID == id && samePath(u.Staging, staging) }) {
		there, err := n.Host.Exists(ctx, u.Path)
		if err != nil {
			return err
		}
		if there {
			return volume.Refused.Errorf("the volume is still published on %s, which leads through the staging path; unpublish it first", u.Path)
		}
	}
	return n.release(ctx, id, staging)
}

func (n *Node) release(ctx context.Context, id, path string) error {
	ended, err := n.endLink(ctx, id, path)
	if err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	for _, u := range ended {
		if err := n.finishAll(brief, u.Source.server(), []use{u}); err != nil {
			n.Log.Warn("unlinked, but cannot drop the hold or the mapping yet", "volume", id, "error", err)
		}
	}
	return nil
}

// endLink removes a volume's link and returns its notes. Nothing in it waits for a server.
func (n *Node) endLink(ctx context.Context, id, path string) ([]use, error) {
	unlock, err := n.paths.Lock(ctx, strings.ToLower(path))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if n.linkedForAnother(use{ID: id, Path: path, Boot: n.holder.Boot()}) {
		return nil, nil // this volume is not there
	}
	notes, to := n.ledger.find(func(u use) bool { return u.ID == id && samePath(u.Path, path) }), linkTarget(path)
	if err := n.unlink(ctx, path); err != nil {
		return nil, err
	}
	for _, u := range notes {
		n.ledger.end(u)
	}
	// A link from before this plugin's time was a user of its mapping all the same.
	if stranger := (use{ID: id, Path: path, Source: to, Boot: n.holder.Boot(), Ended: true}); len(notes) == 0 && to != "" && n.ledger.save(stranger) == nil {
		notes = append(notes, stranger)
	}
	return notes, nil
}

func (n *Node) linkedForAnother(u use) bool {
	return len(n.ledger.find(func(o use) bool {
		return n.current(o) && !o.Ended && samePath(o.Path, u.Path) && (o.ID != u.ID || o.Boot != u.Boot)
	})) > 0
}

// unlink removes a link or an empty folder. The caller has the path's lock.
func (n *Node) unlink(ctx context.Context, path string) error {
	if there, err := n.Host.Exists(ctx, path); err != nil || !there {
		return err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		return volume.Refused.Errorf("%s is a file, which Pannier does not remove; move it away", path)
	}
	if err := n.Host.Remove(ctx, path); err != nil {
		return fmt.Errorf("cannot remove %s: %w; if it is a folder with files in it, move them away", path, err)
	}
	return nil
}

// abandon undoes a stage or a publish that failed, under the server's lock. The sweep does what it cannot.
func (n *Node) abandon(ctx context.Context, u use) {
	if _, noted := n.ledger.get(u); !noted {
		return
	}
	if _, err := n.endLink(ctx, u.ID, u.Path); err != nil {
		n.Log.Debug("cannot clear the path of a call that failed", "volume", u.ID, "error", err)
	}
	n.ledger.end(u)
	if err := n.finish(ctx, u); err != nil {
		n.Log.Warn("cannot drop the hold or the mapping of a call that failed yet", "volume", u.ID, "error", err)
	}
}

func (n *Node) finishAll(call context.Context, server string, uses []use) error {
	return n.work(call, server, func() (err error) {
		ctx, cancel := n.hostContext()
		defer cancel()
		for _, u := range uses {
			if failed := n.finish(ctx, u); failed != nil {
				err = failed
			}
		}
		return err
	})
}

// finish drops the hold and the mapping of a use if its link is gone. It runs under the server's lock, so no call
// is half done.
func (n *Node) finish(ctx context.Context, u use) error {
	u, noted := n.ledger.get(u)
	if !noted {
		return nil
	}
	if !u.Ended {
		if over, err := n.over(ctx, u); err != nil || !over {
			return err
		}
		n.ledger.end(u)
	}
	var err error
	switch {
	case u.Hold == "":
	case len(n.users(u.Source.root())) > 0:
		err = dropHold(u)
	default:
		err = n.dropOldHold(ctx, u)
	}
	if err != nil {
		return err
	}
	return n.disconnect(ctx, u)
}

// over reports whether the use's link is gone. It removes a link from before a reboot, which would pass for a mount,
// and lead to the volume again without a hold once its share was mapped.
func (n *Node) over(ctx context.Context, u use) (bool, error) {
	if n.current(u) {
		there, err := n.Host.Exists(ctx, u.Path)
		return !there, err
	}
	unlock, err := n.paths.Lock(ctx, strings.ToLower(u.Path))
	if err != nil {
		return false, err
	}
	defer unlock()
	if n.linkedForAnother(u) {
		return true, nil
	}
	return true, n.unlink(ctx, u.Path)
}

// errNoWay leaves a hold to the next time that its share is mapped.
var errNoWay = errors.New("its share is not mapped, and the secrets file has no login that works for it; it goes when a volume of that share is next staged, or with `pannier release`")

// dropOldHold maps a share for as long as it takes to drop a hold from before a reboot.
func (n *Node) dropOldHold(ctx context.Context, u use) error {
	root := string(u.Source.root())
	account, found := n.storesAccount(u.Source)
	if denied, _ := n.denied.get(root); denied || !found {
		return errNoWay
	}
	visit := use{ID: u.ID + " (its old hold)", Path: u.Path, Staging: u.Staging, Source: u.Source, Boot: n.holder.Boot(), Ended: true}
	err := n.connect(ctx, &visit, account)
	n.denied.set(root, errors.Is(err, volume.Denied)) // trying again would lock the account
	if err == nil {
		err = dropHold(u)
	}
	return errors.Join(err, n.finish(ctx, visit))
}

// storesAccount returns the login that the secrets file has for a source.
func (n *Node) storesAccount(source remote) (account smb.Account, found bool) {
	for _, name := range n.Config.Current().StoreNames() {
		place, err := n.finder.Follow(name, nil, nil, nil)
		if err != nil {
			continue
		}
		share, err := smb.Settle(place.Settings)
		if at, _ := remoteOf(share.Source); err == nil && at == source {
			account, err = share.Account()
			return account, err == nil
		}
	}
	return account, false
}

// sweep finishes the uses whose links went without a call, by a crash, a reboot or an operator's hand, and those that
// a dead server held up.
func (n *Node) sweep() {
	byServer := map[string][]use{}
	for _, u := range n.ledger.find(func(use) bool { return true }) {
		byServer[u.Source.server()] = append(byServer[u.Source.server()], u)
	}
	for server, uses := range byServer {
		n.chores.Once("sweep "+server, func() {
			if err := n.finishAll(n.life, server, uses); errors.Is(err, errNoWay) {
				n.Log.Debug("cannot drop a hold yet", "server", server, "error", err)
			} else if err != nil && n.life.Err() == nil {
				n.Log.Warn("cannot drop a hold or a mapping yet", "server", server, "error", err)
			}
		})
	}
}
