package kubevirt

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/stretchr/testify/require"
)

type device struct {
	Name      string `json:"name"`
	Serial    string `json:"serial,omitempty"`
	Shareable bool   `json:"shareable,omitempty"`
	Disk      struct {
		Bus string `json:"bus"`
	} `json:"disk"`
}

type source struct {
	DataVolume struct {
		Name         string `json:"name"`
		Hotpluggable bool   `json:"hotpluggable,omitempty"`
	} `json:"dataVolume"`
}

type vmVolume struct {
	Name string `json:"name"`
	source
}

type machineSpec struct {
	Domain struct {
		Devices struct {
			Disks []device `json:"disks"`
		} `json:"devices"`
	} `json:"domain"`
	Volumes []vmVolume `json:"volumes"`
}

type options struct {
	Name   string `json:"name"`
	Disk   device `json:"disk,omitzero"`
	Source source `json:"volumeSource,omitzero"`
}

type request struct {
	Add    options `json:"addVolumeOptions,omitzero"`
	Remove options `json:"removeVolumeOptions,omitzero"`
}

func (r request) volume() string { return r.Add.Name + r.Remove.Name }

type vm struct {
	object
	Spec   struct{ Template struct{ Spec machineSpec } }
	Status struct{ VolumeRequests []request }
}

type volumeStatus struct {
	Name    string `json:"name"`
	Phase   string `json:"phase"`
	Message string `json:"message,omitempty"`
}

type instance struct {
	object
	Spec   machineSpec
	Status struct {
		Phase        string
		VolumeStatus []volumeStatus
	}
}

func (m machineSpec) index(name string) int {
	return slices.IndexFunc(m.Volumes, func(v vmVolume) bool { return v.Name == name })
}

// applied follows KubeVirt's ApplyVolumeRequestOnVMISpec.
func (m machineSpec) applied(r request) machineSpec {
	disks := &m.Domain.Devices.Disks
	switch i := m.index(r.volume()); {
	case r.Add.Name != "" && i < 0:
		m.Volumes, *disks = append(slices.Clip(m.Volumes), vmVolume{r.Add.Name, r.Add.Source}), append(slices.Clip(*disks), r.Add.Disk)
	case r.Remove.Name != "" && i >= 0:
		m.Volumes, *disks = slices.Delete(slices.Clone(m.Volumes), i, i+1), slices.Delete(slices.Clone(*disks), i, i+1)
	}
	return m
}

// conflicts follows KubeVirt's verifyVolumeOption.
func (m machineSpec) conflicts(r request) bool {
	i := m.index(r.volume())
	return r.Add.Name != "" && i >= 0 || r.Remove.Name != "" && (i < 0 || !m.Volumes[i].DataVolume.Hotpluggable)
}

var (
	diskName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	serial   = regexp.MustCompile(`^[A-Za-z0-9_.+-]{0,36}$`)
)

