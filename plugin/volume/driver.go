// Package volume is Pannier's domain: requests, IDs, kinds of error and health. It knows neither CSI nor storage.
package volume

import (
	"context"
	"time"
)

// Access is a way of using a volume, by Nomad's name for it where it has one.
type Access string

// The access modes.
const (
	SingleNodeReader      Access = "single-node-reader-only"
	SingleNodeWriter      Access = "single-node-writer"
	SingleMountWriter     Access = "single-node-single-writer"
	MultiNodeReader       Access = "multi-node-reader-only"
	MultiNodeSingleWriter Access = "multi-node-single-writer"
	MultiNodeMultiWriter  Access = "multi-node-multi-writer"
)

// Writes reports whether the mode allows writing.
func (a Access) Writes() bool { return a != SingleNodeReader && a != MultiNodeReader }

// Capability is how a volume is to be mounted.
type Capability struct {
	Access Access
	Block  bool
	Flags  []string // these count as secret
}

// Ref names a volume, with what came along that helps to reach it.
type Ref struct {
	ID      string
	Context map[string]string
	Secrets map[string]string
}

// Size is a range of bytes. Zero leaves that end open.
type Size struct{ Min, Max int64 }

// CreateRequest asks for a volume.
type CreateRequest struct {
	Name         string
	Size         Size
	Capabilities []Capability
	Parameters   map[string]string
	Secrets      map[string]string
	FromSnapshot string
	FromVolume   string
	Nodes        []string // if any, the volume must be usable on one of these
	Zones        []string // likewise, the most wanted first
}

// Volume describes a volume.
type Volume struct {
	ID           string
	Capacity     int64
	SizeEnforced bool
	Node         string // the only node that can mount it, if there is such a limit
	Zone         string // likewise, the only zone
	FromSnapshot string
	FromVolume   string
}

// SnapshotRequest asks for a snapshot of Source.
type SnapshotRequest struct {
	Name       string
	Source     Ref
	Parameters map[string]string
}

// Snapshot describes a snapshot.
type Snapshot struct {
	ID      string
	Source  string
	Size    int64
	Created time.Time
	Ready   bool
}

// Page selects part of a listing. A Limit of zero leaves the size to the driver.
type Page struct {
	Token string
	Limit int
}

// SnapshotQuery selects snapshots. An empty ID or Source matches all.
type SnapshotQuery struct {
	Page
	Ref
	Source string
}

// MountRequest asks for a volume to be staged, or published at Target.
type MountRequest struct {
	Ref
	Capability
	Staging  string
	Target   string
	ReadOnly bool
}

// Stats is the room in a mounted volume.
type Stats struct {
	Bytes, BytesUsed, BytesFree    int64
	Inodes, InodesUsed, InodesFree int64
}

// Controller makes and removes volumes. Every method can be repeated.
type Controller interface {
	Create(ctx context.Context, req CreateRequest) (Volume, error)
	Delete(ctx context.Context, ref Ref) error
	Validate(ctx context.Context, ref Ref, parameters map[string]string, capabilities []Capability) error
	Get(ctx context.Context, ref Ref) (Volume, error)
	List(ctx context.Context, page Page) (volumes []Volume, next string, err error)
	Capacity(ctx context.Context, parameters map[string]string, node string) (int64, error)
	Expand(ctx context.Context, ref Ref, size Size) (int64, error)
	CreateSnapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error)
	DeleteSnapshot(ctx context.Context, ref Ref) error
	ListSnapshots(ctx context.Context, query SnapshotQuery) (snapshots []Snapshot, next string, err error)
}

// Node mounts volumes on this host. Every method can be repeated.
type Node interface {
	Stage(ctx context.Context, req MountRequest) error
	Unstage(ctx context.Context, id, staging string) error
	Publish(ctx context.Context, req MountRequest) error
	Unpublish(ctx context.Context, id, target string) error
	Stats(ctx context.Context, id, path string) (Stats, error)
}
