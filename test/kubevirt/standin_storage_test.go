package kubevirt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
)

// The storage classes. CDI takes the mode of a claim from its class.
const (
	blockClass = "standard" // the default
	fileClass  = "file"
	lateClass  = "late"  // waits for the first consumer
	fixedClass = "fixed" // cannot grow
	overhead   = 0.06
)

type claimSpec struct {
	AccessModes                  []string
	StorageClassName, VolumeMode string
	Resources                    struct {
		Requests struct{ Storage kubeapi.Bytes }
	}
	DataSourceRef struct{ Name string }
}

func (c claimSpec) bytes() int64 { return int64(c.Resources.Requests.Storage) }

type dataVolume struct {
	object
	Spec struct {
		Source  struct{ Snapshot struct{ Name string } }
		Storage claimSpec
	}
	Status struct{ Phase string }
}

type claim struct {
	object
	Spec   claimSpec
	Status struct {
		Phase      string
		Capacity   struct{ Storage kubeapi.Bytes }
		Conditions []struct{ Type string }
	}
}

type snapshot struct {
	object
	Spec struct {
		Source                  struct{ PersistentVolumeClaimName string }
		VolumeSnapshotClassName string
	}
	Status struct {
		ReadyToUse  bool
		RestoreSize kubeapi.Bytes
	}
}

func (r *rig) image(name string) string { return filepath.Join(r.dir, name+".img") }

func copyImage(from, to string) error { return exec.Command("cp", "--sparse=always", from, to).Run() }

func (s *standIn) stepStorage() error {
	dvs, dvsErr := listed[dataVolume](s.rig, dataVolumes)
	pvcs, pvcsErr := listed[claim](s.rig, claims)
	shots, shotsErr := listed[snapshot](s.rig, snapshots)
	failures := []error{dvsErr, pvcsErr, shotsErr}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	for name, dv := range dvs {
		pvc, made := pvcs[name]
		switch {
		case !made:
			failures = append(failures, s.makeClaim(dv))
		case pvc.Status.Phase != "Bound":
			failures = append(failures, s.fill(dv, pvc, pvcs, shots))
		case dv.Status.Phase != "Succeeded":
			failures = append(failures, s.setPhase(dv, "Succeeded", ""))
		case int64(pvc.Status.Capacity.Storage) < pvc.Spec.bytes() && !s.noGrowing:
			failures = append(failures, s.grow(pvc))
		}
	}
	for name, pvc := range pvcs {
		if owners := pvc.Metadata.OwnerReferences; len(owners) > 0 && owners[0].UID != dvs[name].Metadata.UID {
			failures = append(failures, s.collect(name))
		}
	}
	for name, shot := range shots {
		if source := shot.Spec.Source.PersistentVolumeClaimName; !shot.Status.ReadyToUse && !s.noSnapshots {
			failures = append(failures, copyImage(s.image(source), s.image(name)), s.patch(s.path(snapshots, name, "status"),
				`{"status":{"readyToUse":true,"creationTime":%s,"restoreSize":"%d"}}`, asJSON(time.Now()), pvcs[source].Status.Capacity.Storage))
		}
	}
	return errors.Join(failures...)
}

func (s *standIn) setPhase(dv dataVolume, phase, message string) error {
	if dv.Status.Phase == phase {
		return nil
	}
	return s.patch(s.path(dataVolumes, dv.name(), "status"), `{"status":{"phase":%q,"conditions":[{"type":"Bound","status":"False","message":%q}]}}`, phase, message)
}

