package disk

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// note is what this node has written down about a link. It is written before the device is connected and removed
// after it is released. Whether a use's mount exists is always asked of the kernel.
type note struct {
	Link string `json:"link"`
	// IDs are the volumes that have led here. One LUN can be registered twice.
	IDs  []string `json:"ids"`
	Uses []use    `json:"uses"`
	// Raw says that a task has had the device itself.
	Raw bool `json:"raw,omitempty"`
	// Frozen says that the file system may have been left frozen.
	Frozen bool `json:"frozen,omitempty"`
}

type use struct {
	volume.Mount
	Staging string `json:"staging"`
	Block   bool   `json:"block,omitempty"`
}

func (u use) writesRaw() bool { return u.Block && !u.ReadOnly }

// notes keeps a file for each link, and a copy in memory by which a call that has only an ID finds it.
type notes struct {
	dir   string
	locks volume.Locks

	mu     sync.Mutex
	byLink map[string]note
	byID   map[string][]string
}

const lockFile = "lock"

// connection is a link's note, locked against this process's other calls and against a process that is draining its own.
type connection struct {
	note
	notes  *notes
	unlock func()
}

func (ns *notes) path(link string) string { return filepath.Join(ns.dir, volume.Digest(link)+".json") }

func (ns *notes) lock(ctx context.Context, link string) (*connection, error) {
	unlock, err := ns.locks.Lock(ctx, link)
	if err != nil {
		return nil, errNoAnswer
	}
	f, err := os.OpenFile(filepath.Join(ns.dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		unlock()
		return nil, errDataDir(err)
	}
	at, _ := strconv.ParseInt(volume.Digest(link)[:12], 16, 64)
	set := func(kind int16) error {
		return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: at, Len: 1})
	}
	c := &connection{note: note{Link: link}, notes: ns, unlock: func() {
		_ = set(unix.F_UNLCK) // a child that is just starting has the descriptor too
		_ = f.Close()
		unlock()
	}}
	if err := Persist(ctx, func() error { return set(unix.F_WRLCK) }); err != nil {
		c.unlock()
		return nil, errNoAnswer
	}
	if saved, ok := readNote(ns.path(link)); ok {
		c.note = saved
	}
	return c, nil
}

func readNote(path string) (n note, ok bool) {
	data, err := os.ReadFile(path)
	return n, err == nil && json.Unmarshal(data, &n) == nil
}

func (c *connection) save() error {
	data, err := json.Marshal(c.note)
	if err != nil {
		return err
	}
	path := c.notes.path(c.Link)
	if err = os.WriteFile(path+".new", data, 0o600); err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		_ = os.Remove(path + ".new")
		return errDataDir(err)
	}
	c.notes.remember(c.note)
	return nil
}

func (c *connection) forget() {
	_ = os.Remove(c.notes.path(c.Link))
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	for _, id := range c.notes.byLink[c.Link].IDs {
		if c.notes.byID[id] = slices.DeleteFunc(c.notes.byID[id], func(link string) bool { return link == c.Link }); len(c.notes.byID[id]) == 0 {
			delete(c.notes.byID, id)
		}
	}
	delete(c.notes.byLink, c.Link)
}

func (ns *notes) remember(n note) {
	n.Uses, n.IDs = slices.Clone(n.Uses), slices.Clone(n.IDs)
	ns.mu.Lock()
	defer ns.mu.Unlock()
	ns.byLink[n.Link] = n
	for _, id := range n.IDs {
		if !slices.Contains(ns.byID[id], n.Link) {
			ns.byID[id] = append(ns.byID[id], n.Link)
		}
	}
}

// load reads the notes that other processes wrote.
func (ns *notes) load() {
	known := map[string]bool{}
	for _, n := range ns.all() {
		known[ns.path(n.Link)] = true
	}
	entries, _ := os.ReadDir(ns.dir)
	for _, entry := range entries {
		if path := filepath.Join(ns.dir, entry.Name()); !known[path] && filepath.Ext(path) == ".json" {
			if n, ok := readNote(path); ok {
				ns.remember(n)
			}
		}
	}
}

func (ns *notes) all() []note {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return slices.Collect(maps.Values(ns.byLink))
}

// of returns a volume's notes. It has two while the device of an attachment that was cut off is still in use.
func (ns *notes) of(id string) (found []note) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	for _, link := range ns.byID[id] {
		found = append(found, ns.byLink[link])
	}
	return found
}

func errDataDir(err error) error {
	return fmt.Errorf("cannot write to --data-dir: %w; make room on its disk, for example with `pannier trash purge`", err)
}
