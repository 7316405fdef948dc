package tree

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Layouts describes a file system that spreads each file over servers, as an extended attribute of the file says.
type Layouts struct {
	// Attribute holds the layout. A file takes one only until it is first opened.
	Attribute string
	// Private reports whether an attribute describes its own inode, and would be wrong on a copy.
	Private func(name string) bool
}

// attrsOf returns the attributes of f that a copy keeps.
func (c *copier) attrsOf(f file) ([]attr, error) {
	if c.Layouts == nil {
		return readAttrs(f, nil)
	}
	return readAttrs(f, c.Layouts.Private)
}

// create makes and opens the copy of a regular file, and returns the attributes that are still to be set.
func (c *copier) create(src *node, attrs []attr, dir int, name string) (int, []attr, error) {
	at := slices.IndexFunc(attrs, func(a attr) bool { return c.Layouts != nil && a.name == c.Layouts.Attribute })
	if at < 0 {
		fd, err := openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, c.meta.firstMode(src))
		return fd, attrs, notKept("the file", err)
	}
	if err := uninterrupted(func() error { return unix.Mknodat(dir, name, unix.S_IFREG|c.meta.firstMode(src), 0) }); err != nil {
		return -1, nil, notKept("the file", err)
	}
	if err := (file{path: procPath(dir) + "/" + name}).set(attrs[at]); err != nil {
		return -1, nil, err
	}
	fd, err := openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW, 0)
	return fd, slices.Concat(attrs[:at], attrs[at+1:]), notKept("the file", err)
}
