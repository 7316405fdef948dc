package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/share"
)

// settleDataDir makes sure that the record of holds and the cached mounts outlive the plugin. A job or a pod that was
// written for another plugin gives its container no data folder, so there they go into one that it does have.
func (f *storeFlags) settleDataDir(b share.Backend, task *nomad.Task, socket string) error {
	holdsVolumes := b.NodeLocal || b.Disks && b.Locate != nil && f.controls
	if !f.flags.Changed("data-dir") && !holdsVolumes && task.Contained() && !fromHost(f.dataDir) {
		if base := cmp.Or(nomad.StagingBase(), podSocketDir(task, socket)); base != "" {
			f.dataDir = filepath.Join(base, "pannier")
			return nil
		}
	}
	if nomad.Disposable(f.dataDir) {
		return fmt.Errorf("--data-dir %s is in the allocation's folder, which Nomad deletes with all that is stored or mounted in it; name a host folder such as /var/lib/pannier", f.dataDir)
	}
	if task.Contained() && !b.NodeLocal && onOverlay(f.dataDir) {
		return fmt.Errorf("--data-dir %s is in the container's own file system, so a restart would lose track of mounted volumes; mount a host folder there", f.dataDir)
	}
	return nil
}

// podSocketDir returns the socket's folder if that is a volume of a pod, or nothing. Kubelet empties an emptyDir through
// any mount that it sees there, so one that passes mounts to the host will not do.
func podSocketDir(task *nomad.Task, socket string) string {
	dir := filepath.Dir(socket)
	if task.AllocID != "" || !fromHost(dir) {
		return ""
	}
	if under, err := mount.Describe(dir); err != nil || strings.Contains(under.Root, "kubernetes.io~empty-dir") && strings.Contains(under.Optional, "shared:") {
		return ""
	}
	return dir
}

func onOverlay(dir string) bool {
	under, err := mount.Describe(dir)
	if err != nil && dir != filepath.Dir(dir) {
		return onOverlay(filepath.Dir(dir))
	}
	return err == nil && under.FSType == "overlay"
}

func fromHost(dir string) bool {
	if _, err := os.Stat(dir); err != nil {
		return false
	}
	under, err := mount.Describe(dir)
	return err == nil && under.Mountpoint != "/"
}
