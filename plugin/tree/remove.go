package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// removeWorkers is small because removal runs in the background, beside the tasks' own work.
	removeWorkers = 4
	// idlePasses is how often a tree may stay behind though nothing in it could be found to remove.
	idlePasses = 3
)

// Remove removes name in parent and everything below it, however deep. It follows no link, and stops with
// ErrMountPoint where something is mounted. A missing name is no error, and neither is another Remove at
// work on the same tree.
func Remove(ctx context.Context, parent Dir, name string) error {
	return RemoveCounting(ctx, parent, name, new(atomic.Int64))
}

// RemoveCounting is Remove, and adds one to removed for each file and folder as it goes.
func RemoveCounting(ctx context.Context, parent Dir, name string, removed *atomic.Int64) error {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return parent.fail("remove", name, unix.EINVAL)
	}
	mount, err := mountOf(parent)
	if err != nil {
		return parent.fail("remove", name, err)
	}
	// One pass may not be enough: a file server can skip entries of a folder that shrinks while it is
	// listed, and very deep folders are moved up for the next pass.
	for idle := 0; idle < idlePasses; {
		r := remover{mount: mount, removed: removed}
		if done, err := r.pass(ctx, parent, name); done || err != nil {
			return err
		}
		if !r.advanced.Load() {
			idle++
		}
	}
	return parent.fail("remove", name, unix.ENOTEMPTY)
}

type remover struct {
	mount    uint64
	root     *folder
	advanced atomic.Bool
	removed  *atomic.Int64
}

func (r *remover) pass(ctx context.Context, parent Dir, name string) (done bool, err error) {
	if err := context.Cause(ctx); err != nil {
		return false, err
	}
	r.root, err = r.take(parent.fd, nil, name)
	if r.root == nil {
		return true, parent.fail("remove", name, err)
	}
	r.root.name = filepath.Join(parent.path, name)
	w := walk{op: "remove", workers: removeWorkers, visit: r.visit, leave: r.leave}
	if err := w.run(ctx, r.root); err != nil {
		return false, err
	}
	done, err = r.rmdir(parent.fd, name)
	return done, parent.fail("remove", name, err)
}

func (r *remover) visit(_ context.Context, in *folder, name string) (*folder, error) {
	sub, err := r.take(in.fd, in, name)
	if sub == nil || sub.depth < sharedDepth {
		return sub, err
	}
	// Moving the rest up to the top bounds descriptors and memory at any depth.
	sub.close()
	return nil, r.note(unix.Renameat(in.fd, name, r.root.fd, rand.Text()))
}

// take unlinks name, or opens it if it is a folder.
func (r *remover) take(dir int, in *folder, name string) (*folder, error) {
	refused := r.unlink(dir, name, 0)
	if refused == nil {
		return nil, nil
	}
	n, err := pinWithin(r.mount, dir, name)
	if err != nil {
		return nil, r.note(err)
	}
	defer n.close()
	if n.kind() != unix.S_IFDIR {
		return nil, refused
	}
	if n.perm()&0o700 != 0o700 {
		// If this fails and it mattered, the next step says so.
		_ = unix.Chmod(procPath(n.fd), n.perm()|0o700)
	}
	sub, err := openFolder(&n, in, name)
	if gone(err) {
		return nil, nil
	}
	return sub, err
}

func (r *remover) leave(_ context.Context, f *folder) error {
	if f.parent == nil {
		return nil
	}
	// An SMB server keeps a folder for as long as it is open.
	f.node.close()
	f.fd = -1
	_, err := r.rmdir(f.parent.fd, f.name)
	return err
}

// rmdir leaves a folder that is not empty for the next pass.
func (r *remover) rmdir(dir int, name string) (removed bool, err error) {
	err = r.unlink(dir, name, unix.AT_REMOVEDIR)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

func (r *remover) unlink(dir int, name string, flags int) error {
	err := uninterrupted(func() error { return unix.Unlinkat(dir, name, flags) })
	if err == nil {
		r.removed.Add(1)
	}
	return r.note(err)
}

// note records a step that worked, and forgives one that someone else took first.
func (r *remover) note(err error) error {
	if err == nil {
		r.advanced.Store(true)
	}
	if gone(err) {
		return nil
	}
	return err
}
