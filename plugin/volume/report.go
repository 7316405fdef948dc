package volume

import (
	"context"
	"time"
)

// State is how well a store works, by Consul's names.
type State string

// The states of a store.
const (
	Passing  State = "passing"
	Warning  State = "warning"
	Critical State = "critical"
)

// Health is the result of the last check of a store.
type Health struct {
	Store   string `json:"store"` // its name, or the address that volumes gave inline
	Named   bool   `json:"named"`
	StoreID string `json:"storeId,omitempty"` // the same for every plugin that reaches this store
	Shared  bool   `json:"shared"`
	State   State  `json:"state"`
	Cause   Kind   `json:"cause,omitempty"`
	Reason  string `json:"reason"`
	Bytes   int64  `json:"bytes"`
	Free    int64  `json:"free"`
}

// Hold is one use of a volume, as the store records it.
type Hold struct {
	Node     string    `json:"node"`
	Holder   string    `json:"holder"` // differs between machines even when their node IDs repeat
	Use      string    `json:"use"`    // read, write or copy
	LastSeen time.Time `json:"lastSeen,omitzero"`
	Silent   bool      `json:"silent"`
}

// Detail is all that a store knows about a volume.
type Detail struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	Store        string    `json:"store"`
	Namespace    string    `json:"namespace,omitempty"` // the Nomad namespace that mounted it first
	Created      time.Time `json:"created"`
	Capacity     int64     `json:"capacity"`
	SizeEnforced bool      `json:"sizeEnforced"`
	Holds        []Hold    `json:"holds,omitempty"`
}

// Usage is what a volume's files take.
type Usage struct{ Bytes, Files int64 }

// Copy is a snapshot, restore or clone that is running.
type Copy struct {
	Kind    string    `json:"kind"` // snapshot, restore or clone
	Name    string    `json:"name"`
	Source  string    `json:"source"`
	Started time.Time `json:"started"`
	Files   int64     `json:"files"`
	Bytes   int64     `json:"bytes"`
}

// Mount is a volume that this node has published.
type Mount struct {
	ID       string `json:"id"`
	Target   string `json:"target"` // as the orchestrator named it, and as Unpublish takes it
	ReadOnly bool   `json:"readOnly"`
}

// Inspector shows a driver's state. Health, Copies and Mounts answer from memory, at once.
type Inspector interface {
	// Health lists the named stores and the inline ones in use. A check that is overdue counts as failed.
	Health() []Health
	// Check is Health after a new check of each store.
	Check(ctx context.Context) []Health
	Copies() []Copy
	Mounts() []Mount
	// Volumes reads every volume's record in a store that Health lists: a few round trips for each.
	Volumes(ctx context.Context, store string) ([]Detail, error)
	// Elect reports whether this plugin is the one to measure a shared store, which it then stays for the term.
	Elect(ctx context.Context, store string, term time.Duration) (bool, error)
	// Usage asks the volume's quota, or else walks its files and calls pace before each.
	Usage(ctx context.Context, id string, pace func(context.Context) error) (Usage, error)
}
