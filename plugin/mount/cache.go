//go:build linux

package mount

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Remote is a file system that has to be mounted before its folders can be bound.
type Remote interface {
	// Identity holds all that makes two mounts differ: the source, the options and the credentials.
	Identity() string
	// Mount mounts it on target. The cache makes one attempt at a time for each identity.
	Mount(ctx context.Context, target string) error
}

// Cache keeps one mount for each identity. The kernel is its only record, so a new process finds the mounts again.
type Cache struct {
	dir   string
	salt  string
	locks volume.Locks
	// dirMount is the number of the mount that dir is on, or 0 until that is known.
	dirMount atomic.Int64

	mu       sync.Mutex
	used     map[string]time.Time
	failures map[string]failure
}

type failure struct {
	at  time.Time
	err error
}

// failureLasts lets a burst of calls share one failed attempt, so that a wrong password does not lock an account.
const failureLasts = 2 * time.Second

// NewCache keeps its mounts in dir. The salt is a lasting secret, which keeps the names of the mount points from
// giving credentials away.
func NewCache(dir, salt string) *Cache {
	return &Cache{dir: dir, salt: salt, used: map[string]time.Time{}, failures: map[string]failure{}}
}

// Key names the mount of remote.
func (c *Cache) Key(remote Remote) string { return volume.Digest(c.salt, remote.Identity()) }

// Point is where the mount of that key is, if there is one.
func (c *Cache) Point(key string) string { return filepath.Join(c.dir, key) }

// Find returns the root of the mount of that key, if it is mounted.
func (c *Cache) Find(key string) (tree.Dir, bool) {
	path := filepath.Join(c.dir, key)
	root, err := tree.Open(path)
	if err != nil {
		if volume.KindOf(err) == volume.Unreachable {
			detach(path)
		}
		return root, false
	}
	// The handle is checked rather than the path, so that an unmount in between cannot pass off the bare folder.
	own, err := idOf(root.FD())
	if parent, parentErr := c.under(); err != nil || parentErr != nil || own == parent {
		root.Close()
		return root, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used[key] = time.Now()
	return root, true
}

// under returns the number of the mount that the bare mount points are on.
func (c *Cache) under() (int, error) {
	if id := c.dirMount.Load(); id != 0 {
		return int(id), nil
	}
	id, err := idAt(c.dir, 0)
	c.dirMount.Store(int64(id))
	return id, err
}

// Open returns the root of remote, which it mounts if need be.
func (c *Cache) Open(ctx context.Context, remote Remote) (tree.Dir, error) {
	key := c.Key(remote)
	if root, ok := c.Find(key); ok {
		return root, nil
	}
	unlock, err := c.locks.Lock(ctx, key)
	if err != nil {
		return tree.Dir{}, err
	}
	defer unlock()
	if root, ok := c.Find(key); ok {
		return root, nil
	}
	if err := c.mount(ctx, key, remote); err != nil {
		return tree.Dir{}, err
	}
	if root, ok := c.Find(key); ok {
		return root, nil
	}
	return tree.Dir{}, volume.Unreachable.Errorf("the mount went stale as soon as it was made; check the server's exports")
}

func (c *Cache) mount(ctx context.Context, key string, remote Remote) error {
	c.mu.Lock()
	last := c.failures[key]
	c.mu.Unlock()
	if time.Since(last.at) < failureLasts {
		return last.err
	}
	path := filepath.Join(c.dir, key)
	c.dirMount.Store(0) // the folder may have been made anew, on another mount
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	err := remote.Mount(ctx, path)
	if err == nil {
		return nil
	}
	_ = unix.Rmdir(path)
	if ctx.Err() == nil {
		c.mu.Lock()
		c.failures[key] = failure{time.Now(), err}
		c.mu.Unlock()
	}
	return err
}

// Discard detaches the mount that root is on, unless another has taken its place. Binds made from it stay.
func (c *Cache) Discard(ctx context.Context, key string, root tree.Dir) {
	unlock, err := c.locks.Lock(ctx, key)
	if err != nil {
		return
	}
	defer unlock()
	path := filepath.Join(c.dir, key)
	broken, _ := idOf(root.FD())
	if current, err := idAt(path, 0); err != nil || current == broken {
		detach(path)
	}
}

// DropIdle unmounts what has not been used for the given time, is not open and is not in keep.
func (c *Cache) DropIdle(ctx context.Context, idle time.Duration, keep map[string]bool) {
	entries, _ := os.ReadDir(c.dir)
	c.mu.Lock()
	clear(c.failures)
	c.mu.Unlock()
	for _, entry := range entries {
		key := entry.Name()
		c.mu.Lock()
		if c.used[key].IsZero() {
			c.used[key] = time.Now() // an earlier process made it
		}
		due := time.Since(c.used[key]) >= idle && !keep[key]
		c.mu.Unlock()
		if due {
			c.drop(ctx, key)
		}
	}
}

func (c *Cache) drop(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(ctx, 2*busyFor)
	defer cancel()
	unlock, err := c.locks.Lock(ctx, key)
	if err != nil {
		return
	}
	defer unlock()
	path := filepath.Join(c.dir, key)
	if err := unmount(ctx, path, unix.UMOUNT_NOFOLLOW); err == nil || errors.Is(err, unix.EINVAL) {
		_ = unix.Rmdir(path)
		c.mu.Lock()
		delete(c.used, key)
		c.mu.Unlock()
	}
}