// makeClaim follows CDI's newPersistentVolumeClaim and InflateSizeWithOverhead.
func (s *standIn) makeClaim(dv dataVolume) error {
	wanted := dv.Spec.Storage
	class, bytes := cmp.Or(wanted.StorageClassName, blockClass), wanted.bytes()
	mode := map[string]string{blockClass: "Block", lateClass: "Block", fixedClass: "Block", fileClass: "Filesystem"}[class]
	if mode == "" {
		return s.setPhase(dv, "Pending", "no storage class is called "+class)
	}
	if mode = cmp.Or(wanted.VolumeMode, mode); mode == "Filesystem" {
		bytes = int64(math.Ceil(float64((bytes+mebibyte-1)/mebibyte*mebibyte) * (1 + overhead)))
	}
	meta := dv.Metadata
	return s.send(http.MethodPost, s.path(claims), fmt.Sprintf(`{"metadata":{"name":%q,"labels":%s,"annotations":%s,
		"ownerReferences":[{"apiVersion":"cdi.kubevirt.io/v1beta1","kind":"DataVolume","name":%[1]q,"uid":%[4]q,"controller":true}]},
		"spec":{"storageClassName":%q,"volumeMode":%q,"accessModes":[%q],"resources":{"requests":{"storage":"%d"}}}}`,
		meta.Name, asJSON(meta.Labels), asJSON(meta.Annotations), meta.UID, class, mode, append(wanted.AccessModes, "ReadWriteOnce")[0], bytes))
}

// fill has the checks that the external provisioner makes of a copy.
func (s *standIn) fill(dv dataVolume, pvc claim, pvcs map[string]claim, shots map[string]snapshot) error {
	if pvc.Spec.StorageClassName == lateClass && pvc.Metadata.Annotations[selectedNode] == "" {
		return s.setPhase(dv, "WaitForFirstConsumer", "")
	}
	if s.noFilling {
		return s.setPhase(dv, "ImportInProgress", "the storage is slow")
	}
	original, shot := dv.Spec.Storage.DataSourceRef.Name, dv.Spec.Source.Snapshot.Name
	from, found := pvcs[original]
	switch _, hasShot := shots[shot]; {
	case original != "" && (!found || from.Spec.VolumeMode != pvc.Spec.VolumeMode || from.Spec.bytes() > pvc.Spec.bytes()),
		shot != "" && (!hasShot || int64(shots[shot].Status.RestoreSize) > pvc.Spec.bytes()):
		return s.setPhase(dv, "Failed", "the source is missing, larger or of another mode")
	}
	contents := os.DevNull
	if original+shot != "" {
		contents = s.image(original + shot)
	}
	return errors.Join(copyImage(contents, s.image(dv.name())),
		os.Truncate(s.image(dv.name()), dv.Spec.Storage.bytes()),
		s.patch(s.path(claims, dv.name()), `{"spec":{"volumeName":"pv-%s"}}`, pvc.Metadata.UID),
		s.patch(s.path(claims, dv.name(), "status"), `{"status":{"phase":"Bound","capacity":{"storage":"%d"}}}`, pvc.Spec.bytes()))
}

const selectedNode = "volume.kubernetes.io/selected-node"

// grow leaves the last step to the node that has the claim, as the external resizer does. The size that a guest gets
// is that of KubeVirt's possibleGuestSize.
func (s *standIn) grow(pvc claim) error {
	name, bytes := pvc.name(), pvc.Spec.bytes()
	if pvc.Spec.VolumeMode == "Filesystem" {
		bytes = int64((1-overhead)*float64(bytes)) / mebibyte * mebibyte
	}
	if info, err := os.Stat(s.image(name)); err != nil || info.Size() < bytes {
		return errors.Join(err, os.Truncate(s.image(name), bytes), s.patch(s.path(claims, name, "status"),
			`{"status":{"allocatedResources":{"storage":"%d"},"conditions":[{"type":"FileSystemResizePending","status":"True"}]}}`, pvc.Spec.bytes()))
	}
	for at := range s.plugged {
		if at.volume == name {
			return errors.Join(s.hardware.resize(at, bytes),
				s.patch(s.path(claims, name, "status"), `{"status":{"conditions":null,"capacity":{"storage":"%d"}}}`, pvc.Spec.bytes()))
		}
	}
	return nil
}

// collect is Kubernetes' garbage collector.
func (s *standIn) collect(name string) error {
	for at := range s.plugged {
		if at.volume == name {
			return nil // the claim is protected while a pod has it
		}
	}
	return errors.Join(s.patch(s.path(claims, name), `{"metadata":{"finalizers":null}}`), s.send(http.MethodDelete, s.path(claims, name), "{}"), os.RemoveAll(s.image(name)))
}
