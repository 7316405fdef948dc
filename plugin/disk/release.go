package disk

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// releasePatience is how long an unpublish waits for the device to go. After that it is released in the background.
const releasePatience = 3 * time.Second

// Unpublish unmounts the target, whatever is mounted there, and releases the device if that was its last user.
func (n *Node) Unpublish(ctx context.Context, id, target string) error {
	path := n.opts.Orchestrator.HostPath(target)
	unlock, err := n.targets.Lock(ctx, path)
	if err != nil {
		return err
	}
	written := n.writeOut(id, target)
	err = vacate(ctx, path)
	if unlock(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	select {
	case <-written:
	case <-ctx.Done():
	}
	for _, note := range n.notes.of(id) {
		_ = n.with(ctx, note.Link, func(c *connection) error { n.tidy(c); return nil }) // an unstage reports what is left
	}
	return nil
}

// writeOut logs the writes that a file system cannot get onto its disk, of which an unmount says nothing. It works on
// a bind of its own, so that a dead disk does not keep the target busy.
func (n *Node) writeOut(id, target string) (done <-chan struct{}) {
	written := make(chan struct{})
	own := -1
	if _, u, err := n.useAt(id, target); err == nil && !u.Block && !u.ReadOnly {
		own, _ = unix.OpenTree(unix.AT_FDCWD, n.opts.Orchestrator.HostPath(target), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	}
	go func() {
		defer close(written)
		if own < 0 { // nothing to write, or a kernel before 5.2, whose syncfs reports no errors either
			return
		}
		defer unix.Close(own)
		root, err := unix.Openat(own, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = errors.Join(unix.Syncfs(root), unix.Close(root))
		}
		if err != nil {
			n.opts.Log.Error("writes that the task had not synced are lost; check that the disk's store has room and its server is up", "volume", id, "error", err)
		}
	}()
	return written
}

// Unstage leaves a device that is still published alone. Otherwise it fails until the device is released, since the
// controller cuts the node off next.
func (n *Node) Unstage(ctx context.Context, id, staging string) error {
	n.staged.Delete([2]string{id, staging})
	ctx, cancel := context.WithTimeout(ctx, n.opts.Config.Current().Duration(config.CallTimeout)/5)
	defer cancel()
	var failures []error
	for _, note := range n.notes.of(id) {
		if !slices.ContainsFunc(note.Uses, n.live) {
			failures = append(failures, Persist(ctx, func() error { return n.with(ctx, note.Link, n.release) }))
		}
	}
	return errors.Join(failures...)
}

func (n *Node) tidy(c *connection) {
	if err := n.release(c); err != nil && n.life.Err() == nil {
		n.opts.Log.Warn("cannot release a device yet", "volume", c.IDs, "error", err)
	}
}

// release forgets the uses that are over, and disconnects the device if the kernel shows no other.
func (n *Node) release(c *connection) error {
	if c.Uses = slices.DeleteFunc(c.Uses, func(u use) bool { return !n.live(u) }); len(c.IDs) == 0 {
		c.forget() // another process has released it
		return nil
	}
	c.notes.remember(c.note)
	if len(c.Uses) > 0 {
		_ = c.save() // a use that stays on disk is found to be over again
		return nil
	}
	// A call that has run out of time must still clean up after itself.
	ctx, cancel := context.WithTimeout(n.life, n.opts.Config.Current().Duration(config.CallTimeout))
	defer cancel()
	d, err := n.connected(c.Link)
	if err == nil {
		err = n.checkUnused(c, d)
	}
	if err == nil || errors.Is(err, volume.NotFound) {
		err = n.connector.Disconnect(ctx, c.Link)
	}
	if err == nil {
		c.forget()
	}
	return err
}

func (n *Node) checkUnused(c *connection, d device) error {
	if err := n.Loops.DetachOver(d.number); err != nil {
		return err
	}
	if c.Raw {
		if pid := d.openedBy(); pid != "" {
			return volume.Unreachable.Errorf("the device %s is still open in process %s, so it stays connected; end that process", d.path, pid)
		}
	}
	if d.claimed() {
		return volume.Unreachable.Errorf("the device %s is still being written out, or is mounted somewhere else, so it stays connected; "+
			"see `grep -l '%s ' /proc/*/mountinfo`", d.path, d.path)
	}
	return nil
}

// sweep releases the devices whose mounts went without an unpublish: by a reboot, a crash or an operator's umount.
func (n *Node) sweep() {
	n.notes.load()
	now, cancel := context.WithCancel(n.life)
	cancel() // a link that is locked is in good hands
	for _, note := range n.notes.all() {
		if !note.Frozen && len(note.Uses) > 0 && !slices.ContainsFunc(note.Uses, func(u use) bool { return !n.live(u) }) {
			continue
		}
		go func() { _ = n.with(now, note.Link, func(c *connection) error { n.tidy(c); return nil }) }()
	}
}
