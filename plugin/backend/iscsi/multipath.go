package iscsi

import (
	"context"
	"errors"
	"strings"

	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// multipath is the kernel's name of the device that the host's multipath-tools have put over a LUN's paths.
type multipath string

func multipathOver(paths []path) multipath {
	for _, p := range paths {
		if holder := firstIn("/sys/block", p.device(), "holders"); p.device() != "" && multipath(holder).wwid() != "" {
			return multipath(holder)
		}
	}
	return ""
}

func (m multipath) name() string { return disk.Attribute("/sys/block", string(m), "dm/name") }

func (m multipath) wwid() string {
	if wwid, ok := strings.CutPrefix(disk.Attribute("/sys/block", string(m), "dm/uuid"), "mpath-"); ok {
		return wwid
	}
	return ""
}

// run counts a failure as passing, since these programs fail while udev or multipathd is at work on the same device.
func run(ctx context.Context, name string, args ...string) error {
	_, err := host.Tool{Name: name, Args: args}.Run(ctx)
	if _, ended := errors.AsType[*host.ExitError](err); ended {
		return volume.Unreachable.Errorf("%w; check that multipathd and udev run on the host, and that multipath.conf does not blacklist the disk", err)
	}
	return err
}

// join makes the device even over one path, so that the others are added as they come.
func join(ctx context.Context, paths []path) (multipath, error) {
	device := "/dev/" + paths[0].device()
	err := run(ctx, "multipath", "-a", device)
	if err == nil {
		err = run(ctx, "multipath", device)
	}
	if m := multipathOver(paths); m != "" {
		return m, nil
	}
	if err == nil {
		err = volume.Unreachable.Errorf("multipath made no device over %s; see `multipath -v3 %[1]s` on the host, or give one portal only", device)
	}
	return "", err
}

func (m multipath) resize(ctx context.Context) error {
	return run(ctx, "multipathd", "resize", "map", m.name())
}

// remove takes the LUN off the host's list first, or multipathd would make the device again.
func (m multipath) remove(ctx context.Context) error {
	_ = run(ctx, "multipath", "-w", m.wwid()) // it fails if the list does not have it
	return run(ctx, "multipath", "-f", m.name())
}
