package tree

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// maxLessons bounds what a metaCopier remembers. Past it, it looks each time.
const maxLessons = 1024

var errStuckACL = errors.New("the server will not drop the default ACL that the store hands on; " +
	"remove it on the server, with setfacl -k on the store's own folders")

// metaCopier gives copies their owners, modes, attributes and times. Every folder of a copy hands the same
// on to its new entries until it is full, so what one new file turned out to have holds for the next, and
// calls that would change nothing are left out. On a file server each is a round trip.
type metaCopier struct {
	noOwners bool
	// stuckACL says that the server kept the top's inheritable ACL, as Linux 6.1 does when asked to drop it.
	stuckACL bool

	// born maps the type and mode that a file was made with to what it got.
	born lessons[uint32, access]
	// implied holds the ACLs that a file has from its mode alone. On NFSv4 every file shows one.
	implied lessons[impliedACL, bool]
}

type access struct{ uid, gid, perm uint32 }

func (n *node) access() access { return access{n.st.Uid, n.st.Gid, n.perm()} }

type impliedACL struct {
	kind uint32
	access
	attr
}

type lessons[K comparable, V any] struct {
	mu    sync.RWMutex
	known map[K]V
}

// recall returns what was learnt for key, and calls learn if nothing was.
func (l *lessons[K, V]) recall(key K, learn func() (V, error)) (V, error) {
	l.mu.RLock()
	value, ok := l.known[key]
	l.mu.RUnlock()
	if ok {
		return value, nil
	}
	value, err := learn()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.known == nil {
		l.known = map[K]V{}
	}
	if err == nil && len(l.known) < maxLessons {
		l.known[key] = value
	}
	return value, err
}

// neutralize makes the top of the copy private, and keeps it from handing on a group or an ACL.
func (m *metaCopier) neutralize(top int) error {
	if m.noOwners {
		return nil
	}
	if err := dropInheritedACLs(file{fd: top}); err != nil {
		return err
	}
	m.stuckACL = file{fd: top}.handsOn()
	return notKept("the mode", unix.Fchmod(top, 0o700))
}

// firstMode is the mode to make the copy of src with: the final one, as far as that lets us finish the work.
func (m *metaCopier) firstMode(src *node) uint32 {
	if src.kind() == unix.S_IFDIR {
		return src.perm()&0o777 | 0o700
	}
	return src.perm()&0o777 | 0o600
}

// apply makes dst like src. isNew says that dst was made with firstMode. The order matters: a change of
// owner clears setuid and capabilities, attributes need a writable file, and a mode rewrites an ACL.
func (m *metaCopier) apply(src *node, attrs []attr, dst file, isNew bool) error {
	want := src.access()
	have, err := m.current(src, dst, isNew)
	if err != nil {
		return notKept("the owner", err)
	}
	if have.uid != want.uid || have.gid != want.gid {
		if err := unix.Fchownat(dst.fd, "", int(want.uid), int(want.gid), unix.AT_EMPTY_PATH); err != nil {
			return notKept(fmt.Sprintf("the owner %d:%d", want.uid, want.gid), err)
		}
	}
	for _, a := range attrs {
		if !a.isACL() {
			if err := dst.set(a); err != nil {
				return err
			}
		}
	}
	if have.perm != want.perm && src.kind() != unix.S_IFLNK {
		if err := dst.chmod(want.perm); err != nil {
			return notKept(fmt.Sprintf("the mode %04o", want.perm), err)
		}
	}
	setACL, err := m.applyACLs(src, attrs, dst, isNew)
	if err != nil {
		return err
	}
	if err := dst.setTimes(&src.st); err != nil {
		return notKept("the times", err)
	}
	if have != want || setACL && !m.noOwners {
		return verify(src, dst)
	}
	return nil
}

func (m *metaCopier) current(src *node, dst file, isNew bool) (access, error) {
	switch {
	case m.noOwners:
		return src.access(), nil
	case isNew:
		return m.born.recall(src.kind()|m.firstMode(src), dst.access)
	}
	return dst.access()
}

func (m *metaCopier) applyACLs(src *node, attrs []attr, dst file, isNew bool) (set bool, err error) {
	for _, a := range attrs {
		if !a.isACL() {
			continue
		}
		if isNew && a.name == nfs4ACL {
			key := impliedACL{src.kind(), src.access(), a}
			if same, _ := m.implied.recall(key, func() (bool, error) { return dst.has(a), nil }); same {
				continue
			}
		}
		if err := dst.set(a); err != nil {
			return false, err
		}
		if m.stuckACL && a.name == nfs4ACL && src.kind() == unix.S_IFDIR && !handsOn(a.value) && dst.handsOn() {
			return false, notKept(a.String(), errStuckACL)
		}
		set = true
	}
	return set, nil
}

// verify catches a file system that says yes and does otherwise, as when it drops setgid or maps an owner.
func verify(src *node, dst file) error {
	want := src.access()
	got, err := dst.access()
	if src.kind() == unix.S_IFLNK {
		got.perm = want.perm
	}
	if err == nil && got != want {
		err = fmt.Errorf("the file system made it %d:%d and %04o: %w", got.uid, got.gid, got.perm, unix.EPERM)
	}
	if err != nil {
		return notKept(fmt.Sprintf("the owner %d:%d and mode %04o", want.uid, want.gid, want.perm), err)
	}
	return nil
}

func (f file) access() (access, error) {
	n := node{fd: f.fd}
	// Asking for no times spares NFS a flush.
	err := uninterrupted(func() error {
		return unix.Statx(f.fd, "", unix.AT_EMPTY_PATH, unix.STATX_MODE|unix.STATX_UID|unix.STATX_GID, &n.st)
	})
	return n.access(), err
}

func (f file) chmod(perm uint32) error {
	if f.path != "" {
		return unix.Chmod(f.path, perm)
	}
	return unix.Fchmod(f.fd, perm)
}

func (f file) setTimes(st *unix.Statx_t) error {
	times := [2]unix.Timespec{
		{Sec: st.Atime.Sec, Nsec: int64(st.Atime.Nsec)},
		{Sec: st.Mtime.Sec, Nsec: int64(st.Mtime.Nsec)},
	}
	return uninterrupted(func() error {
		if f.path != "" {
			return unix.UtimesNano(f.path, times[:])
		}
		return futimens(f.fd, &times)
	})
}
