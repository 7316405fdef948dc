package share

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// use is this plugin's note of a mount or a copy. It is written before the hold and removed after it, so whatever
// happens in between, the hold is found again. Whether the mount exists is always asked of the kernel.
type use struct {
	ID       string   `json:"id"`
	Target   string   `json:"target"` // for a copy, a name that is no path
	Staging  string   `json:"staging,omitempty"`
	ReadOnly bool     `json:"readOnly,omitempty"`
	Copy     bool     `json:"copy,omitempty"`
	Hold     string   `json:"hold,omitempty"`
	Entry    string   `json:"entry,omitempty"`  // the ID of the entry that has the hold, if it is not ID
	Key      string   `json:"key,omitempty"`    // tells apart the folders that one registered ID may name
	Store    string   `json:"store"`            // its label
	Path     string   `json:"path,omitempty"`   // its folder, if it needs no mount
	Folder   string   `json:"folder,omitempty"` // the share's, in its mount
	Mounts   []string `json:"mounts,omitempty"`
	Process  int64    `json:"process"`
	// ended says that the mount or the copy is gone, and only the hold is left to drop.
	ended bool
	noted time.Time
	// outlives says that the hold is in a store that a reboot of this node does not clear.
	outlives bool
}

func (st *store) newUse(id, target string) use {
	u := use{ID: id, Target: target, Store: st.label(), Path: st.Path, Folder: st.Folder, outlives: st.Shared}
	if st.mountKey != "" {
		u.Mounts = []string{st.mountKey}
	}
	return u
}

// way names the folder or the cached mount through which the hold was taken.
func (u use) way() string {
	if len(u.Mounts) == 0 {
		return u.Path
	}
	return u.Mounts[0]
}

func (u use) entry() (volume.ID, error) { return volume.ParseID(cmp.Or(u.Entry, u.ID)) }

func (u use) key() string { return volume.Digest(u.ID, u.Target) }

// journal keeps a file for each use.
type journal struct {
	state    *state
	mu       sync.Mutex
	uses     map[string]use
	unsynced map[string]bool
}

func (j *journal) add(u use) error {
	u.Process, u.noted = j.state.process, time.Now()
	data, err := json.Marshal(u)
	if err != nil {
		return err
	}
	// With the disk full, a job must still be able to mount its volume and make room.
	if err := os.WriteFile(j.state.path("held", u.key()), data, 0o600); err != nil && volume.KindOf(err) != volume.Full {
		return fmt.Errorf("cannot write to --data-dir: %w", err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.uses[u.key()] = u; u.outlives {
		j.unsynced[u.key()] = true
	}
	return nil
}

func (j *journal) remove(u use) {
	_ = os.Remove(j.state.path("held", u.key()))
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.uses, u.key())
}

func (j *journal) end(u use) { j.setEnded(u, true) }

func (j *journal) setEnded(u use, ended bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if current, ok := j.uses[u.key()]; ok {
		current.ended = ended
		j.uses[u.key()] = current
	}
}

func (j *journal) get(id, target string) (use, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	u, ok := j.uses[use{ID: id, Target: target}.key()]
	return u, ok
}

// alone reports whether u's folder, and no other, is noted as mounted on u's target.
func (j *journal) alone(u use) bool {
	there := slices.DeleteFunc(j.all(), func(other use) bool { return other.Target != u.Target || other.ended })
	return len(there) == 1 && there[0].ID == u.ID && there[0].Key == u.Key && there[0].Store == u.Store && there[0].Folder == u.Folder
}

func (j *journal) all() []use {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Collect(maps.Values(j.uses))
}

// load reads the notes that other processes wrote.
func (j *journal) load() {
	entries, _ := os.ReadDir(j.state.path("held"))
	for _, entry := range entries {
		j.loadOne(entry)
	}
}

func (j *journal) loadOne(entry os.DirEntry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.uses[entry.Name()]; known {
		return
	}
	path := j.state.path("held", entry.Name())
	var u use
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &u) == nil {
		j.uses[u.key()] = u
	} else if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
		_ = os.Remove(path)
	}
}

// stores returns the labels of the stores in use.
func (j *journal) stores() map[string]bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	labels := map[string]bool{}
	for _, u := range j.uses {
		labels[u.Store] = true
	}
	return labels
}

// mounts returns the keys of the cached mounts in use.
func (j *journal) mounts() map[string]bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	keys := map[string]bool{}
	for _, u := range j.uses {
		for _, key := range u.Mounts {
			keys[key] = true
		}
	}
	return keys
}

// sync writes the new notes to disk. No mount outlives a power cut, but its hold on a file server does.
func (j *journal) sync() {
	j.mu.Lock()
	pending := j.unsynced
	j.unsynced = map[string]bool{}
	j.mu.Unlock()
	for key := range pending {
		if f, err := os.Open(j.state.path("held", key)); err == nil {
			_ = f.Sync()
			_ = f.Close()
		}
	}
}
