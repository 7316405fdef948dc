package iscsi

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Create makes an image. Parameters that name an existing LUN make nothing, and give a volume that leads there.
func (c *controller) Create(ctx context.Context, req volume.CreateRequest) (volume.Volume, error) {
	values, err := Backend.AllKeys().Read(config.InParameters, req.Parameters)
	if err != nil {
		return volume.Volume{}, err
	}
	if slices.ContainsFunc(addressKeys, values.Has) {
		return c.adopt(req, values)
	}
	secrets, err := chapKeys.Read(config.InSecrets, req.Secrets)
	store, known := c.Config.Current().Stores[values.Text(layout.KeyStore)]
	copiedBeside := !values.Has(layout.KeyStore) && req.FromSnapshot+req.FromVolume != ""
	switch {
	case err != nil:
		return volume.Volume{}, err
	case len(secrets) > 0:
		return volume.Volume{}, volume.Invalid.Errorf("secrets: an export must come back after a reboot, when no call brings a volume's CHAP secrets; move them to the plugin's secrets file")
	case known && !copiedBeside && len(portalsOf(store.Values)) == 0:
		return volume.Volume{}, errNoPortal
	}
	return c.Files.Create(ctx, req)
}

var errNoPortal = volume.Invalid.Errorf(`the store has no key "portal", so nodes could not reach the volume; give the storage host's IP address in the plugin's config`)

func (c *controller) adopt(req volume.CreateRequest, values config.Values) (volume.Volume, error) {
	if !values.Has(keyIQN) || req.FromSnapshot+req.FromVolume != "" {
		return volume.Volume{}, volume.Invalid.Errorf("portal, iqn and lun name an existing LUN; give all of them and no source, or none for a new volume")
	}
	l, err := existing("", values, c.Config.Current())
	context := maps.Clone(values)
	delete(context, layout.KeyOnDelete.Name)
	delete(context, layout.KeyKeepFor.Name)
	return volume.Volume{ID: l.String(), SizeEnforced: true, Context: context}, cmp.Or(err, disk.Check(req.Capabilities...))
}

// Validate takes an existing LUN on trust, since only nodes can reach it.
func (c *controller) Validate(ctx context.Context, ref volume.Ref, parameters map[string]string, capabilities []volume.Capability) error {
	if volume.Ours(ref.ID) {
		return c.Files.Validate(ctx, ref, parameters, capabilities)
	}
	_, err := c.checkUse(ref, capabilities...)
	return err
}

func (c *controller) checkUse(ref volume.Ref, capabilities ...volume.Capability) (config.Values, error) {
	values, err := Backend.AllKeys().Read(config.InContext, ref.Context)
	if err == nil && !volume.Ours(ref.ID) {
		_, err = existing(ref.ID, values, c.Config.Current())
	}
	return values, cmp.Or(err, disk.Check(capabilities...))
}

// Delete refuses a volume that is attached. What `pannier release` has left of its exports goes first.
func (c *controller) Delete(ctx context.Context, ref volume.Ref) error {
	if c.isWatched(ref.ID) {
		if err := c.withAttachments(ctx, ref.ID, nil); err != nil && !errors.Is(err, volume.NotFound) {
			return err
		}
	}
	return c.Files.Delete(ctx, ref)
}

// Expand shows the new size to the nodes that have the disk.
func (c *controller) Expand(ctx context.Context, ref volume.Ref, size volume.Size) (int64, error) {
	capacity, err := c.Files.Expand(ctx, ref, size)
	if err == nil {
		err = c.withAttachments(ctx, ref.ID, nil)
	}
	return capacity, err
}

// A node's ID ends in what tells its machine from others of the same name.
var nodePattern = regexp.MustCompile(`(?s)^(.+)@[0-9a-f]{8}$`)

func holderOf(node string) string { return volume.Digest(node)[:16] }

