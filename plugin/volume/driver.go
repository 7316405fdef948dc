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
	FSType string   // means nothing to a folder
	Group  string   // the number of the group that is to own the mount, from Kubernetes' fsGroup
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
	Context      map[string]string // may be nil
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
	// Attachment is what the Attacher returned for this node, if there is one.
	Attachment map[string]string
}

// AttachRequest asks for a disk to be exposed to a node.
type AttachRequest struct {
	Ref
	Capability
	Node string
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

// Attacher exposes disks to nodes. Every method can be repeated.
type Attacher interface {
	// Attach returns what the node needs to find the disk, which holds no secret.
	Attach(ctx context.Context, req AttachRequest) (attachment map[string]string, err error)
	// Detach cuts the node off, or every node if none is named.
	Detach(ctx context.Context, ref Ref, node string) error
}

// Grower makes a node use all of a disk that has grown. It returns the disk's size, which is at least size.Min.
type Grower interface {
	Grow(ctx context.Context, id, path string, size Size) (int64, error)
}

// Plugin is all that one process can serve.
type Plugin struct {
	Controller Controller
	Node       Node
	Inspector  Inspector
	// Attacher is nil if nodes reach volumes unaided, and Grower if they have nothing to do when one grows.
	Attacher Attacher
	Grower   Grower
	// NodeID is the node's name in an AttachRequest, if that is not its --node-id.
	NodeID string
	// MaxVolumes is how many volumes a node can have at once. Zero sets no limit.
	MaxVolumes int64
	// Groups says that the node applies Capability.Group, so that Kubernetes need not change the files' owners.
	Groups bool
	// Start begins the background work, and Close ends it. Close unmounts nothing.
	Start, Close func()
}

// The modes in which a plugin runs, as Nomad's csi_plugin block names them.
const (
	ModeMonolith   = "monolith"
	ModeController = "controller"
	ModeNode       = "node"
)

// DriverSuffix ends a plugin's name, unless it is given another.
const DriverSuffix = ".pannier.csi"

const (
	// MaxSocketPath is the kernel's limit, in bytes.
	MaxSocketPath = 107
	// MaxNomadDataDir leaves room for the /client/csi/plugins/<allocation>/csi.sock that Nomad adds.
	MaxNomadDataDir = MaxSocketPath - 65
)
