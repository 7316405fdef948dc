package share

import (
	"strings"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/tree"
)

// handles keeps the top folders of stores open for a moment, for a client that would look each up again after every
// change in it. That is one in ten of the round trips when volumes are made or deleted in a row.
type handles struct {
	mu   sync.Mutex
	open map[handleKey]tree.Dir
}

type handleKey struct{ mountKey, path string }

// get returns a handle of the caller's own. It calls open, which may wait for a server, with no lock held.
func (h *handles) get(key handleKey, open func() (tree.Dir, error)) (tree.Dir, error) {
	h.mu.Lock()
	if kept, ok := h.open[key]; ok {
		defer h.mu.Unlock()
		return kept.Dup()
	}
	h.mu.Unlock()
	dir, err := open()
	if err != nil {
		return dir, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, ok := h.open[key]; ok {
		return dir, nil
	}
	if kept, err := dir.Dup(); err == nil {
		if len(h.open) == 0 {
			h.open = map[handleKey]tree.Dir{}
			time.AfterFunc(identityLasts, h.closeAll)
		}
		h.open[key] = kept
	}
	return dir, nil
}

func (h *handles) closeAll() {
	h.mu.Lock()
	open := h.open
	h.open = nil
	h.mu.Unlock()
	for _, dir := range open {
		dir.Close()
	}
}

// cachedDir opens a folder of the store as far as the client knows it, which may be out of date.
func (st *store) cachedDir(path string) (tree.Dir, error) {
	if !st.Forgetful || st.retrying || path == "." {
		return st.root.Sub(st.inBase(path))
	}
	name, rest, _ := strings.Cut(path, "/")
	name = st.inBase(name)
	top, err := st.d.handles.get(handleKey{st.mountKey, name}, func() (tree.Dir, error) { return st.root.Sub(name) })
	if err != nil || rest == "" {
		return top, err
	}
	defer top.Close()
	return top.Sub(rest)
}
