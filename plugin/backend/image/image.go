// Package image keeps volumes as sparse files on this node, and mounts them through loop devices.
package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/backend/local"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/loop"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Backend is the image back end. It has no shared stores, since nothing could cut a node off from a folder.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name:  "image",
		Keys:  config.Keys{local.KeyPath, disk.KeyFSType},
		Disks: true,
	},
	NodeLocal: true,
	Defaults:  local.InDataDir("images"),
	Locate:    local.Folder,
}

// Open returns the plugin.
func Open(opts share.Options) (volume.Plugin, error) {
	c := &connector{dir: filepath.Join(opts.StateDir, "images")}
	var err error
	if c.Files, err = disk.NewFiles(opts, c); err != nil {
		return volume.Plugin{}, err
	}
	return c.Plugin(), os.MkdirAll(c.dir, 0o700)
}

// connector publishes a volume's folder to itself, which takes the hold, and puts a loop device on the image in it.
// The kernel keeps that mount, and so the hold, for as long as the device lasts. A link is the volume's ID.
type connector struct {
	*disk.Files
	dir string
}

func (c *connector) folder(link string) string { return filepath.Join(c.dir, volume.Digest(link)) }

func (c *connector) image(link string) string { return filepath.Join(c.folder(link), disk.ImageFile) }

func (c *connector) Plan(ctx context.Context, req disk.Request) (string, error) {
	if err := disk.CheckOurs(req.ID); err != nil {
		return "", err
	}
	// The store checks the namespace.
	if err := c.Stage(ctx, volume.MountRequest{Ref: req.Ref, Staging: req.Staging}); err != nil {
		return "", err
	}
	return req.ID, c.Unstage(ctx, req.ID, req.Staging)
}

func (c *connector) Connect(ctx context.Context, link string, req disk.Request) (device disk.Device, err error) {
	var values config.Values
	err = c.WithDisk(ctx, link, func(k share.Disk) error {
		values, device.Flags = k.Values(), layout.StoreFlags(config.Store{Values: k.Values(), Secrets: k.Secrets()})
		if req.ReadOnly {
			return nil
		}
		return k.Allows(req.Access, req.Values)
	})
	if err != nil {
		return device, err
	}
	// Readers and writers share one device, so it can always be written.
	err = c.Publish(ctx, volume.MountRequest{
		Ref: volume.Ref{ID: link, Context: map[string]string{layout.KeyMultiWriter.Name: "true"}}, Capability: volume.Capability{Access: volume.SingleNodeWriter},
		Target: c.folder(link),
	})
	if err != nil {
		return device, err
	}
	image, err := os.OpenFile(c.image(link), os.O_RDWR|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return device, volume.Refused.Errorf("the volume's folder has no %s; put the file back, or if it is a local volume, give each plugin a store of its own", disk.ImageFile)
	}
	if err != nil {
		return device, err
	}
	defer image.Close()
	history, err := disk.HistoryOf(image)
	if err != nil {
		return device, err
	}
	device.Record, device.Private = disk.Record(values, history), true
	device.Name, err = c.Node.Loops.Attach(image)
	return device, err
}

// withImage runs do unless the volume's folder is not mounted.
func (c *connector) withImage(link string, do func(*unix.Stat_t) error) error {
	var info unix.Stat_t
	switch err := unix.Stat(c.image(link), &info); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	}
	return do(&info)
}

func (c *connector) Find(link string) (name string, err error) {
	err = c.withImage(link, func(image *unix.Stat_t) error {
		name = c.Node.Loops.On(image)
		return nil
	})
	return name, err
}

func (c *connector) Rescan(_ context.Context, link string) error {
	name, err := c.Find(link)
	if name == "" {
		return err
	}
	return loop.Rescan(name)
}

func (c *connector) Disconnect(ctx context.Context, link string) error {
	if err := c.withImage(link, c.Node.Loops.DetachFrom); err != nil {
		return err
	}
	return c.Unpublish(ctx, link, c.folder(link))
}
