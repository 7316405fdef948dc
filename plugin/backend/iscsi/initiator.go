package iscsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// The fields of an attachment, beside the keys of the address and disk.Record's.
const (
	serialField    = "serial"
	initiatorField = "initiator"
)

// portalPatience is how long the other portals may take once one has answered.
const portalPatience = 2 * time.Second

// initiator connects LUNs to this node. What it has connected it reads from the kernel.
type initiator struct {
	config *config.Live
	log    hclog.Logger
	// targets keeps the logout for one LUN from meeting the scan for another.
	targets volume.Locks
}

func (i *initiator) Plan(_ context.Context, req disk.Request) (string, error) {
	var l lun
	var err error
	switch a := req.Attachment; {
	case !volume.Ours(req.ID):
		l, err = existing(req.ID, req.Values, i.config.Current())
	case a[serialField] == "" || !iqnPattern.MatchString(a[initiatorField]):
		err = volume.Refused.Errorf("the volume has not been exported to this node; run the plugin's controller on the storage host, with the same plugin ID")
	default:
		l, err = lunAt(a[keyPortals.Name], a[keyIQN.Name], "0")
	}
	if err == nil {
		_, _, err = i.settings(l, req)
	}
	return l.String(), err
}

// settings takes either the volume's secrets or its store's, never a mixture.
func (i *initiator) settings(l lun, req disk.Request) (s settings, flags []string, err error) {
	given, err := Backend.AllKeys().Read(config.InSecrets, req.Secrets)
	if err != nil {
		return nil, nil, err
	}
	name, initiatorName := req.Values.Text(layout.KeyStore), ""
	id, err := volume.ParseID(req.ID)
	if err == nil {
		name, initiatorName = id.Store, req.Attachment[initiatorField]
	}
	store := l.storeOf(i.config.Current(), name)
	secrets := store.Secrets
	if slices.ContainsFunc(chapKeys, given.Has) {
		secrets = config.Hide(given)
	}
	s, err = loginSettings(secrets, req.Secrets, initiatorName)
	// Tasks should outwait a reboot of the storage host. Multipath has its own rule for that.
	if _, given := s[patienceSetting]; err == nil && !given && initiatorName != "" && len(l.portals) == 1 {
		s[patienceSetting] = config.NewSecret("900")
	}
	return s, append(layout.StoreFlags(store), layout.StoreFlags(config.Store{Secrets: config.Hide(given)})...), err
}

// with runs do under the lock of the link's target.
func (i *initiator) with(ctx context.Context, link string, do func(lun) error) error {
	l, err := parseLink(link)
	if err != nil {
		return err
	}
	unlock, err := i.targets.Lock(ctx, l.iqn)
	if err == nil {
		defer unlock()
		err = do(l)
	}
	if err != nil {
		return fmt.Errorf("LUN %s of %s at %s: %w", l.number, l.iqn, strings.Join(l.portals, " and "), err)
	}
	return nil
}

func (i *initiator) Connect(ctx context.Context, link string, req disk.Request) (device disk.Device, err error) {
	if !volume.Ours(req.ID) {
		device.Record = disk.Record(nil, disk.Unknown)
	}
	err = i.with(ctx, link, func(l lun) error {
		var s settings
		if s, device.Flags, err = i.settings(l, req); err != nil {
			return err
		}
		partial, err := l.logIn(ctx, s)
		if err != nil {
			return err
		}
		if partial != nil {
			i.log.Warn("a disk has fewer paths than portals", "target", l.iqn, "error", partial)
		}
		paths, err := l.appear(ctx)
		if err != nil {
			return err
		}
		if err := identify(paths, req); err != nil {
			return err
		}
		m := multipathOver(paths)
		if m == "" && len(l.portals) > 1 {
			m, err = join(ctx, paths)
		}
		device.Name = cmp.Or(string(m), paths[0].device())
		return err
	})
	return device, err
}

