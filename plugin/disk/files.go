package disk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// ImageFile is the name of the disk in a volume's folder.
const ImageFile = "disk.img"

// Files keeps disks as sparse files in a folder store, from which they get their names, holds, snapshots and trash.
type Files struct {
	*share.Driver
	Node *Node
}

// NewFiles returns a store of disks, and the node that mounts them through connector. It touches no storage.
func NewFiles(opts share.Options, connector Connector) (*Files, error) {
	node, err := NewNode(opts, connector)
	if err != nil {
		return nil, err
	}
	opts.Images = images{node}
	driver, err := share.New(opts)
	return &Files{driver, node}, err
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
	store := f.Config.Current().Stores[values.Text(share.KeyStore)]
	fsType, bytes, err := Order(req, values.Over(store.Values))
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

// HistoryOf tells whether an image has a byte that is not zero. Its holes are not read.
func HistoryOf(image *os.File) (History, error) {
	buffer := make([]byte, 64<<10)
	for at := int64(0); ; {
		start, err := image.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return Untouched, nil
		}
		if err != nil {
			return Written, err
		}
		n, err := image.ReadAt(buffer, start)
		if !allZero(buffer[:n]) {
			return Written, nil
		}
		if err != nil && (n == 0 || !errors.Is(err, io.EOF)) {
			return Written, err
		}
		at = start + int64(n)
	}
}

type images struct{ node *Node }

func (images) Resize(data tree.Dir, bytes int64, isNew bool) error {
	// Between another controller's look at the size and its change of it, a larger size would be cut back.
	folder, err := data.OpenFile(".", unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	flags := unix.O_WRONLY
	if isNew {
		flags |= unix.O_CREAT
	}
	image, err := data.OpenFile(ImageFile, flags, 0o600)
	if err != nil {
		return err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil || info.Size() >= bytes {
		return err
	}
	if err = image.Truncate((bytes + block - 1) &^ (block - 1)); errors.Is(err, unix.EFBIG) || errors.Is(err, unix.EINVAL) {
		return volume.OutOfRange.Errorf("the store's file system takes no file of %d bytes; lower capacity_min", bytes)
	}
	if err == nil && !isNew {
		err = image.Sync() // a file system must not grow into what a power cut takes back
	}
	return err
}

const copyTries = 3

var errMoving = volume.Refused.Errorf("the disk was written to while it was copied, so the copy would not be consistent; " +
	"stop its job for the copy, or keep the store on XFS or btrfs, where a copy takes one step")

// Copy takes a reflink, which is one step, or else copies the bytes and checks that none changed meanwhile.
func (i images) Copy(ctx context.Context, id string, from, to tree.Dir, progress *tree.Progress) (err error) {
	for range copyTries {
		if err = i.node.Quiet(ctx, id, func() error { return copyImage(ctx, from, to, progress) }); !errors.Is(err, errMoving) {
			break
		}
	}
	return err
}

func copyImage(ctx context.Context, from, to tree.Dir, progress *tree.Progress) error {
	source, err := from.OpenFile(ImageFile, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.OpenFile(ImageFile, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer target.Close()
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) == nil {
		return nil
	}
	before, err := from.Stat(ImageFile)
	if err := errors.Join(err, to.Unlink(ImageFile)); err != nil {
		return err
	}
	time.Sleep(min(tick, time.Until(time.Unix(before.Ctim.Unix()).Add(tick)))) // so that the next write gets another time
	progress.Files.Store(0)
	progress.Bytes.Store(0)
	if err := tree.Copy(ctx, from, to, tree.CopyOptions{Progress: progress}); err != nil {
		return err
	}
	if after, err := from.Stat(ImageFile); err != nil || after.Ctim != before.Ctim {
		return cmp.Or(err, errMoving)
	}
	return nil
}

// tick is above the longest step of the clock that stamps files.
const tick = 20 * time.Millisecond
