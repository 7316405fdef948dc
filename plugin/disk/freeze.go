package disk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// writing reports whether the disk's file system is mounted for writing here.
func (n *Node) writing(c *connection) bool {
	return slices.ContainsFunc(c.Uses, func(u use) bool { return !u.Block && !u.ReadOnly && n.live(u) })
}

// withJoined runs do on a file system that is mounted already.
func (n *Node) withJoined(d device, do func(mounted) error) error {
	c, err := d.look()
	if err != nil {
		return err
	}
	if c.fs == nil {
		return notBlank(d, "nothing at its start")
	}
	return n.withMounted(d, c, nil, false, do)
}

// stillness is what this node's tasks do to a disk during a copy.
type stillness int

const (
	idle   stillness = iota
	frozen           // their writes wait, and the file system is as clean as after an unmount
	moving           // they have the device itself, and may write to it
)

// quiet runs do when all that this node's tasks have written to the volume is on its disk.
func (n *Node) quiet(ctx context.Context, id string, do func(stillness) error) error {
	notes := n.notes.of(id)
	if len(notes) == 0 {
		return do(idle)
	}
	c, err := n.notes.lock(ctx, notes[len(notes)-1].Link)
	if err != nil {
		return err
	}
	unlock := sync.OnceFunc(c.unlock)
	defer unlock()
	d, err := n.connected(c.Link)
	switch {
	case errors.Is(err, volume.NotFound):
	case err != nil:
		return err
	case n.writing(c):
		return n.withJoined(d, func(m mounted) error { return n.whileFrozen(c, m, func() error { return do(frozen) }) })
	case slices.ContainsFunc(c.Uses, func(u use) bool { return u.writesRaw() && n.live(u) }):
		if err := d.flush(); err != nil {
			return err
		}
		return do(moving)
	}
	unlock()
	return do(idle)
}

func (n *Node) whileFrozen(c *connection, m mounted, do func() error) error {
	n.freezing.RLock()
	defer n.freezing.RUnlock()
	left := c.Frozen
	c.Frozen = true
	if err := c.save(); err != nil {
		return err
	}
	switch err := m.request(freeze); {
	case errors.Is(err, unix.EBUSY) && !left: // an operator has frozen it, and will thaw it
		c.Frozen = false
		return errors.Join(c.save(), do())
	case err != nil && !errors.Is(err, unix.EBUSY):
		return errors.Join(fmt.Errorf("cannot freeze the file system for a copy: %w", err), c.thaw(m))
	}
	return errors.Join(do(), c.thaw(m))
}

func (m mounted) request(code uint) error {
	return m.ioctl(func(fd uintptr) error { return unix.IoctlSetInt(int(fd), code, 0) })
}

func (c *connection) thaw(m mounted) error {
	if err := m.request(thaw); err != nil && !errors.Is(err, unix.EINVAL) { // EINVAL: it is not frozen
		return fmt.Errorf("cannot thaw the file system after a copy: %w", err)
	}
	c.Frozen = false
	_ = c.save() // thawing once more does no harm
	return nil
}

// thawIfLeft thaws the file system that a killed process was copying.
func (n *Node) thawIfLeft(c *connection) error {
	if !c.Frozen {
		return nil
	}
	d, err := n.connected(c.Link)
	if err != nil || !d.claimed() {
		c.Frozen = false
		return nil
	}
	return n.withJoined(d, c.thaw)
}