// Attach exports the disk to one node. A node that has it against this one is cut off first, if it is dead.
func (c *controller) Attach(ctx context.Context, req volume.AttachRequest) (attachment map[string]string, err error) {
	values, err := c.checkUse(req.Ref, req.Capability)
	if err != nil || !volume.Ours(req.ID) {
		return nil, err
	}
	node := nodePattern.FindStringSubmatch(req.Node)
	if node == nil {
		return nil, volume.NotFound.Errorf("node %.200q does not run Pannier's iscsi plugin; run its node job there", req.Node)
	}
	wanted := share.Attachment{
		Node: node[1], Holder: holderOf(req.Node), Token: volume.Token(), Access: disk.Sharing(req.Access),
		Silence: (c.Config.Current().Duration(config.TakeoverAfter) + time.Second - 1).Truncate(time.Second),
	}
	var result atomic.Pointer[map[string]string] // an attempt that was given up on may still end well
	err = disk.Persist(ctx, func() error {
		return c.withAttachments(ctx, req.ID, func(v *attached) error {
			if err := v.Allows(req.Access, values); err != nil {
				return err
			}
			attachment, err := v.attach(wanted)
			if err == nil {
				result.Store(&attachment)
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return *result.Load(), nil
}

func (v *attached) attach(wanted share.Attachment) (map[string]string, error) {
	own := slices.IndexFunc(v.all, func(a share.Attachment) bool { return a.Holder == wanted.Holder })
	had := wanted
	if own >= 0 {
		// The node's other allocations keep what they have.
		had, wanted.Token = v.all[own], v.all[own].Token
		if had.Access == volume.SingleNodeWriter || wanted.Access == volume.MultiNodeReader {
			wanted = had
		}
	}
	if err := v.makeRoom(wanted); err != nil {
		return nil, err
	}
	var err error
	if own < 0 {
		err = v.Attach(wanted)
	} else if had != wanted {
		err = v.Change(had, wanted)
	}
	if err == nil {
		err = v.serve(wanted, true)
	}
	if err != nil && own < 0 {
		return nil, errors.Join(err, v.detach(wanted))
	}
	history, historyErr := disk.HistoryOf(v.image)
	e, attachment := v.export(wanted), disk.Record(v.Values(), history)
	attachment[keyPortals.Name], attachment[keyIQN.Name] = strings.Join(portalsOf(v.Values()), ","), e.iqn()
	attachment[serialField], attachment[initiatorField] = e.serial(), initiatorName(wanted.Holder)
	return attachment, cmp.Or(err, historyErr, v.Saw(wanted))
}

// makeRoom cuts off the nodes that cannot have the disk beside wanted, if all of them are dead.
func (v *attached) makeRoom(wanted share.Attachment) error {
	rivals := slices.DeleteFunc(slices.Clone(v.all), func(a share.Attachment) bool {
		return a.Holder == wanted.Holder || a.Access != volume.SingleNodeWriter && wanted.Access != volume.SingleNodeWriter
	})
	var waiting error
	for _, rival := range rivals {
		if v.export(rival).loggedIn(initiatorName(rival.Holder)) {
			return volume.Refused.Errorf("%s allows one node while it is written to, and node %s has it and is alive; stop the allocation there first", v, rival.Node)
		}
		// After a restart of this host or of the controller, a live node gets time to come back.
		if time.Since(rival.Seen) < rival.Silence || time.Since(v.known[rival.Token].since) < rival.Silence/4 {
			waiting = volume.Unreachable.Errorf("%s is attached to node %s, which has not been silent for its %s yet; try again", v, rival.Node, rival.Silence)
		}
	}
	if waiting != nil {
		return waiting
	}
	for _, rival := range rivals {
		v.log.Warn("cutting a silent node off from a disk", "volume", v.ID().String(), "node", rival.Node, "last_seen", rival.Seen)
		if err := v.detach(rival); err != nil {
			return err
		}
	}
	return nil
}

// logoutPatience is how long the target may take to notice that a node has logged out.
const logoutPatience = 3 * time.Second

// Detach ends a node's export, unless the node is still logged in: Nomad also detaches from a client that it has lost,
// and when one of two registrations of a volume is done with. A dead node's session ends by itself.
func (c *controller) Detach(ctx context.Context, ref volume.Ref, node string) error {
	began := time.Now()
	err := disk.Persist(ctx, func() error {
		return c.withAttachments(ctx, ref.ID, func(v *attached) error {
			for _, a := range v.all {
				if node != "" && a.Holder != holderOf(node) {
					continue
				}
				if v.export(a).loggedIn(initiatorName(a.Holder)) {
					kind := volume.Refused
					if time.Since(began) < logoutPatience {
						kind = volume.Unreachable
					}
					return kind.Errorf("%s is in use: node %s is still logged in; stop its allocations there, or cut it off with `pannier release --force %[2]s`", v, a.Node)
				}
				if err := v.detach(a); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return unless(volume.NotFound, err)
}

// hasWriter reports whether a node may be writing to the volume of that ID.
func (c *controller) hasWriter(ctx context.Context, id string) (bool, error) {
	var found atomic.Bool
	err := c.WithDisk(ctx, id, func(k share.Disk) error {
		all, err := k.Attachments()
		found.Store(slices.ContainsFunc(all, func(a share.Attachment) bool { return a.Access != volume.MultiNodeReader }))
		return err
	})
	return found.Load(), unless(volume.NotFound, err) // a snapshot is no volume
}
