package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// linkTable keeps hard links. The table is a temporary folder in the copy that holds one more name for each
// file with several, so it takes no memory however many there are.
type linkTable struct {
	top Dir
	// busy maps the number of each file that a worker has to a channel that is closed when it is done.
	busy sync.Map

	create sync.Once
	name   string
	dir    Dir
	err    error
}

// claim keeps other workers off src, by whatever name they reach it, until release is called.
func (t *linkTable) claim(src *node) (release func()) {
	ino, done := src.st.Ino, make(chan struct{})
	for {
		other, taken := t.busy.LoadOrStore(ino, done)
		if !taken {
			return func() {
				t.busy.Delete(ino)
				close(done)
			}
		}
		<-other.(chan struct{})
	}
}

// once calls create for the first name of the claimed file src, and links its other names to that copy.
func (t *linkTable) once(src *node, dir int, name string, create func() error) error {
	if src.st.Nlink < 2 {
		return create()
	}
	t.create.Do(func() {
		name := ".links-" + rand.Text()
		if t.dir, t.err = t.top.MkdirOpen(name, 0o700); t.err == nil {
			t.name = name
		}
	})
	if t.err != nil {
		return notKept("the hard link", t.err)
	}
	key := identity(src)
	err := link(t.dir.fd, key, dir, name)
	switch {
	case errors.Is(err, unix.ENOENT):
		if err := create(); err != nil {
			return err
		}
		err = link(dir, name, t.dir.fd, key)
	case errors.Is(err, unix.EMLINK):
		// The file has as many names as the file system allows, so the last one takes the table's place.
		err = unix.Renameat(t.dir.fd, key, dir, name)
	}
	return notKept("the hard link", err)
}

func link(fromDir int, from string, toDir int, to string) error {
	return uninterrupted(func() error { return unix.Linkat(fromDir, from, toDir, to, 0) })
}

// identity includes a time because a live source can give a removed file's number to a new one.
func identity(n *node) string {
	when := n.st.Mtime
	if n.st.Mask&unix.STATX_BTIME != 0 {
		when = n.st.Btime
	}
	return fmt.Sprintf("%x-%x-%x-%x-%x", n.st.Dev_major, n.st.Dev_minor, n.st.Ino, when.Sec, when.Nsec)
}

func (t *linkTable) remove(ctx context.Context) error {
	if t.name == "" {
		return nil
	}
	return Remove(ctx, t.top, t.name)
}

func (t *linkTable) close() {
	if t.name != "" {
		t.dir.Close()
	}
}
