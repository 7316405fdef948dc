package lustre

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// client is one mount of a whole file system, which serves every store in it.
type client struct {
	servers servers
	name    string
	options mount.Options
	tuning  tuning
	onlyFor string // the volume that has this mount to itself, if any
}

func (c client) Identity() string {
	return fmt.Sprintf("lustre %s %s %q %q %q", c.servers, c.name, c.options, c.tuning, c.onlyFor)
}

// Mount tunes a mount beside the target and then binds it there, so that a crash leaves no untuned one to be adopted.
func (c client) Mount(ctx context.Context, target string) error {
	if c.tuning == (tuning{}) {
		return c.mountOn(ctx, target)
	}
	aside := target + ".tuning"
	if _, err := mount.Remove(ctx, aside, true); err != nil {
		return err
	}
	if err := os.Mkdir(aside, 0o700); err != nil {
		return err
	}
	defer func() { _, _ = mount.Remove(context.WithoutCancel(ctx), aside, true) }() // else it is dropped when idle
	if err := c.mountOn(ctx, aside); err != nil {
		return err
	}
	if err := c.tuning.apply(ctx, aside, volume.Digest(c.Identity())); err != nil {
		return err
	}
	return unix.Mount(aside, target, "", unix.MS_BIND, "")
}

func (c client) mountOn(ctx context.Context, target string) error {
	numeric, err := c.servers.resolve(ctx)
	if err == nil {
		// The module takes its source from the options, and wants it last.
		device := source{servers: numeric, name: c.name}.String()
		err = mount.FileSystem("lustre", device, target, slices.Concat(c.options, mount.Options{"device=" + device}))
	}
	if err != nil {
		return fmt.Errorf("cannot mount the Lustre file system %s: %w", c.name, explainMount(err))
	}
	return nil
}

// resolve turns host names into addresses, since the kernel knows no names. One server that has an address is enough.
func (s servers) resolve(ctx context.Context) (numeric servers, err error) {
	for _, server := range s {
		var known []nid
		for _, n := range server {
			if _, notIP := netip.ParseAddr(n.address); notIP != nil && !isNumber(n.address) {
				found, lookErr := mount.Lookup(ctx, n.address)
				if lookErr != nil {
					err = volume.Unreachable.Errorf("the server's name %s has no address (%v); correct exaFS, or this host's DNS", n.address, lookErr)
					continue
				}
				n.address = found.String()
			}
			known = append(known, n)
		}
		if len(known) > 0 {
			numeric = append(numeric, known)
		}
	}
	if len(numeric) == 0 {
		return nil, err
	}
	return numeric, nil
}

func explainMount(err error) error {
	if _, explained := errors.AsType[volume.Kind](err); explained {
		return err
	}
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOENT:
		return volume.Refused.Errorf("the management server knows no file system of that name; check the name after `:/` in exaFS, which has letter case")
	case unix.EINVAL:
		return volume.Invalid.Errorf("this node is not on the server's LNet network, or the client rejects a mount option; " +
			"compare exaFS with `lctl list_nids`, check mount_flags and mountOptions, or see `dmesg`")
	case unix.EACCES, unix.EPERM:
		return volume.Denied.Errorf("access denied by the servers; check this node's nodemap and keys")
	default:
		return volume.Unreachable.Errorf("its management or metadata server is unreachable: %v; try `lctl ping` on the NIDs of exaFS", err)
	}
}
