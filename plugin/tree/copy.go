package tree

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Progress counts what a copy has done so far: entries of any kind, and the lengths of files, holes
// included. A file with several names adds its length once.
type Progress struct{ Files, Bytes atomic.Int64 }

// CopyOptions adjusts Copy.
type CopyOptions struct {
	// Progress may be nil.
	Progress *Progress
	// NoOwners says that the file system has no POSIX owners or modes (SMB), so Copy does not try to set them.
	NoOwners bool
	// Layouts may be nil.
	Layouts *Layouts
}

const (
	// localWorkers does not follow the number of processors, because a source that is not cached waits for the disk.
	localWorkers = 8
	// remoteWorkers is how many round trips are in flight on a file server.
	remoteWorkers = 16
	// staleTries is how often a file that another client keeps replacing is tried.
	staleTries = 4
)

type copier struct {
	CopyOptions
	fileSystem
	mount uint64
	// fds is /proc/self/fd, through which a pinned file is opened.
	fds   Dir
	data  dataCopier
	meta  metaCopier
	links linkTable
}

// Copy copies the contents of src into the empty folder dst, and gives dst the owner, mode, times and
// attributes of src. The copy is faithful, or the error says what could not be kept and of which file; dst
// is then left partly filled. src may be in use: an entry that vanishes is left out, no link is followed and
// no device or pipe is opened. A mount inside src gives ErrMountPoint, and more than MaxDepth levels give
// ErrTooDeep. Nobody else may write to dst meanwhile.
func Copy(ctx context.Context, src, dst Dir, opts CopyOptions) error {
	if opts.Progress == nil {
		opts.Progress = new(Progress)
	}
	fds, err := Open("/proc/self/fd")
	if err != nil {
		return err
	}
	defer fds.Close()
	c := copier{CopyOptions: opts, fds: fds}
	root, err := c.start(src, dst)
	if err != nil {
		return src.fail("copy", "", err)
	}
	defer c.links.close()
	w := walk{op: "copy", workers: localWorkers, visit: c.visit, leave: c.leave}
	if c.remote {
		w.workers = remoteWorkers
	}
	defer widen()()
	return w.run(ctx, root)
}

func (c *copier) start(src, dst Dir) (root *folder, err error) {
	if c.fileSystem, err = fileSystemOf(src.fd); err != nil {
		return nil, err
	}
	if root, c.mount, err = openRoot(src); err != nil {
		return nil, err
	}
	c.data.fileSystem, c.data.progress, c.meta.noOwners, c.links.top = c.fileSystem, c.Progress, c.NoOwners, dst
	if root.twin, err = openat(dst.fd, ".", unix.O_DIRECTORY, 0); err == nil {
		err = c.meta.neutralize(root.twin)
	}
	if err != nil {
		root.close()
		return nil, err
	}
	return root, nil
}

func (c *copier) visit(ctx context.Context, in *folder, name string) (*folder, error) {
	for try := 1; ; try++ {
		sub, err := c.entry(ctx, in, name)
		var lost vanished
		switch {
		case err == nil:
			c.Progress.Files.Add(1)
			return sub, nil
		case errors.Is(err, unix.EEXIST) && changed(in):
			// A listing can give a name twice if it was removed and made again meanwhile.
			return nil, nil
		case !errors.As(err, &lost):
			return nil, err
		case try > 1 && (errors.Is(lost.error, unix.ENOENT) && !stillListed(in, name) || removed(&in.node)):
			return nil, nil
		case try == staleTries:
			return nil, err
		}
	}
}

// vanished marks an error that came from the source's file having gone, as opposed to the copy's.
type vanished struct{ error }

// ofSource describes an error in reading the source.
func ofSource(what string, err error) error {
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("cannot read %s: %w%s", what, err, hint(err)); gone(err) {
		return vanished{err}
	}
	return err
}

// notKept describes an error in writing the copy.
func notKept(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot keep %s: %w%s", what, err, hint(err))
}

func hint(err error) string {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return "; the plugin needs root's rights on the store (on NFS, export it with no_root_squash instead of root_squash)"
	}
	return ""
}

func changed(f *folder) bool {
	now := node{fd: f.fd}
	return now.stat(unix.AT_STATX_FORCE_SYNC) == nil && now.st.Ctime != f.st.Ctime
}

// stillListed tells a name that has vanished from one that a server lists but cannot look up.
func stillListed(in *folder, name string) bool {
	if changed(in) {
		return false
	}
	again, err := openFolder(&in.node, nil, "")
	if err != nil {
		return !removed(&in.node)
	}
	defer again.close()
	for {
		if next, err := again.next(); next == "" || next == name {
			return err != nil || next == name
		}
	}
}

