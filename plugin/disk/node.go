package disk

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/loop"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Node mounts disks on this host.
type Node struct {
	// Loops are this host's loop devices.
	Loops loop.Table

	opts        share.Options
	keys        config.Keys
	connector   Connector
	notes       *notes
	binder      mount.Binder
	propagation mount.Propagation
	targets     volume.Locks
	// staged holds each stage's secrets by its volume and path, since Kubernetes sends them with the stage alone.
	staged sync.Map
	// freezing is held for reading while a file system is frozen.
	freezing sync.RWMutex
	life     context.Context
	close    context.CancelFunc
}

var (
	_ volume.Node   = (*Node)(nil)
	_ volume.Grower = (*Node)(nil)
)

// NewNode returns a node. It touches no device.
func NewNode(opts share.Options, connector Connector) (*Node, error) {
	n := &Node{
		opts: opts, keys: opts.Backend.AllKeys(), connector: connector,
		notes:  &notes{dir: filepath.Join(opts.StateDir, "disks"), byLink: map[string]note{}, byID: map[string][]string{}},
		binder: mount.Binder{Scratch: filepath.Join(opts.StateDir, "disks", "scratch")},
	}
	if err := os.MkdirAll(n.binder.Scratch, 0o700); err != nil {
		return nil, fmt.Errorf("cannot use --data-dir: %w; run as root, or name a folder that can be written", err)
	}
	n.life, n.close = context.WithCancel(context.Background())
	n.notes.load()
	return n, nil
}

// Start begins releasing the devices whose mounts went without an unpublish.
func (n *Node) Start() {
	n.binder.ClearScratch()
	go pace.Every(n.life, func() time.Duration {
		return 3 * layout.BeatEvery(n.opts.Config.Current().Duration(config.TakeoverAfter))
	}, n.sweep)
}

// Close ends the background work, and waits until no file system is frozen. It unmounts nothing.
func (n *Node) Close() {
	n.close()
	n.freezing.Lock()
}

var errNoAnswer = volume.TimedOut.Errorf("the disk did not answer in time; check that its server is up, and whether a copy of it is running")

// with runs task under a link's lock. A system call on a dead disk cannot be interrupted, so the caller may stop
// waiting, but the task keeps the lock until it ends. That leaves at most one thread waiting for each disk.
func (n *Node) with(ctx context.Context, link string, task func(*connection) error) error {
	c, err := n.notes.lock(ctx, link)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		_, err := pace.Recovered(func() (struct{}, error) {
			if err := n.thawIfLeft(c); err != nil {
				return struct{}{}, err
			}
			return struct{}{}, task(c)
		})
		c.unlock()
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done: // a task that heeds ctx knows the cause
		return err
	case <-time.After(200 * time.Millisecond):
		return errNoAnswer
	}
}

// Mounts lists what this node has published.
func (n *Node) Mounts() (all []volume.Mount) {
	for _, note := range n.notes.all() {
		for _, u := range note.Uses {
			all = append(all, u.Mount)
		}
	}
	return all
}

// Links lists those whose devices this node may have connected.
func (n *Node) Links() (all []string) {
	for _, note := range n.notes.all() {
		all = append(all, note.Link)
	}
	return all
}

func (n *Node) live(u use) bool {
	_, _, occupied := occupant(n.opts.Orchestrator.HostPath(u.Target))
	return occupied
}

// withUse runs task on the volume's device, if it is published on path or was staged there.
func (n *Node) withUse(ctx context.Context, id, path string, task func(*connection, use) error) error {
	note, u, err := n.useAt(id, path)
	if err != nil {
		return err
	}
	return n.with(ctx, note.Link, func(c *connection) error { return task(c, u) })
}

func (n *Node) useAt(id, path string) (note, use, error) {
	for _, note := range n.notes.of(id) {
		for _, u := range note.Uses {
			if u.ID == id && (u.Target == path || u.Staging == path) && n.live(u) {
				return note, u, nil
			}
		}
	}
	return note{}, use{}, volume.NotFound.Errorf("volume %.200q is not mounted on %s; give the path that it was published on", id, path)
}

// connected returns the device that a link leads to.
func (n *Node) connected(link string) (device, error) {
	name, err := n.connector.Find(link)
	if err != nil {
		return device{}, err
	}
	if name == "" {
		return device{}, volume.NotFound.Errorf("the volume's device has gone; stop its allocations on this node, and start them again")
	}
	return deviceNamed(name)
}

// Stats returns the room in a mounted file system, or the size of a raw device. Neither asks the disk.
func (n *Node) Stats(_ context.Context, id, path string) (volume.Stats, error) {
	note, u, err := n.useAt(id, path)
	if err != nil {
		return volume.Stats{}, err
	}
	if !u.Block {
		var info unix.Statfs_t
		err := unix.Statfs(n.opts.Orchestrator.HostPath(u.Target), &info)
		return share.StatsOf(&info), err
	}
	d, err := n.connected(note.Link)
	return volume.Stats{Bytes: d.size()}, err
}

// Grow makes the kernel see a disk's new size, and its file system fill it.
func (n *Node) Grow(ctx context.Context, id, path string, wanted volume.Size) (int64, error) {
	grown := make(chan int64, 1)
	err := n.withUse(ctx, id, path, func(c *connection, u use) error {
		d, err := n.connected(c.Link)
		if err == nil {
			err = Persist(ctx, func() error { return n.rescan(ctx, c, d, wanted.Min) })
		}
		if grown <- max(d.size(), wanted.Min); err != nil || u.Block || !n.writing(c) {
			return err // a reader's file system grows when it is next mounted for writing
		}
		return n.withJoined(d, mounted.grow)
	})
	if err != nil {
		return 0, err
	}
	return <-grown, nil
}

func (n *Node) rescan(ctx context.Context, c *connection, d device, least int64) error {
	if err := n.connector.Rescan(ctx, c.Link); err != nil {
		return err
	}
	if size := d.size(); size < least&^(block-1) {
		return volume.Unreachable.Errorf("the device %s has %d bytes and not yet %d; check that its server has grown it", d.path, size, least)
	}
	if view := n.Loops.Over(d.number); c.Raw && view != "" {
		return loop.Rescan(view)
	}
	return nil
}
