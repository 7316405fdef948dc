package share

import (
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// identityLasts is how long a server's store.json is taken to stay as it was, which is no longer than the kernel's
	// clients take a folder to. Nothing is ever called missing on the strength of it.
	identityLasts = time.Second
	// recordLasts and maxRecords bound the records that are remembered.
	recordLasts = time.Minute
	maxRecords  = 512
)

// sighting is a store's identity as last read through one cached mount.
type sighting struct {
	mountKey, folder, id string
	at                   time.Time
}

func (st *store) sighted() {
	st.monitor.locked(func() { st.monitor.sighting = sighting{st.mountKey, st.Folder, st.id, time.Now()} })
}

// recentID returns the identity of a store on a file server, if it was read a moment ago.
func (st *store) recentID() string {
	var last sighting
	st.monitor.locked(func() { last = st.monitor.sighting })
	if st.retrying || st.mountKey == "" || last.mountKey != st.mountKey || last.folder != st.Folder || time.Since(last.at) > identityLasts {
		return ""
	}
	return last.id
}

// records holds the records that were lately read from file servers or written to them. Only the size in a record ever
// changes, so a call that has no use for the size is spared three round trips.
type records struct {
	mu   sync.Mutex
	byID map[volume.ID]keptRecord
}

type keptRecord struct {
	meta
	at time.Time
}

func (r *records) keep(e *entry) {
	if e.damaged || e.st.mountKey == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil || len(r.byID) >= maxRecords {
		r.byID = map[volume.ID]keptRecord{}
	}
	r.byID[e.id] = keptRecord{e.meta, time.Now()}
}

func (r *records) find(id volume.ID) (meta, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept, ok := r.byID[id]
	return kept.meta, ok && time.Since(kept.at) < recordLasts
}

// unsizedEntry is entry for a call that neither looks at the size nor saves the record.
func (st *store) unsizedEntry(id volume.ID) (*entry, error) {
	m, known := st.d.records.find(id)
	if !known {
		e, err := st.entry(id)
		if err == nil {
			st.d.records.keep(e)
		}
		return e, err
	}
	dir, err := st.entryDir(id, st.retrying)
	if err != nil {
		return nil, err
	}
	return &entry{meta: m, id: id, st: st, dir: dir}, nil
}
