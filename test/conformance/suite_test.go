package conformance

import (
	"flag"
	"reflect"
	"slices"
	"testing"

	"github.com/pannier-csi/pannier/test/sandbox"
	"github.com/pannier-csi/pannier/test/sanity"
)

// The groups of cases. Every exported method of one is a case.
type (
	everyStore   struct{ group } // any store
	folderStore  struct{ group } // stores whose volumes are folders; it runs with everyStore
	diskStore    struct{ group } // stores whose volumes are disks; likewise
	sharedStore  struct{ group } // stores that several nodes reach
	posixStore   struct{ group } // stores with owners, modes and links
	unlimited    struct{ group } // stores that cannot enforce a size
	stalledStore struct{ group } // stores that can be made to stop answering
	hostFolder   struct{ group } // stores that are a folder of the host; also cases that no server could change
	oneNode      struct{ group } // stores that belong to one node
	program      struct{ group } // what is the same for every back end, and so runs once
)

type group interface{ isGroup() }

// backend is what the suite needs to know about a kind of store.
type backend struct {
	kind     string
	newStore func(*rig) store
	// stallable makes a store that stops answering from stall until resume, and another that goes on.
	stallable func(*rig) (stalling, healthy store, stall func() (resume func()))
	// apart holds the mount options that keep one node's caches and connections from the next one's.
	apart []string
	// emulated scales the counts down.
	emulated bool
	// disks says that volumes are disks, and attaches that the controller exports them to nodes.
	disks, attaches bool
	noXattrs        bool
	noACLs          bool
}

type settings map[string]string

// store is an empty place for volumes.
type store struct {
	keys    settings
	options []string
	login   settings
	root    string // the share, as its server sees it
	base    string // Pannier's folder in it
}

func TestMain(m *testing.M) {
	actAsStandIn()
	sanity.Serve()
	// Many cases wait for a heartbeat or a timeout, so more run at once than there are processors.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	sandbox.Main(m)
}

// run runs the groups' cases side by side, once the calling test's function has returned.
func run(t *testing.T, b backend, groups ...group) { runCases(t, b, groups, (*testing.T).Parallel) }

// runAlone runs the groups' cases one by one, at once.
func runAlone(t *testing.T, b backend, groups ...group) { runCases(t, b, groups, func(*testing.T) {}) }

func runCases(t *testing.T, b backend, groups []group, begin func(*testing.T)) {
	if slices.Contains(groups, group(everyStore{})) {
		groups = append(slices.Clip(groups), map[bool]group{false: folderStore{}, true: diskStore{}}[b.disks])
	}
	for _, g := range groups {
		for method, test := range reflect.ValueOf(g).Methods() {
			t.Run(method.Name, func(t *testing.T) {
				begin(t)
				withRig(t, b, test.Interface().(func(*rig)))
			})
		}
	}
}
