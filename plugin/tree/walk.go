package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// MaxDepth is how many levels of folders Copy and Measure go down. Remove has no limit.
	MaxDepth = 2048
	// sharedDepth is the level from which one worker at a time goes on alone. Every level above a worker
	// holds descriptors, so this keeps a deep tree from costing MaxDepth of them for each worker.
	sharedDepth = 32
	// listBytes is how much of a listing is held in memory for each open folder.
	listBytes = 8 << 10
)

// ErrTooDeep is returned for a tree that has more than MaxDepth levels.
var ErrTooDeep = fmt.Errorf("folders are nested more than %d deep; flatten or remove them", MaxDepth)

// getdents is a variable so that tests can fail as a file server does.
var getdents = unix.Getdents

// folder is an open folder whose entries are handed out one at a time to any number of workers.
type folder struct {
	node
	parent *folder
	name   string
	depth  int
	// twin is the descriptor of the folder's copy, or -1.
	twin int
	// users counts the workers in the folder and its open subfolders. The last one out finishes it.
	users atomic.Int32

	mu     sync.Mutex
	names  []string
	listed bool
	// lost is why the listing ended, if the folder was removed meanwhile.
	lost error
}

// openFolder opens a pinned folder for listing.
func openFolder(pinned *node, parent *folder, name string) (*folder, error) {
	f := &folder{node: *pinned, parent: parent, name: name, twin: -1}
	if parent != nil {
		f.depth = parent.depth + 1
	}
	if f.depth > MaxDepth {
		return nil, ErrTooDeep
	}
	var err error
	if f.fd, err = openToRead(pinned.fd, ".", unix.O_DIRECTORY); err != nil {
		return nil, err
	}
	return f, nil
}

// openRoot opens d for listing and tells which mount it is on.
func openRoot(d Dir) (*folder, uint64, error) {
	n := node{fd: d.fd}
	if err := n.stat(unix.AT_STATX_FORCE_SYNC); err != nil {
		return nil, 0, err
	}
	mount, err := n.mountID()
	if err != nil {
		return nil, 0, err
	}
	root, err := openFolder(&n, nil, d.path)
	return root, mount, err
}

func (f *folder) close() {
	f.node.close()
	if f.twin >= 0 {
		_ = unix.Close(f.twin)
	}
}

// next returns a name that no worker has had yet, or "" at the end.
func (f *folder) next() (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.names) == 0 {
		if f.listed {
			return "", nil
		}
		if err := f.list(); err != nil {
			return "", err
		}
	}
	name := f.names[0]
	f.names = f.names[1:]
	return name, nil
}

func (f *folder) list() error {
	var buf [listBytes]byte
	n, err := getdents(f.fd, buf[:])
	switch {
	case errors.Is(err, unix.EINTR):
	case gone(err) && !removed(&f.node):
		// An SMB client says ENOENT for any failure in the middle of a listing, a reconnect included.
		return fmt.Errorf("the listing of the folder broke off (%s): %w", err.Error(), unix.EAGAIN)
	case err != nil && !gone(err):
		return err
	case n <= 0:
		f.listed, f.lost = true, err
	default:
		f.names = filesFirst(buf[:n])
	}
	return nil
}

// filesFirst returns the names in a listing with the folders last. A big file is one worker's job, so it
// should start while there is still other work for the rest.
func filesFirst(listing []byte) []string {
	var files, folders []string
	for len(listing) > 0 {
		size := binary.NativeEndian.Uint16(listing[unsafe.Offsetof(unix.Dirent{}.Reclen):])
		names := &files
		if listing[unsafe.Offsetof(unix.Dirent{}.Type)] == unix.DT_DIR {
			names = &folders
		}
		if name := unix.ByteSliceToString(listing[unsafe.Offsetof(unix.Dirent{}.Name):size]); name != "." && name != ".." {
			*names = append(*names, name)
		}
		listing = listing[size:]
	}
	return append(files, folders...)
}

