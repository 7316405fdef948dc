package disk

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// ImageFile is the name of the disk in a volume's folder.
const ImageFile = "disk.img"

// Files keeps disks as sparse files in a folder store, from which they get their names, holds, snapshots and trash.
type Files struct {
	*share.Driver
	Node *Node
	// HasWriter says whether another node may be writing to a volume. It may be nil.
	HasWriter func(ctx context.Context, id string) (bool, error)
}

// NewFiles returns a store of disks, and the node that mounts them through connector. It touches no storage.
func NewFiles(opts share.Options, connector Connector) (*Files, error) {
	node, err := NewNode(opts, connector)
	if err != nil {
		return nil, err
	}
	f := &Files{Node: node}
	opts.Images = images{f}
	f.Driver, err = share.New(opts)
	return f, err
}

// Plugin returns the two as all that a process serves.
func (f *Files) Plugin() volume.Plugin {
	return volume.Plugin{
		Controller: f, Node: f.Node, Grower: f.Node, Inspector: f,
		Start: func() { f.Node.Start(); f.Start() },
		Close: func() { f.Close(); f.Node.Close() },
	}
}

// Mounts lists what the node has published.
func (f *Files) Mounts() []volume.Mount { return f.Node.Mounts() }

// Create makes an image, which is formatted when it is first mounted.
func (f *Files) Create(ctx context.Context, req volume.CreateRequest) (volume.Volume, error) {
	values, err := f.Node.keys.Read(config.InParameters, req.Parameters)
	if err != nil {
		return volume.Volume{}, err
	}
	store := f.Config.Current().Stores[values.Text(layout.KeyStore)]
	fsType, bytes, err := Order(req, values, store.Values)
	if err != nil {
		return volume.Volume{}, err
	}
	if fsType != "" {
		req.Parameters = maps.Clone(values)
		req.Parameters[KeyFSType.Name] = fsType
	}
	if req.Size.Min > 0 || req.Size.Max == 0 {
		req.Size.Min = bytes
	}
	req.Capabilities = asFolder(req.Capabilities)
	return f.Driver.Create(ctx, req)
}

// asFolder leaves of each capability what concerns the image's folder.
func asFolder(capabilities []volume.Capability) []volume.Capability {
	capabilities = slices.Clone(capabilities)
	for i, c := range capabilities {
		capabilities[i] = volume.Capability{Access: c.Access}
	}
	return capabilities
}

// Validate fails unless the volume exists and can be used as asked.
func (f *Files) Validate(ctx context.Context, ref volume.Ref, parameters map[string]string, capabilities []volume.Capability) error {
	if err := cmp.Or(Check(capabilities...), CheckOurs(ref.ID)); err != nil {
		return err
	}
	return f.Driver.Validate(ctx, ref, parameters, asFolder(capabilities))
}

// CheckOurs refuses an ID that no store of disks can have.
func CheckOurs(id string) error {
	if !volume.Ours(id) {
		return volume.NotFound.Errorf("volume %.200q is not one that Pannier created; register a disk by the ID that `pannier status --json` shows", id)
	}
	return nil
}
