package tree

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	posixACL        = "system.posix_acl_access"
	posixDefaultACL = "system.posix_acl_default"
	nfs4ACL         = "system.nfs4_acl"
)

// file is an open file, or with path set, a pinned one that must not be opened.
type file struct {
	fd   int
	path string
}

// attr is an extended attribute. ACLs are among them.
type attr struct{ name, value string }

func (a attr) isACL() bool { return strings.HasPrefix(a.name, "system.") }

func (a attr) String() string {
	if a.isACL() {
		return "the ACL (" + a.name + ")"
	}
	return "the extended attribute " + printable(a.name)
}

// sized calls get with a small buffer and then with the kernel's largest, because asking for the size first
// would be one more round trip.
func sized(get func([]byte) (int, error)) (string, error) {
	buf := make([]byte, 256)
	for {
		n, err := get(buf)
		const largest = 64 << 10
		switch {
		case err == nil:
			return string(buf[:n]), nil
		case errors.Is(err, unix.ERANGE) && len(buf) < largest:
			buf = make([]byte, largest)
		case !errors.Is(err, unix.EINTR):
			return "", err
		}
	}
}

func (f file) list() (string, error) {
	return sized(func(buf []byte) (int, error) {
		if f.path != "" {
			return unix.Listxattr(f.path, buf)
		}
		return unix.Flistxattr(f.fd, buf)
	})
}

func (f file) get(name string) (string, error) {
	return sized(func(buf []byte) (int, error) {
		if f.path != "" {
			return unix.Getxattr(f.path, name, buf)
		}
		return unix.Fgetxattr(f.fd, name, buf)
	})
}

func (f file) has(a attr) bool {
	value, err := f.get(a.name)
	return err == nil && value == a.value
}

func (f file) set(a attr) error {
	err := uninterrupted(func() error {
		if f.path != "" {
			return unix.Setxattr(f.path, a.name, []byte(a.value), 0)
		}
		return unix.Fsetxattr(f.fd, a.name, []byte(a.value), 0)
	})
	// Some cannot be set but are right already, such as the SELinux label of a whole mount.
	if err == nil || f.has(a) {
		return nil
	}
	return notKept(a.String(), err)
}

func absent(err error) bool { return errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) }

// readAttrs leaves out the attributes that private, which may be nil, picks.
func readAttrs(f file, private func(name string) bool) ([]attr, error) {
	names, err := f.list()
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, ofSource("the extended attributes", err)
	}
	var attrs []attr
	for name := range strings.SplitSeq(names, "\x00") {
		// XFS shows root its ACLs a second time, in their form on disk.
		if name == "" || strings.HasPrefix(name, "trusted.SGI_ACL_") || private != nil && private(name) {
			continue
		}
		value, err := f.get(name)
		if err == nil {
			attrs = append(attrs, attr{name, value})
		} else if !absent(err) {
			return nil, ofSource(attr{name: name}.String(), err)
		}
	}
	return attrs, nil
}

// handsOn reports whether an NFSv4 ACL has entries for new files to inherit.
func handsOn(acl string) bool { return string(withoutInheritance([]byte(acl))) != acl }

func (f file) handsOn() bool {
	acl, err := f.get(nfs4ACL)
	return err == nil && handsOn(acl)
}

// dropInheritedACLs keeps the folder f from handing ACLs on to what is made in it.
func dropInheritedACLs(f file) error {
	attrs, err := readAttrs(f, nil)
	if err != nil {
		return err
	}
	for _, a := range attrs {
		switch a.name {
		case posixACL, posixDefaultACL:
			if err := unix.Fremovexattr(f.fd, a.name); err != nil && !absent(err) {
				return notKept("the store's ACL out of the copy", err)
			}
		case nfs4ACL:
			if handsOn(a.value) {
				if err := f.set(attr{nfs4ACL, string(withoutInheritance([]byte(a.value)))}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// withoutInheritance returns an NFSv4 ACL (RFC 7530, 6.2.1) that grants the same but hands nothing on.
// It returns one that it cannot parse as it is.
func withoutInheritance(acl []byte) []byte {
	const (
		word, head  = 4, 16 // an entry is type, flags, mask and the length of the name that follows
		inheritOnly = 0x8
		inheritance = 0x1 | 0x2 | 0x4 | inheritOnly
	)
	if len(acl) < word {
		return acl
	}
	out, kept, rest := slices.Clone(acl[:word]), uint32(0), acl[word:]
	for range binary.BigEndian.Uint32(acl) {
		if len(rest) < head {
			return acl
		}
		size := head + (int(binary.BigEndian.Uint32(rest[head-word:]))+word-1)/word*word
		if len(rest) < size {
			return acl
		}
		if flags := binary.BigEndian.Uint32(rest[word:]); flags&inheritOnly == 0 {
			entry := slices.Clone(rest[:size])
			binary.BigEndian.PutUint32(entry[word:], flags&^inheritance)
			out = append(out, entry...)
			kept++
		}
		rest = rest[size:]
	}
	binary.BigEndian.PutUint32(out, kept)
	return append(out, rest...)
}
