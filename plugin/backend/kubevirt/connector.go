package kubevirt

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// virtioSerial is how much of a serial number a virtio disk shows.
	virtioSerial = 20
	// scanAfter is how long the kernel gets to notice a disk by itself.
	scanAfter = 2 * time.Second
)

// connector finds a hot-plugged disk by its serial number, which is its link. It asks the kernel, not udev.
type connector struct {
	sysfs  string
	config *config.Live
}

var _ disk.Connector = connector{}

func (connector) Plan(_ context.Context, req disk.Request) (string, error) {
	// kubevirt-csi-driver's controller tells the node nothing, and has the serial in the volume's context.
	serial := cmp.Or(req.Attachment[keySerial.Name], req.Values.Text(keySerial))
	if _, err := parseSerial(serial); err != nil {
		return "", volume.Invalid.Errorf("no serial number came with volume %.200q, so its disk cannot be told from others; "+
			"run a controller for this plugin, and register the volume again", req.ID)
	}
	return serial, nil
}

// hasSerial reports whether the block device of that name shows the serial number, on either bus.
func (c connector) hasSerial(name, serial string) bool {
	dir := filepath.Join(c.sysfs, "block", name)
	page, err := os.ReadFile(filepath.Join(dir, "device", "vpd_pg80"))
	if err != nil {
		return disk.Attribute(dir, "serial") == serial[:min(len(serial), virtioSerial)]
	}
	return unitSerial(page) == serial && !strings.Contains(disk.Attribute(dir, "device", "state"), "offline")
}

// unitSerial reads SCSI's Unit Serial Number page.
func unitSerial(page []byte) string {
	if len(page) < 4 || page[1] != 0x80 {
		return ""
	}
	text, length := page[4:], int(binary.BigEndian.Uint16(page[2:]))
	if length > len(text) {
		return ""
	}
	return strings.Trim(string(text[:length]), " \x00")
}

func (c connector) Find(serial string) (found string, err error) {
	entries, err := os.ReadDir(filepath.Join(c.sysfs, "block"))
	if err != nil {
		return "", volume.Unsupported.Errorf("cannot list this VM's disks: %v; give the plugin /sys", err)
	}
	for _, entry := range entries {
		if serial == "" || !c.hasSerial(entry.Name(), serial) {
			continue
		}
		if found != "" {
			return "", volume.Unreachable.Errorf("the disks %s and %s both have the serial number %s, so neither is used; unplug the wrong one", found, entry.Name(), serial)
		}
		found = entry.Name()
	}
	return found, nil
}

func (c connector) Connect(ctx context.Context, serial string, req disk.Request) (disk.Device, error) {
	patience, cancel := context.WithTimeout(ctx, scanAfter)
	defer cancel()
	device := disk.Device{Flags: layout.StoreFlags(c.config.Current().Stores[cmp.Or(req.Attachment[layout.KeyStore.Name], defaultStore)])}
	err := disk.Persist(patience, func() (err error) {
		if device.Name, err = c.Find(serial); err != nil {
			return err
		}
		// The kernel remembers a SCSI disk's serial, although another disk may have taken its place unnoticed.
		if device.Name != "" {
			if err := c.reread(device.Name); err != nil || c.hasSerial(device.Name, serial) {
				return err
			}
		}
		return volume.Unreachable.Errorf("this VM has no disk with the serial number %s; check that --vm-name names this VM, "+
			"and that its kernel has virtio_scsi and sd_mod, or virtio_blk and PCI hot-plug", serial)
	})
	if errors.Is(err, volume.Unreachable) && ctx.Err() == nil {
		c.scan()
	}
	return device, err
}

// scan makes up for a hot-plug event that the kernel has missed.
func (c connector) scan() {
	hosts, _ := filepath.Glob(filepath.Join(c.sysfs, "class/scsi_host/*"))
	for _, host := range hosts {
		if disk.Attribute(host, "proc_name") != "virtio_scsi" {
			continue
		}
		known, _ := filepath.Glob(filepath.Join(host, "device/target*/*/rescan"))
		for _, rescan := range known {
			_ = poke(rescan, "1") // the next look tells
		}
		_ = poke(filepath.Join(host, "scan"), "- - -")
	}
}

// reread makes the kernel ask a SCSI disk for its size and identity again. A virtio disk has no need and no such file.
func (c connector) reread(name string) error {
	err := poke(filepath.Join(c.sysfs, "block", name, "device", "rescan"), "1")
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	kind := volume.Unreachable
	if volume.KindOf(err) == volume.Refused {
		kind = volume.Unsupported
	}
	return kind.Errorf("cannot have the kernel look at the disk %s: %v; check that the plugin is privileged", name, err)
}

func poke(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

func (c connector) Rescan(_ context.Context, serial string) error {
	name, err := c.Find(serial)
	if err != nil || name == "" {
		return err
	}
	return c.reread(name)
}

// Disconnect has nothing to undo, since only the controller can unplug the disk.
func (connector) Disconnect(context.Context, string) error { return nil }