// serveOrder follows virt-api's addVolumeRequestHandler and removeVolumeRequestHandler, and the webhook behind them.
func (s *standIn) serveOrder(w http.ResponseWriter, req *http.Request) {
	var r request
	name, into := req.PathValue("name"), map[string]*options{"addvolume": &r.Add, "removevolume": &r.Remove}[req.PathValue("action")]
	body := json.NewDecoder(req.Body)
	body.DisallowUnknownFields()
	switch {
	case !s.permits(req):
		answer(w, http.StatusForbidden, name, "the user cannot update this resource")
		return
	case body.Decode(into) != nil || r.volume() == "":
		answer(w, http.StatusBadRequest, name, "the options are incomplete")
		return
	case r.Add.Name != "" && (!diskName.MatchString(r.Add.Name) || !serial.MatchString(r.Add.Disk.Serial) || r.Add.Disk.Disk.Bus != "scsi" && r.Add.Disk.Disk.Bus != "virtio"):
		answer(w, http.StatusUnprocessableEntity, name, "the disk's name, serial or bus is not allowed")
		return
	case r.Add.Name != "":
		r.Add.Disk.Name, r.Add.Source.DataVolume.Hotpluggable = r.Add.Name, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	order := s.orderInstance
	if req.PathValue("resource") == "virtualmachines" {
		order = s.orderVM
	}
	if code, err := order(name, r); err != nil {
		answer(w, http.StatusInternalServerError, name, err.Error())
	} else if code != http.StatusAccepted {
		answer(w, code, name, http.StatusText(code))
	} else {
		w.WriteHeader(code)
	}
}

func (s *standIn) orderVM(name string, r request) (int, error) {
	all, err := listed[vm](s.rig, vms)
	v, found := all[name]
	waiting := slices.IndexFunc(v.Status.VolumeRequests, func(other request) bool { return other.volume() == r.volume() })
	switch spec := v.Spec.Template.Spec; {
	case !found:
		return http.StatusNotFound, err
	case spec.conflicts(r) || waiting >= 0:
		return http.StatusConflict, nil
	case s.declarative:
		return http.StatusAccepted, s.setTemplate(name, spec.applied(r))
	}
	return http.StatusAccepted, s.patch(s.path(vms, name, "status"), `{"status":{"volumeRequests":%s}}`, asJSON(append(v.Status.VolumeRequests, r)))
}

func (s *standIn) orderInstance(name string, r request) (int, error) {
	all, err := listed[instance](s.rig, instances)
	switch i, found := all[name]; {
	case !found:
		return http.StatusNotFound, err
	case s.declarative && len(i.Metadata.OwnerReferences) > 0:
		return http.StatusBadRequest, nil
	case i.Status.Phase != "Running" || i.Spec.conflicts(r):
		return http.StatusConflict, nil
	default:
		return http.StatusAccepted, s.setSpec(name, i.Spec.applied(r))
	}
}

func (s *standIn) setTemplate(name string, spec machineSpec) error {
	return s.patch(s.path(vms, name), `{"spec":{"template":{"spec":%s}}}`, asJSON(spec))
}

func (s *standIn) setSpec(name string, spec machineSpec) error {
	return s.patch(s.path(instances, name), `{"spec":%s}`, asJSON(spec))
}

func (s *standIn) stepMachines() error {
	defined, vmsErr := listed[vm](s.rig, vms)
	started, instancesErr := listed[instance](s.rig, instances)
	failures := []error{vmsErr, instancesErr}
	for name, i := range started {
		if i.Status.Phase == "Running" {
			failures = append(failures, s.stepInstance(name, i))
		}
	}
	for name, v := range defined {
		failures = append(failures, s.stepVM(name, v, started[name]))
	}
	return errors.Join(failures...)
}

// stepVM follows the VM controller's handleVolumeRequests and trimDoneVolumeRequests, or its patchHotplugVolumes.
func (s *standIn) stepVM(name string, v vm, i instance) error {
	spec, running := v.Spec.Template.Spec, i.Status.Phase == "Running"
	if s.declarative && running && asJSON(spec) != asJSON(i.Spec) {
		return s.setSpec(name, spec)
	}
	if len(v.Status.VolumeRequests) == 0 {
		return nil
	}
	r := v.Status.VolumeRequests[0]
	switch {
	case i.name() != "" && !i.Spec.conflicts(r) && !running:
		return nil // an instance that has ended refuses the order, and the request stays
	case i.name() != "" && !i.Spec.conflicts(r):
		return s.setSpec(name, i.Spec.applied(r))
	case !spec.conflicts(r):
		return s.setTemplate(name, spec.applied(r))
	}
	return s.patch(s.path(vms, name, "status"), `{"status":{"volumeRequests":%s}}`, asJSON(v.Status.VolumeRequests[1:]))
}

// stepInstance follows updateVolumeStatus and virt-handler: a status outlasts its volume until the disk is out.
func (s *standIn) stepInstance(name string, i instance) (err error) {
	statuses := slices.Clone(i.Status.VolumeStatus)
	for n := range statuses {
		status := &statuses[n]
		switch at, wanted := (socket{name, status.Name}), i.Spec.index(status.Name); {
		case wanted < 0 && status.Phase == "Detaching":
			status.Phase = ""
		case wanted < 0 && !s.noUnplugging:
			status.Phase, err = "Detaching", errors.Join(err, s.unplug(at))
		case wanted >= 0 && status.Phase != "Ready" && !s.noPlugging:
			err = errors.Join(err, s.plug(at, i.Spec.Domain.Devices.Disks[wanted], status))
		}
	}
	statuses = slices.DeleteFunc(statuses, func(status volumeStatus) bool { return status.Phase == "" })
	for _, v := range i.Spec.Volumes {
		if !slices.ContainsFunc(statuses, func(status volumeStatus) bool { return status.Name == v.Name }) {
			statuses = append(statuses, volumeStatus{v.Name, "Pending", "the attachment pod is starting"})
		}
	}
	if slices.Equal(statuses, i.Status.VolumeStatus) {
		return err
	}
	return errors.Join(err, s.patch(s.path(instances, name, "status"), `{"status":{"volumeStatus":%s}}`, asJSON(statuses)))
}

func (s *standIn) plug(at socket, d device, status *volumeStatus) error {
	dvs, err := listed[dataVolume](s.rig, dataVolumes)
	switch dvs[at.volume].Status.Phase {
	case "WaitForFirstConsumer":
		return s.patch(s.path(claims, at.volume), `{"metadata":{"annotations":{%q:"infra-1"}}}`, selectedNode)
	case "Succeeded":
	default:
		return err
	}
	for other, has := range s.plugged {
		if other.volume == at.volume && other != at && (!has.Shareable || !d.Shareable) {
			s.Errorf("%s is plugged into %s while %s has it", at.volume, at.vm, other.vm)
		}
	}
	s.plugged[at], status.Phase, status.Message = d, "Ready", ""
	return s.hardware.plug(at, d, s.image(at.volume))
}

func (s *standIn) unplug(at socket) error {
	if _, in := s.plugged[at]; !in {
		return nil
	}
	delete(s.plugged, at)
	return s.hardware.unplug(at)
}

// addVM defines a VM and starts it.
func (s *standIn) addVM(names ...string) {
	for _, name := range names {
		s.with(func() {
			require.NoError(s, s.send(http.MethodPost, s.path(vms), fmt.Sprintf(
				`{"apiVersion":"kubevirt.io/v1","kind":"VirtualMachine","metadata":{"name":%q},"spec":{"template":{"spec":{}}}}`, name)))
		})
		s.boot(name)
	}
}

// boot starts an instance with the disks of the VM of that name, or with none if there is no such VM.
func (s *standIn) boot(name string) {
	s.with(func() {
		all, err := listed[vm](s.rig, vms)
		require.NoError(s, err)
		owners := ""
		if v, found := all[name]; found {
			owners = fmt.Sprintf(`{"apiVersion":"kubevirt.io/v1","kind":"VirtualMachine","name":%q,"uid":%q}`, name, v.Metadata.UID)
		}
		require.NoError(s, s.send(http.MethodPost, s.path(instances), fmt.Sprintf(`{"apiVersion":"kubevirt.io/v1","kind":"VirtualMachineInstance",
			"metadata":{"name":%q,"ownerReferences":[%s]},"spec":%s}`, name, owners, asJSON(all[name].Spec.Template.Spec))))
		require.NoError(s, s.patch(s.path(instances, name, "status"), `{"status":{"phase":"Running"}}`))
	})
}

// powerOff ends an instance. It is left in that phase, or removed if there is none.
func (s *standIn) powerOff(name, phase string) {
	s.with(func() {
		for at := range s.plugged {
			if at.vm == name {
				require.NoError(s, s.unplug(at))
			}
		}
		if phase == "" {
			require.NoError(s, s.send(http.MethodDelete, s.path(instances, name), "{}"))
		} else {
			require.NoError(s, s.patch(s.path(instances, name, "status"), `{"status":{"phase":%q}}`, phase))
		}
	})
}

// holders lists the VMs whose hardware has the disk.
func (s *standIn) holders(id string) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for at := range s.plugged {
		if at.volume == objectOf(id) {
			names = append(names, at.vm)
		}
	}
	slices.Sort(names)
	return names
}
