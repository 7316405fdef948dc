package windows

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Everything in this file runs under the server's lock.

// hostPatience bounds a request to the host. It is longer than any call, so that a mapping is seen to its end.
const hostPatience = 3 * time.Minute

func (n *Node) hostContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(n.life, hostPatience)
}

// current reports whether the use is from since the host last started. No mapping outlives a reboot.
func (n *Node) current(u use) bool { return u.Boot == n.holder.Boot() }

// users returns the uses that a root's mapping stays for.
func (n *Node) users(root remote) []use {
	return n.ledger.find(func(u use) bool { return n.current(u) && u.Source.root() == root })
}

// connect notes the use and maps its root, unless the account is at odds with the host's login to that server.
func (n *Node) connect(ctx context.Context, u *use, account smb.Account) (err error) {
	root := u.Source.root()
	u.User = strings.ToLower(account.User)
	if u.Proof, err = n.ledger.proof(account.Password); err != nil {
		return err
	}
	if err := n.checkLogin(ctx, *u, account.Stores); err != nil {
		if !n.retire(ctx, root.server()) {
			return err
		}
		return n.connect(ctx, u, account)
	}
	inUse := len(n.users(root)) > 0
	if !inUse && len(n.strangers(*u, func(to remote) bool { return to.root() == root })) == 0 {
		if err := n.checkUnmapped(ctx, root); err != nil {
			return err
		}
	}
	if err := n.ledger.save(*u); err != nil {
		return err
	}
	if !inUse || !root.reachable() {
		err = n.Host.Map(ctx, root.String(), account)
	}
	if err == nil || inUse {
		n.accounts.set(string(root), account)
	}
	n.broken.set(string(root), err != nil && inUse)
	return err
}

// checkLogin is what Windows leaves undone: it lends a mapping to whoever names its share.
func (n *Node) checkLogin(ctx context.Context, u use, stores bool) error {
	server := u.Source.server()
	others := n.ledger.find(func(o use) bool { return n.current(o) && o.User != "" && o.Source.server() == server })
	if len(others) == 0 {
		return n.checkNoStranger(ctx, u)
	}
	switch {
	case others[0].User != u.User:
		return volume.Refused.Errorf("Windows allows one login to %s, and volume %.200s uses it as another user; give both the same credentials, or run them on different nodes",
			server, others[0].ID)
	// The secrets file is the operator's own word for the account, so a new password there is a rotation.
	case !stores && !slices.ContainsFunc(others, func(o use) bool { return o.Proof == u.Proof }):
		return volume.Refused.Errorf("Windows allows one login to %s, and volume %.200s uses it with another password; correct the secret, or if it has changed, drain the node",
			server, others[0].ID)
	}
	return nil
}

// checkNoStranger fails while a login to the server works that this plugin did not make.
func (n *Node) checkNoStranger(ctx context.Context, u use) error {
	server := u.Source.server()
	refuse := func(link string) error {
		return volume.Refused.Errorf("Windows allows one login to %s, and %s uses one that this plugin did not make and cannot compare; drain the node once", server, link)
	}
	for _, link := range n.strangers(u, func(to remote) bool { return to.server() == server }) {
		if n.Host.Leads(ctx, link) {
			return refuse(link)
		}
	}
	for _, o := range n.ledger.find(func(o use) bool { return n.current(o) && o.Ended && o.Source.server() == server }) {
		if o.Source.root().reachable() { // its link has gone, and its mapping has yet to
			return refuse(o.Path)
		}
	}
	return nil
}

// retire gives up a login that no link uses, and that stays only for holds which it could not drop, perhaps since its
// password has changed. They are then dropped like those from before a reboot. It reports whether the login is gone.
func (n *Node) retire(ctx context.Context, server string) bool {
	left := n.ledger.find(func(u use) bool { return n.current(u) && u.Source.server() == server })
	if len(left) == 0 || slices.ContainsFunc(left, func(u use) bool { return !u.Ended }) {
		return false
	}
	for _, u := range left {
		old := u
		old.Boot = "retired " + u.Hold
		if n.ledger.save(old) != nil || n.disconnect(ctx, u) != nil {
			return false
		}
	}
	return true
}

func (n *Node) checkUnmapped(ctx context.Context, root remote) error {
	mapped, err := n.Host.Mapped(ctx, root.String())
	if mapped {
		return volume.Refused.Errorf("%s is mapped on this host by something else, as a user that cannot be compared; remove that with Remove-SmbGlobalMapping, or use another node", root)
	}
	return err
}

// strangers lists the kubelet's other staging links that lead to a wanted place. They count even without a note, as
// those of another driver do, or those from before the data folder was lost.
func (n *Node) strangers(u use, wanted func(remote) bool) (links []string) {
	const name = "globalmount" // in <kubelet>/plugins/kubernetes.io/csi/<driver>/<volume>
	staging := u.Path
	if u.Staging != "" {
		staging = u.Staging
	}
	if filepath.Base(staging) != name {
		return nil
	}
	old := n.ledger.find(func(o use) bool { return !n.current(o) })
	for _, driver := range subfolders(filepath.Dir(filepath.Dir(filepath.Dir(staging)))) {
		for _, dir := range subfolders(driver) {
			link := filepath.Join(dir, name)
			leftOver := slices.ContainsFunc(old, func(o use) bool { return samePath(o.Path, link) })
			if to := linkTarget(link); to != "" && wanted(to) && !leftOver && !samePath(link, u.Path) {
				links = append(links, link)
			}
		}
	}
	return links
}

func subfolders(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// disconnect forgets a use, and removes the mapping if nothing else needs it.
func (n *Node) disconnect(ctx context.Context, u use) error {
	root := u.Source.root()
	if n.current(u) && len(n.users(root)) == 1 {
		if len(n.strangers(u, func(to remote) bool { return to.root() == root })) == 0 {
			if err := n.Host.Unmap(ctx, root.String()); err != nil {
				return err
			}
		}
		n.accounts.drop(string(root))
		n.broken.drop(string(root))
		n.health.drop(string(root))
	}
	n.ledger.remove(u)
	return nil
}

// repair maps a root again for its users. To map a root whose server is away, the host first removes its mapping.
func (n *Node) repair(ctx context.Context, root remote) error {
	account, known := n.accounts.get(string(root))
	if broken, _ := n.broken.get(string(root)); !broken || !known {
		return nil
	}
	err := n.Host.Map(ctx, root.String(), account)
	// Trying a refused password again would lock the account.
	n.broken.set(string(root), err != nil && !errors.Is(err, volume.Denied))
	return err
}
