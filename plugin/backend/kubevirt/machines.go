package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// machine is a VM and its instance. Either can be there without the other.
type machine struct {
	name     string
	vm       *virtualMachine
	instance *instance
}

// vmOf reads a node ID. It passes over the namespace, which under Cluster API may be that of another cluster.
func (in infra) vmOf(node string) (string, error) {
	if _, err := parseVM(node); err != nil {
		return "", in.noMachine(node)
	}
	return path.Base(node), nil
}

func (in infra) noMachine(node string) error {
	return volume.NotFound.Errorf("node %.300q is no VM in the namespace %q; name its VM in the Nomad client's metadata kubevirt_vm, or with --vm-name", node, in.namespace)
}

// loadMachine reads the VM first, like listMachines, because a disk is added to the VM before the instance.
func (in infra) loadMachine(ctx context.Context, name string) (m machine, err error) {
	m.name = name
	if m.vm, err = kubeapi.Find[virtualMachine](ctx, in.api, in.path(vms, name)); err == nil {
		m.instance, err = kubeapi.Find[instance](ctx, in.api, in.path(instances, name))
	}
	return m, err
}

func (in infra) listMachines(ctx context.Context) ([]machine, error) {
	defined, err := kubeapi.List[virtualMachine](ctx, in.api, in.path(vms), "")
	if err != nil {
		return nil, err
	}
	started, err := kubeapi.List[instance](ctx, in.api, in.path(instances), "")
	byName := map[string]machine{}
	for _, vm := range defined {
		byName[vm.Metadata.Name] = machine{name: vm.Metadata.Name, vm: vm}
	}
	for _, i := range started {
		byName[i.Metadata.Name] = machine{i.Metadata.Name, byName[i.Metadata.Name].vm, i}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b machine) int { return strings.Compare(a.name, b.name) }), err
}

// ended reports whether KubeVirt knows that the guest runs no more.
func (m machine) ended() bool {
	return m.instance == nil || m.instance.Status.Phase == succeeded || m.instance.Status.Phase == "Failed"
}

// slot is a disk's entry in a VM or an instance.
type slot struct {
	name   string
	source volumeSource
	device diskDevice
}

func (s instanceSpec) slots() (all []slot) {
	devices := map[string]diskDevice{}
	for _, device := range s.Domain.Devices.Disks {
		devices[device.Name] = device
	}
	for _, v := range s.Volumes {
		all = append(all, slot{v.Name, v.volumeSource, devices[v.Name]})
	}
	return all
}

// wanted lists what the VM will have once KubeVirt has worked off its requests.
func (m machine) wanted() []slot {
	if m.vm == nil {
		return m.running()
	}
	all := m.vm.Spec.Template.Spec.slots()
	for _, request := range m.vm.Status.VolumeRequests {
		add := request.AddVolumeOptions
		all = slices.DeleteFunc(all, func(s slot) bool { return s.name == cmp.Or(add.Name, request.RemoveVolumeOptions.Name) })
		if add.Name != "" {
			all = append(all, slot{add.Name, add.Source, add.Disk})
		}
	}
	return all
}

func (m machine) running() []slot {
	if m.ended() {
		return nil
	}
	return m.instance.Spec.slots()
}

// plug is how far one disk is into one machine. Each field is nil where the disk is not.
type plug struct {
	machine
	// defined is in the VM's template, wanted allows for requests that wait, and running is in the instance.
	defined, wanted, running *slot
	status                   *volumeStatus
}

func first[T any](all []T, match func(T) bool) *T {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return &all[i]
	}
	return nil
}

func (m machine) plugOf(dv string) plug {
	isIt := func(s slot) bool { return s.source.disk() == dv }
	p := plug{machine: m, wanted: first(m.wanted(), isIt), running: first(m.running(), isIt)}
	if m.vm != nil {
		p.defined = first(m.vm.Spec.Template.Spec.slots(), isIt)
	}
	if !m.ended() {
		name := cmp.Or(p.running, &slot{name: dv}).name
		p.status = first(m.instance.Status.VolumeStatus, func(s volumeStatus) bool {
			return cmp.Or(s.PersistentVolumeClaimInfo.ClaimName, dv) == dv && s.Name == name || s.PersistentVolumeClaimInfo.ClaimName == dv
		})
	}
	return p
}

// present reports whether the machine has the disk or is about to. KubeVirt cannot work off a request while an ended
// instance is kept, so then the request to remove it has to be enough.
func (p plug) present() bool {
	return p.wanted != nil || p.running != nil || p.status != nil || p.defined != nil && (p.instance == nil || !p.ended())
}

func (p plug) ready() bool {
	return p.wanted != nil && p.running != nil && (p.vm == nil || p.defined != nil) && p.status != nil && p.status.Phase == "Ready"
}

// leaving reports whether the disk is on its way out with no more orders.
func (p plug) leaving() bool { return p.wanted == nil && (p.running == nil || p.defined != nil) }

func (p plug) progress() string {
	if p.status == nil {
		return "the instance does not show it"
	}
	return strings.TrimSuffix(fmt.Sprintf("the instance shows it as %q: %s", p.status.Phase, p.status.Message), ": ")
}

// plugsOf lists the machines that have the disk.
func plugsOf(all []machine, dv string) (plugs []plug) {
	for _, m := range all {
		if p := m.plugOf(dv); p.present() {
			plugs = append(plugs, p)
		}
	}
	return plugs
}

// order sends addvolume or removevolume to the VM, or else to its instance.
func order[T any](ctx context.Context, in infra, m machine, toVM bool, action string, options T) error {
	target := instances
	if toVM {
		target = vms
	}
	err := kubeapi.Send(ctx, in.api, http.MethodPut, in.path(target.actions(), m.name, action), options)
	switch code := kubeapi.Code(err); {
	case err == nil:
		return nil
	case errors.Is(err, volume.NotFound):
		return awaiting("VM %q has just gone: %v; repeat the call", m.name, err)
	case !toVM && m.vm != nil && (code == http.StatusBadRequest || code == http.StatusForbidden):
		// With declarative hot-plug the instance takes no orders, and follows its VM by itself.
		return awaiting("the instance of VM %q has not followed the VM, and takes no %s itself: %v", m.name, action, err)
	}
	return fmt.Errorf("%s on VM %q: %w", action, m.name, err)
}

// unplug takes the next step to get a disk out of a machine that has it, and says what is awaited then.
func (in infra) unplug(ctx context.Context, p plug, dv string) error {
	s := cmp.Or(p.wanted, p.running)
	if s != nil && !s.source.hotpluggable() {
		return volume.Refused.Errorf("%q is a fixed disk of VM %q, and cannot be unplugged; take it out of that VM's definition", dv, p.name)
	}
	if !p.leaving() {
		if err := order(ctx, in, p.machine, p.vm != nil && p.wanted != nil, "removevolume", reference{Name: s.name}); err != nil {
			return err
		}
	}
	return awaiting("VM %q has not yet let go of %q, and %s; repeat the call, or see `kubectl describe vmi %s`", p.name, dv, p.progress(), p.name)
}
