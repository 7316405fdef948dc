package kubevirt

import (
	"cmp"
	"slices"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
)

// resource is a kind of object in the infrastructure cluster.
type resource struct{ group, version, plural string }

var (
	dataVolumes     = resource{"cdi.kubevirt.io", "v1beta1", "datavolumes"}
	claims          = resource{"", "v1", "persistentvolumeclaims"}
	volumeSnapshots = resource{"snapshot.storage.k8s.io", "v1", "volumesnapshots"}
	vms             = resource{"kubevirt.io", "v1", "virtualmachines"}
	instances       = resource{"kubevirt.io", "v1", "virtualmachineinstances"}
)

func (r resource) apiVersion() string { return r.group + "/" + r.version }

// actions is where KubeVirt takes orders for objects of this kind.
func (r resource) actions() resource { return resource{"subresources." + r.group, r.version, r.plural} }

type reference struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

type sizes struct {
	Storage kubeapi.Bytes `json:"storage"`
}

type resources struct {
	Requests sizes `json:"requests"`
}

type claimSpec struct {
	AccessModes   []string  `json:"accessModes,omitempty"`
	Class         string    `json:"storageClassName,omitempty"`
	VolumeMode    string    `json:"volumeMode,omitempty"`
	Resources     resources `json:"resources"`
	DataSourceRef reference `json:"dataSourceRef,omitzero"`
}

func (s claimSpec) bytes() int64 { return int64(s.Resources.Requests.Storage) }

type condition struct{ Type, Status, Message string }

type dataVolume struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Meta       kubeapi.Meta `json:"metadata"`
	Spec       struct {
		Source struct {
			Blank    *struct{} `json:"blank,omitempty"`
			Snapshot reference `json:"snapshot,omitzero"`
		} `json:"source,omitzero"`
		Storage claimSpec `json:"storage"`
	} `json:"spec"`
	Status struct {
		Phase      string
		Conditions []condition
	} `json:"status,omitzero"`
}

const succeeded = "Succeeded"

// progress says how far CDI has come, in its own words.
func (dv *dataVolume) progress() string {
	text := "its phase is " + cmp.Or(dv.Status.Phase, "not set")
	for _, c := range dv.Status.Conditions {
		if c.Status != "True" && c.Message != "" {
			return text + ": " + c.Message
		}
	}
	return text
}

type claim struct {
	Meta struct {
		kubeapi.Meta
		OwnerReferences []struct{ UID string }
	} `json:"metadata"`
	Spec   claimSpec
	Status struct {
		Capacity   sizes
		Allocated  sizes `json:"allocatedResources"`
		Conditions []condition
		Resizing   struct{ Storage string } `json:"allocatedResourceStatuses"`
	}
}

// madeFor tells a DataVolume's claim from one that an earlier volume of that name left.
func (c *claim) madeFor(dv *dataVolume) bool {
	return c != nil && slices.Contains(c.Meta.OwnerReferences, struct{ UID string }{dv.Meta.UID})
}

func (c *claim) block() bool { return c.Spec.VolumeMode == "Block" }

// grown reports whether the storage has the size that the claim asks for. What is left is done where it is attached.
func (c *claim) grown() bool {
	return int64(c.Status.Capacity.Storage) >= c.Spec.bytes() ||
		slices.ContainsFunc(c.Status.Conditions, func(c condition) bool { return c.Type == "FileSystemResizePending" && c.Status == "True" }) &&
			(c.Status.Allocated.Storage == 0 || int64(c.Status.Allocated.Storage) >= c.Spec.bytes())
}

type volumeSnapshot struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Meta       kubeapi.Meta `json:"metadata"`
	Spec       struct {
		Source struct {
			Claim string `json:"persistentVolumeClaimName"`
		} `json:"source"`
		Class string `json:"volumeSnapshotClassName,omitempty"`
	} `json:"spec"`
	Status struct {
		CreationTime time.Time
		ReadyToUse   bool
		RestoreSize  kubeapi.Bytes
		Error        struct{ Message string }
	} `json:"status,omitzero"`
}

type volumeSource struct {
	DataVolume struct {
		Name         string `json:"name"`
		Hotpluggable bool   `json:"hotpluggable"`
	} `json:"dataVolume"`
	Claim struct {
		ClaimName    string
		Hotpluggable bool
	} `json:"persistentVolumeClaim,omitzero"`
}

func (s volumeSource) disk() string { return cmp.Or(s.DataVolume.Name, s.Claim.ClaimName) }

func (s volumeSource) hotpluggable() bool { return s.DataVolume.Hotpluggable || s.Claim.Hotpluggable }

type diskDevice struct {
	Name      string `json:"name"`
	Serial    string `json:"serial"`
	Shareable bool   `json:"shareable,omitempty"`
	Disk      struct {
		Bus string `json:"bus"`
	} `json:"disk"`
}

type addVolumeOptions struct {
	Name   string       `json:"name"`
	Disk   diskDevice   `json:"disk"`
	Source volumeSource `json:"volumeSource"`
}

type instanceSpec struct {
	Domain  struct{ Devices struct{ Disks []diskDevice } }
	Volumes []struct {
		Name string
		volumeSource
	}
}

type objectName struct{ Name, UID string }

type virtualMachine struct {
	Metadata objectName
	Spec     struct{ Template struct{ Spec instanceSpec } }
	Status   struct {
		VolumeRequests []struct {
			AddVolumeOptions    addVolumeOptions
			RemoveVolumeOptions reference
		}
	}
}

type volumeStatus struct {
	Name, Phase, Message      string
	PersistentVolumeClaimInfo struct{ ClaimName string }
}

type instance struct {
	Metadata objectName
	Spec     instanceSpec
	Status   struct {
		Phase        string
		VolumeStatus []volumeStatus
	}
}
