package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/share"
)

// settleDataDir makes sure that the record of holds and the cached mounts outlive the plugin. A job that was written
// for another plugin gives its container no data folder, so there they go into Nomad's staging folder.
func (f *storeFlags) settleDataDir(b share.Backend, task *nomad.Task) error {
	if !f.flags.Changed("data-dir") && !b.NodeLocal && task.Contained() && !fromHost(f.dataDir) {
		if base := nomad.StagingBase(); base != "" {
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
