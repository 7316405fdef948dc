package share

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// readersPerListing is how many entries a listing reads at once on a file server, where each is several round trips.
	readersPerListing = 8
	// everything is the number of items that no listing reaches.
	everything = math.MaxInt
	// keysLast bounds how long the pages of a listing go by one reading of the shelf.
	keysLast = time.Second
)

// gather returns what read finds under the names, in their order. It starts on no further name after an error, or once
// it has enough.
func gather[T any](ctx context.Context, st *store, names []string, enough int, read func(*store, string) ([]T, error)) ([]T, error) {
	readers := readersPerListing
	if !st.Shared {
		readers = min(readers, runtime.GOMAXPROCS(0))
	}
	var (
		mu    sync.Mutex
		found [][]T
		count int
		first error
		all   sync.WaitGroup
	)
	take := func() (i int, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		if first = cmp.Or(first, ctx.Err()); first != nil || count >= enough || len(found) == len(names) {
			return 0, false
		}
		found = append(found, nil)
		return len(found) - 1, true
	}
	for range min(readers, len(names)) {
		all.Go(func() {
			for i, ok := take(); ok; i, ok = take() {
				items, err := pace.Recovered(func() ([]T, error) { return read(st, names[i]) })
				st.monitor.progress()
				st.d.Tally.Read.Add(1)
				mu.Lock()
				found[i], count, first = items, count+len(items), cmp.Or(first, err)
				mu.Unlock()
			}
		})
	}
	all.Wait()
	return slices.Concat(found...), first
}

// Tally counts a driver's long work, so that a command can show that it is getting on.
type Tally struct {
	// Read counts the entries that listings have read, and Removed the files and folders that purges have removed.
	Read, Removed atomic.Int64
}

// shelved returns what describe makes of a shelf's entries, in order, from the one after the given key and generation.
// describe runs on several entries at once, and may run on a few more than are enough.
func shelved[T any](ctx context.Context, st *store, shelf, after string, enough int, describe func(*entry) ([]T, error)) ([]T, error) {
	keys, err := st.keys(shelf, after != "", enough)
	if err != nil {
		return nil, err
	}
	afterKey, afterGeneration, _ := strings.Cut(after, "/")
	first, _ := slices.BinarySearch(keys, afterKey)
	return gather(ctx, st, keys[first:], enough, func(st *store, key string) (all []T, err error) {
		ids, err := st.generations(shelf, key)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if key == afterKey && id.Generation <= afterGeneration {
				continue
			}
			e, err := st.listedEntry(id, layout.EntryPath(id))
			if missing(err) {
				continue
			}
			if err != nil {
				return all, err
			}
			items, err := describe(e)
			e.close()
			if all = append(all, items...); err != nil {
				return all, err
			}
		}
		return all, nil
	})
}

// listedEntry opens an entry that a listing has just named, so the store's identity needs no second look.
func (st *store) listedEntry(id volume.ID, path string) (*entry, error) {
	dir, err := st.dir(path)
	if err != nil {
		return nil, err
	}
	return st.read(id, dir)
}

// shelfKeys is a shelf as a listing in pages last read it. Reading it for each page would cost the square of its size.
type shelfKeys struct {
	shelf string
	stamp fileStamp
	at    time.Time
	keys  []string
}

// keys lists a shelf in order. A listing that goes on takes those of its last page, if the shelf shows no change.
func (st *store) keys(shelf string, goesOn bool, page int) ([]string, error) {
	if page == everything {
		return st.list(shelf)
	}
	dir, err := st.dir(shelf)
	if missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	info, err := dir.Stat("")
	if err != nil {
		return nil, err
	}
	var last shelfKeys
	st.monitor.locked(func() { last = st.monitor.paged })
	now := shelfKeys{shelf: st.id + "/" + shelf, stamp: fileStamp{info.Ino, info.Size, info.Mtim}}
	if goesOn && last.shelf == now.shelf && last.stamp == now.stamp && time.Since(last.at) < keysLast {
		return last.keys, nil
	}
	if now.keys, err = sortedNames(dir); err == nil {
		now.at = time.Now()
		st.monitor.locked(func() { st.monitor.paged = now })
	}
	return now.keys, err
}