func (c *copier) entry(ctx context.Context, in *folder, name string) (*folder, error) {
	src, err := pinWithin(c.mount, in.fd, name)
	if err != nil {
		return nil, ofSource("it", err)
	}
	defer src.close()
	// Opening a file makes an NFS client check it with the server. Nothing does so for a folder that is opened through its
	// handle, which would be listed as this client last saw it.
	if c.remote && !c.smb && src.kind() != unix.S_IFREG {
		if err := src.stat(unix.AT_STATX_FORCE_SYNC); err != nil {
			return nil, ofSource("it", err)
		}
	}
	if src.kind() == unix.S_IFDIR {
		return c.folder(&src, in, name)
	}
	// A network client may not know of other names before it opens the file, and SMB refuses to have one
	// file open under two.
	if c.remote || src.st.Nlink > 1 {
		defer c.links.claim(&src)()
	}
	if src.kind() == unix.S_IFREG {
		return nil, c.regular(ctx, &src, in.twin, name)
	}
	return nil, c.links.once(&src, in.twin, name, func() error { return c.special(&src, in.twin, name) })
}

// folder makes a folder that is ours alone. It gets its owner, mode and ACLs in leave, when it is full, so
// that a read-only one can be filled and nothing inherits from it.
func (c *copier) folder(src *node, in *folder, name string) (*folder, error) {
	sub, err := openFolder(src, in, name)
	if err != nil {
		return nil, ofSource("the folder", err)
	}
	if err = uninterrupted(func() error { return unix.Mkdirat(in.twin, name, c.meta.firstMode(src)) }); err == nil {
		sub.twin, err = openat(in.twin, name, unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	}
	if err != nil {
		sub.close()
		return nil, notKept("the folder", err)
	}
	return sub, nil
}

func (c *copier) leave(ctx context.Context, f *folder) error {
	if f.parent == nil {
		// Entries that vanish are left out, which must not turn a lost source into an empty copy.
		if removed(&f.node) {
			return errors.New("the source was removed during the copy")
		}
		if err := c.links.remove(ctx); err != nil {
			return err
		}
	}
	attrs, err := c.attrsOf(file{fd: f.fd})
	if err != nil && !errors.As(err, new(vanished)) {
		return err
	}
	return c.meta.apply(&f.node, attrs, file{fd: f.twin}, f.parent != nil)
}

func (c *copier) regular(ctx context.Context, pinned *node, dir int, name string) error {
	src, attrs, err := c.openSource(pinned)
	if err != nil {
		return err
	}
	defer src.close()
	return c.links.once(&src, dir, name, func() error { return c.write(ctx, &src, attrs, dir, name) })
}

// openSource opens a pinned file and finds out all about it, past a network client's caches.
func (c *copier) openSource(pinned *node) (src node, attrs []attr, err error) {
	// SMB is asked first: both a listing and an open say that a file has one link, and a question about an
	// open file makes the server take back its lease.
	if c.smb {
		if attrs, err = c.inspect(pinned, unix.AT_STATX_FORCE_SYNC, procPath(pinned.fd)); err != nil {
			return src, nil, err
		}
	}
	src.st = pinned.st
	if src.fd, err = openToRead(c.fds.fd, strconv.Itoa(pinned.fd), unix.O_RDONLY); err != nil {
		return src, nil, ofSource("the file", err)
	}
	if !c.remote {
		attrs, err = c.attrsOf(file{fd: src.fd})
	} else if !c.smb {
		// The open has refreshed the client's cache.
		attrs, err = c.inspect(&src, 0, "")
	}
	if err != nil {
		src.close()
	}
	return src, attrs, err
}

func (c *copier) inspect(n *node, statFlags int, path string) ([]attr, error) {
	if err := n.stat(statFlags); err != nil {
		return nil, ofSource("the file", err)
	}
	return c.attrsOf(file{n.fd, path})
}

func (c *copier) write(ctx context.Context, src *node, attrs []attr, dir int, name string) error {
	dst, attrs, err := c.create(src, attrs, dir, name)
	if err != nil {
		return err
	}
	if err = c.data.copy(ctx, src, dst); err == nil {
		err = c.meta.apply(src, attrs, file{fd: dst}, true)
	}
	// A file server may report a failed write only now.
	if closeErr := unix.Close(dst); err == nil {
		return notKept("the contents", closeErr)
	}
	// The file may have been replaced on a file server, and is then tried again.
	_ = unix.Unlinkat(dir, name, 0)
	return err
}

// special copies a symbolic link, pipe, socket or device without opening it.
func (c *copier) special(src *node, dir int, name string) error {
	attrs, err := c.attrsOf(file{src.fd, procPath(src.fd)})
	if err != nil {
		return err
	}
	if src.kind() == unix.S_IFLNK {
		err = copySymlink(src, dir, name)
	} else {
		dev := unix.Mkdev(src.st.Rdev_major, src.st.Rdev_minor)
		err = notKept("the special file", unix.Mknodat(dir, name, src.kind()|c.meta.firstMode(src), int(dev)))
	}
	if err != nil {
		return err
	}
	dst, err := pin(dir, name)
	if err != nil {
		return notKept("the special file", err)
	}
	defer dst.close()
	return c.meta.apply(src, attrs, file{dst.fd, procPath(dst.fd)}, true)
}

func copySymlink(src *node, dir int, name string) error {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(src.fd, "", target[:])
	if err != nil {
		return ofSource("the symbolic link", err)
	}
	return notKept("the symbolic link", unix.Symlinkat(string(target[:n]), dir, name))
}