// logIn makes a session on each portal that has none, and fails only if that leaves none at all. partial says why some have none.
func (l lun) logIn(ctx context.Context, s settings) (partial, err error) {
	missing := slices.Clone(l.portals)
	reach, stopReaching := context.WithCancel(ctx)
	defer stopReaching()
	for _, existing := range l.sessions() {
		missing = slices.DeleteFunc(missing, func(portal string) bool { return portal == existing.portal() })
		time.AfterFunc(portalPatience, stopReaching)
	}
	failures := make([]error, len(missing))
	var logins sync.WaitGroup
	for at, portal := range missing {
		logins.Go(func() {
			// iscsiadm would try a dead portal for two minutes.
			address, port, _ := net.SplitHostPort(portal)
			if _, failures[at] = mount.Reach(reach, address, port); failures[at] == nil {
				time.AfterFunc(portalPatience, stopReaching)
				failures[at] = login(ctx, l.iqn, portal, s)
			}
		})
	}
	logins.Wait()
	if len(l.sessions()) == 0 {
		telling := slices.IndexFunc(failures, func(err error) bool { return err != nil && volume.KindOf(err) != volume.Unreachable })
		if telling >= 0 {
			return nil, failures[telling]
		}
		return nil, cmp.Or(cmp.Or(failures...), volume.Unreachable.Errorf("the session ended as soon as it began; see iscsid's log"))
	}
	return errors.Join(failures...), nil
}

// appear returns the LUN's paths, once each has its block device.
func (l lun) appear(ctx context.Context) (paths []path, err error) {
	alive := false
	for _, s := range l.sessions() {
		if alive = alive || s.loggedIn(); s.loggedIn() && len(s.paths(l.number)) == 0 {
			if err := s.scan(l.number); err != nil {
				return nil, err
			}
		}
	}
	switch paths = l.paths(); {
	case !alive:
		return nil, volume.Unreachable.Errorf("the target is unreachable: the session has lost its connection; check its server, and the network")
	case len(paths) == 0:
		return nil, volume.NotFound.Errorf("the target shows this node no disk of that number; check lun, and the target's mapping")
	}
	return paths, disk.Persist(ctx, func() error {
		if slices.ContainsFunc(paths, func(p path) bool { return p.device() == "" }) {
			return volume.Unreachable.Errorf("the kernel has made no block device for it; run `modprobe sd_mod` on the host, and see `dmesg`")
		}
		return nil
	})
}

// identify refuses paths that do not all lead to the disk that was asked for.
func identify(paths []path, req disk.Request) error {
	wanted := cmp.Or(req.Values.Text(keyWWID), paths[0].attribute("wwid"))
	for _, p := range paths {
		if found := p.attribute("wwid"); !strings.EqualFold(found, wanted) {
			return volume.Refused.Errorf("it is the disk %q, not %q, so it is left alone; check portal, iqn, lun and wwid", found, wanted)
		}
		if serial := req.Attachment[serialField]; volume.Ours(req.ID) && p.serial() != serial {
			return volume.Refused.Errorf("it has the serial number %q, not %q, so it is left alone; check that the store's portals lead to the storage host", p.serial(), serial)
		}
	}
	return nil
}

func (*initiator) Find(link string) (string, error) {
	l, err := parseLink(link)
	paths := l.paths()
	if err != nil || len(paths) == 0 {
		return "", err
	}
	return cmp.Or(string(multipathOver(paths)), paths[0].device()), nil
}

func (i *initiator) Rescan(ctx context.Context, link string) error {
	return i.with(ctx, link, func(l lun) error {
		for _, s := range l.sessions() {
			for _, p := range s.paths(l.number) {
				if s.loggedIn() {
					_ = p.set("rescan", "1") // the caller looks at the size
				}
			}
		}
		if m := multipathOver(l.paths()); m != "" {
			return m.resize(ctx)
		}
		return nil
	})
}

// Disconnect removes the LUN's devices, and logs out only of sessions that have no other disk.
func (i *initiator) Disconnect(ctx context.Context, link string) error {
	return i.with(ctx, link, func(l lun) error {
		if m := multipathOver(l.paths()); m != "" {
			if err := m.remove(ctx); err != nil {
				return err
			}
		}
		idle := slices.Clone(l.portals)
		for _, s := range l.sessions() {
			own := s.paths(l.number)
			if len(s.paths("*")) == len(own) {
				if err := iscsiadm(ctx, nothingFound, "--mode=session", "--sid="+s.number, "--logout"); err != nil {
					return err
				}
				continue
			}
			idle = slices.DeleteFunc(idle, func(portal string) bool { return portal == s.portal() })
			for _, p := range own {
				if err := p.set("delete", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
		}
		for _, portal := range idle {
			if len(records(l.iqn, portal)) > 0 {
				if err := forget(ctx, l.iqn, portal); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
