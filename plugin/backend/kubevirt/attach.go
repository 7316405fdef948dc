package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// reservation is how long a hold counts although its VM does not show the disk. It outlasts the order that follows it.
const reservation = kubeapi.RequestTimeout + 5*time.Second

// hold says why a VM has a disk. Whether it has it is for the VM to say.
type hold struct {
	// Instance is the UID of the run of the VM that asked for it.
	Instance string        `json:"instance"`
	Access   volume.Access `json:"access"`
	Until    time.Time     `json:"until,omitzero"`
}

// admits reports whether another VM can have the disk at the same time.
func (h hold) admits(other hold) bool {
	return h.Access == other.Access && h.Access != volume.SingleNodeWriter
}

// outlived reports whether whatever used the disk in that machine has ended. A VM that restarts gets its disks back,
// although it has none mounted.
func (h hold) outlived(m machine) bool {
	return m.ended() || h.Instance != "" && h.Instance != m.instance.Metadata.UID
}

// attachment is one call of Attach.
type attachment struct {
	infra
	req     volume.AttachRequest
	vm      string
	context config.Values
	held    bool // the volume's state has our hold
}

// Attach plugs the disk into the node's VM, and waits until the instance shows it as ready.
func (c *Controller) Attach(ctx context.Context, req volume.AttachRequest) (map[string]string, error) {
	in, unlock, err := c.lock(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	a := attachment{infra: in, req: req}
	if a.vm, err = in.vmOf(req.Node); err != nil {
		return nil, err
	}
	a.context, err = c.keys.Read(config.InContext, req.Context)
	if err = cmp.Or(err, disk.Check(req.Capability)); err != nil {
		return nil, err
	}
	return fetch(ctx, func() (map[string]string, error) { return a.step(ctx) })
}

func (a *attachment) step(ctx context.Context) (map[string]string, error) {
	d, err := a.drives().open(ctx, a.req.ID)
	if err != nil {
		return nil, err
	}
	m, err := a.loadMachine(ctx, a.vm)
	if err != nil {
		return nil, err
	}
	p := m.plugOf(d.meta.Name)
	if err := cmp.Or(a.checkMachine(d, p), d.allows(a.req.Capability), d.awaitClaim()); err != nil {
		return nil, err
	}
	if p.wanted == nil && p.running == nil && p.present() {
		return nil, awaiting("VM %q is still letting go of %s, and %s; repeat the call", a.vm, d, p.progress())
	}
	if !a.held || p.wanted == nil {
		if err := a.hold(ctx, d, p); err != nil {
			return nil, err
		}
	}
	switch {
	case p.ready():
		return a.describe(d, p.running.device)
	case p.wanted == nil || p.running == nil && p.defined != nil:
		err = order(ctx, a.infra, m, m.vm != nil && p.wanted == nil, "addvolume", a.options(d, p))
	case d.dv.Status.Phase != succeeded:
		err = d.awaitFilled()
	}
	return nil, cmp.Or(err, awaiting("%s is not yet plugged into VM %q, and %s; repeat the call, or see `kubectl describe vmi %s`", d, a.vm, p.progress(), a.vm))
}

func (a *attachment) checkMachine(d *drive, p plug) error {
	slots := p.machine.wanted()
	others := slices.DeleteFunc(slices.Clone(slots), func(s slot) bool { return !s.source.hotpluggable() })
	switch limit := a.settings.Number(keyMaxVolumes); {
	case p.vm == nil && p.instance == nil:
		return a.noMachine(a.req.Node)
	case p.ended():
		return volume.Refused.Errorf("VM %q does not run, so it is not the node that asks; start it, or mend the node plugin's --vm-name", a.vm)
	case p.wanted != nil:
		return nil
	case slices.ContainsFunc(slots, func(s slot) bool { return s.name == d.meta.Name }):
		return volume.Refused.Errorf("VM %q has another disk under the name %q; remove that with `virtctl removevolume`", a.vm, d.meta.Name)
	case len(others) >= limit:
		return volume.Full.Errorf("VM %q has %d hot-plugged disks, and the limit is %d; place the job elsewhere, or raise %s", a.vm, len(others), limit, keyMaxVolumes.Name)
	}
	return nil
}

// hold records that the disk is this VM's, and gets it out of the dead VMs that stand in the way. The VMs are read
// after the state and the state is saved before any order, so of two controllers that race, one has to look again.
func (a *attachment) hold(ctx context.Context, d *drive, own plug) error {
	all, err := a.listMachines(ctx)
	if err != nil {
		return err
	}
	mine := hold{own.instance.Metadata.UID, disk.Sharing(a.req.Access), a.api.Now().Add(reservation).Truncate(time.Second)}
	if old := d.state.Holds[a.vm]; own.present() && mine.Access == volume.MultiNodeReader && old.Instance == mine.Instance {
		mine.Access = old.Access // another task there may write
	}
	plugs := slices.DeleteFunc(plugsOf(all, d.meta.Name), func(p plug) bool { return p.name == a.vm })
	dead, err := a.rivals(d, mine, plugs)
	if err != nil {
		return err
	}
	holds := map[string]hold{a.vm: mine}
	for vm, h := range d.state.Holds {
		shown := slices.ContainsFunc(plugs, func(p plug) bool { return p.name == vm })
		if shown {
			h.Until = time.Time{}
		}
		if vm != a.vm && (shown || a.reserved(h)) {
			holds[vm] = h
		}
	}
	d.state.Holds, d.state.Raw = holds, d.state.Raw || a.req.Block
	if err := a.save(ctx, &d.record); err != nil {
		return err
	}
	for _, p := range dead {
		if !p.leaving() {
			a.opts.Log.Warn("taking a volume from a VM that has stopped or restarted", "volume", d.id(), "from", p.name, "to", a.vm)
		}
		err = cmp.Or(err, a.unplug(ctx, p, d.meta.Name))
	}
	a.held = err == nil
	return err
}

func (in infra) reserved(h hold) bool { return in.api.Now().Before(h.Until) }

// rivals returns the other VMs that have to give up the disk, unless one of them may still be using it.
func (a *attachment) rivals(d *drive, mine hold, plugs []plug) (dead []plug, err error) {
	for _, p := range plugs {
		h := d.state.Holds[p.name]
		// One with no hold got the disk from kubevirt-csi-driver, which shares only raw devices.
		switch {
		case mine.admits(h), h.Access == "" && a.req.Block && severalNodes(a.req.Capability):
		case h.outlived(p.machine) || p.leaving():
			dead = append(dead, p)
		default:
			return nil, volume.Refused.Errorf("%s is plugged into VM %q, which still runs; stop its job there, or stop that VM, "+
				"or unplug it with `virtctl removevolume %s --volume-name=%s --persist`", d, p.name, p.name, d.meta.Name)
		}
	}
	for vm, h := range d.state.Holds {
		if vm != a.vm && a.reserved(h) && !mine.admits(h) && !slices.ContainsFunc(plugs, func(p plug) bool { return p.name == vm }) {
			return nil, awaiting("%s is being plugged into VM %q; repeat the call", d, vm)
		}
	}
	return dead, nil
}

// describe tells the node what to look for. CDI does not promise that a blank disk reads as zeros, so none is called untouched.
func (a *attachment) describe(d *drive, device diskDevice) (map[string]string, error) {
	if device.Serial == "" {
		return nil, volume.Refused.Errorf("%s was plugged into VM %q with no serial number, so the node cannot find it; unplug it with `virtctl removevolume`", d, a.vm)
	}
	history := disk.Unknown
	if d.raw() {
		history = disk.Written
	}
	described := disk.Record(d.origin.Parameters, history)
	described[keySerial.Name], described[layout.KeyStore.Name] = device.Serial, d.origin.Parameters.Text(layout.KeyStore)
	return described, nil
}

func (a *attachment) options(d *drive, p plug) addVolumeOptions {
	if s := cmp.Or(p.wanted, p.running); s != nil { // the VM and its instance must agree
		return addVolumeOptions{s.name, s.device, s.source}
	}
	o := addVolumeOptions{Name: d.meta.Name, Disk: diskDevice{Name: d.meta.Name, Serial: d.meta.UID, Shareable: severalNodes(a.req.Capability)}}
	o.Disk.Disk.Bus = a.context.Over(d.origin.Parameters).Text(keyBus)
	o.Source.DataVolume.Name, o.Source.DataVolume.Hotpluggable = d.meta.Name, true
	return o
}

// Detach unplugs the disk, and waits until neither the VM nor its instance shows it.
func (c *Controller) Detach(ctx context.Context, ref volume.Ref, node string) error {
	in, unlock, err := c.lock(ctx, ref.ID)
	if err != nil {
		return err
	}
	defer unlock()
	err = retry(ctx, func() error { return in.detach(ctx, ref.ID, node) })
	if errors.Is(err, volume.NotFound) {
		return nil
	}
	return err
}

func (in infra) detach(ctx context.Context, id, node string) error {
	d, err := in.drives().find(ctx, id)
	if errors.Is(err, volume.NotFound) {
		d, err = in.remains(ctx, id)
	}
	if err != nil {
		return err
	}
	var vm string
	all := make([]machine, 1)
	if node == "" {
		all, err = in.listMachines(ctx)
	} else if vm, err = in.vmOf(node); err == nil {
		all[0], err = in.loadMachine(ctx, vm)
	}
	if err != nil {
		return err
	}
	for _, p := range plugsOf(all, d.meta.Name) {
		err = cmp.Or(err, in.unplug(ctx, p, d.meta.Name))
	}
	before := len(d.state.Holds)
	maps.DeleteFunc(d.state.Holds, func(holder string, _ hold) bool { return node == "" || holder == vm })
	if err == nil && len(d.state.Holds) < before {
		return in.save(ctx, &d.record)
	}
	return err
}

// remains stands for a volume whose DataVolume was removed by hand. A VM that still lists it could never start again.
func (in infra) remains(ctx context.Context, id string) (*drive, error) {
	name, _, err := splitID(nounVolume, id)
	if err != nil {
		return nil, err
	}
	successor, err := kubeapi.Find[dataVolume](ctx, in.api, in.path(dataVolumes, name))
	if err != nil {
		return nil, err
	}
	c, err := kubeapi.Find[claim](ctx, in.api, in.path(claims, name))
	if err != nil {
		return nil, err
	}
	meta := kubeapi.Meta{Name: name, Labels: in.labels()}
	if c != nil {
		meta = c.Meta.Meta
	}
	if successor != nil || !in.ownsDisk(meta) {
		return nil, missing(nounVolume, id)
	}
	return &drive{record: record{meta: meta}}, nil
}