// path is for messages, so the middle of a very long one is left out.
func (f *folder) path(name string) string {
	parts := []string{name}
	for ; f != nil; f = f.parent {
		parts = append(parts, f.name)
	}
	slices.Reverse(parts)
	const ends = 8
	if len(parts) > 2*ends+1 {
		parts = slices.Replace(parts, ends, len(parts)-ends, "...")
	}
	return filepath.Join(parts...)
}

// walk visits a tree with several workers. Each goes down depth first, and one that runs out of work joins
// the highest folder that has entries left. That keeps workers in different folders, where they do not
// wait for each other's locks in the kernel, and still shares out a tree that is one huge folder.
type walk struct {
	// op names the work in errors.
	op      string
	workers int
	// visit deals with one entry, and returns it opened if the walk is to go into it.
	visit func(ctx context.Context, in *folder, name string) (*folder, error)
	// leave, if set, is called when everything below a folder is done. It is not called after an error.
	leave func(ctx context.Context, f *folder) error

	stop context.CancelCauseFunc
	deep sync.Mutex

	mu   sync.Mutex
	wake sync.Cond
	open []*folder
	busy int
}

// run walks the tree and closes root. It returns the first error.
func (w *walk) run(ctx context.Context, root *folder) error {
	ctx, w.stop = context.WithCancelCause(ctx)
	defer w.stop(nil)
	w.wake.L = &w.mu
	w.busy = w.workers
	var helpers sync.WaitGroup
	for range w.workers - 1 {
		helpers.Go(func() { w.help(ctx) })
	}
	w.enter(ctx, root)
	w.help(ctx)
	helpers.Wait()
	return context.Cause(ctx)
}

func (w *walk) fail(in *folder, name string, err error) {
	w.stop(&fs.PathError{Op: w.op, Path: printable(in.path(name)), Err: err})
}

// printable keeps a file name that a task chose from breaking an error's line or its encoding.
func printable(s string) string {
	if quoted := fmt.Sprintf("%q", s); quoted[1:len(quoted)-1] != s {
		return quoted
	}
	return s
}

func (w *walk) help(ctx context.Context) {
	for f := w.join(); f != nil; f = w.join() {
		w.drain(ctx, f)
	}
}

// join waits for a folder with entries left. It returns nil when the walk is over.
func (w *walk) join() *folder {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.busy--
	for len(w.open) == 0 {
		if w.busy == 0 {
			w.wake.Broadcast()
			return nil
		}
		w.wake.Wait()
	}
	w.busy++
	f := slices.MinFunc(w.open, func(a, b *folder) int { return a.depth - b.depth })
	f.users.Add(1)
	w.wake.Signal()
	return f
}

func (w *walk) enter(ctx context.Context, f *folder) {
	f.users.Store(1)
	if f.parent != nil {
		f.parent.users.Add(1)
	}
	switch {
	case f.depth < sharedDepth:
		w.mu.Lock()
		w.open = append(w.open, f)
		w.mu.Unlock()
		w.wake.Signal()
	case f.depth == sharedDepth:
		w.deep.Lock()
		defer w.deep.Unlock()
	}
	w.drain(ctx, f)
}

func (w *walk) drain(ctx context.Context, f *folder) {
	for ctx.Err() == nil {
		name, err := f.next()
		if err != nil {
			w.fail(f, "", err)
		}
		if name == "" {
			break
		}
		if sub, err := w.visit(ctx, f, name); err != nil {
			w.fail(f, name, err)
		} else if sub != nil {
			w.enter(ctx, sub)
		}
	}
	w.mu.Lock()
	if i := slices.Index(w.open, f); i >= 0 {
		w.open = slices.Delete(w.open, i, i+1)
	}
	w.mu.Unlock()
	for ; f != nil && f.users.Add(-1) == 0; f = f.parent {
		if w.leave != nil && ctx.Err() == nil {
			if err := w.leave(ctx, f); err != nil {
				w.fail(f, "", err)
			}
		}
		f.close()
	}
}
