package doctor

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// roles says what this host does for a back end. One with no plugin yet is taken for a node.
func (e *examination) roles(backend string) (controller, node bool) {
	has := func(modes ...string) bool {
		return slices.ContainsFunc(e.cluster.Instances, func(i *status.Instance) bool {
			return i.Process.Host == e.host.Name && i.Backend == backend && slices.Contains(modes, i.Mode)
		})
	}
	return has(volume.ModeController, "monolith"), has("node", "monolith") || !has(volume.ModeController)
}

// checkFormatting leaves xfs out, since only the volumes that ask for it need it, and their error names the program.
func (e *examination) checkFormatting(backend string) {
	e.checkModule(backend, "ext4")
	e.checkHelper(helper{program: "mkfs.ext4", packages: packages{"e2fsprogs", "e2fsprogs"}, purpose: "new disks"}, use{name: "the " + backend + " back end"})
}

func (e *examination) checkImage() {
	e.checkModule("image", "loop")
	e.checkFormatting("image")
}

func (e *examination) checkISCSI() {
	controller, node := e.roles("iscsi")
	if controller {
		e.checkModule("iscsi", "iscsi_target_mod")
	}
	if !node {
		return
	}
	e.checkFormatting("iscsi")
	e.checkModule("iscsi", "iscsi_tcp")
	// systemd starts the daemon at the first login if its socket is enabled.
	if !e.installed("iscsid") || !e.exists("/etc/systemd/system/sockets.target.wants/iscsid.socket") {
		e.checkHelper(helper{
			program: "iscsid", packages: packages{"open-iscsi", "iscsi-initiator-utils"}, purpose: "logins", unit: "iscsid", start: "iscsid",
		}, use{name: "the iscsi back end"})
	}
}

func (e *examination) checkKubeVirt() {
	if _, node := e.roles("kubevirt"); !node {
		return
	}
	e.checkFormatting("kubevirt")
	e.checkModule("kubevirt", "sd_mod")
	adapters, _ := filepath.Glob(e.path("/sys/class/scsi_host/*"))
	if !slices.ContainsFunc(adapters, func(adapter string) bool {
		return strings.TrimSpace(e.read("/sys/class/scsi_host/"+filepath.Base(adapter)+"/proc_name")) == "virtio_scsi"
	}) {
		e.find(Module, "virtio SCSI controller", "this host has none, and KubeVirt plugs disks into it. "+
			"If the module does not help, this is no KubeVirt VM, or its spec has disableHotplug", "modprobe virtio_scsi")
	}
}
