package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/status"
)

func TestWhatADiskNeedsOfItsHostIsNamedWithItsMend(t *testing.T) {
	const kernel = "apt-get install -y --reinstall linux-image-6.1.0-9 && modprobe "
	for name, c := range map[string]struct {
		backend, mode string
		mends         []string
		after         files
	}{
		"image": {"image", "", []string{kernel + "loop", "apt-get install -y --reinstall e2fsprogs"}, files{"/sys/module/loop/x": ""}},
		"an iscsi node": {
			"iscsi", "node", []string{kernel + "iscsi_tcp", "apt-get install -y --reinstall e2fsprogs", "apt-get install -y --reinstall open-iscsi && iscsid"},
			files{"/sys/module/iscsi_tcp/x": "", "/sbin/iscsid": "", "/etc/systemd/system/sockets.target.wants/iscsid.socket": ""},
		},
		"a storage host": {"iscsi", "controller", []string{kernel + "iscsi_target_mod"}, files{"/lib/modules/6.1.0-9/modules.dep": "a/iscsi_target_mod.ko:\n"}},
		"a VM": {
			"kubevirt", "", []string{kernel + "sd_mod", "modprobe virtio_scsi", "apt-get install -y --reinstall e2fsprogs"},
			files{"/lib/modules/6.1.0-9/modules.builtin": "a/sd_mod.ko\n", "/sys/class/scsi_host/host2/proc_name": "virtio_scsi\n"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			host, cluster := Host{Name: "here", Root: t.TempDir(), Backend: c.backend}, &status.Cluster{}
			if c.mode != "" {
				i := &status.Instance{}
				i.Backend, i.Mode, i.Process.Host = c.backend, c.mode, host.Name
				cluster.Instances = append(cluster.Instances, i)
			}
			mends := func() (all []string) {
				for _, f := range Examine(t.Context(), host, cluster, nil).Findings {
					if f.Check == Module || f.Check == Tool {
						all = append(all, f.Mend)
					}
				}
				return all
			}
			files{"/proc/sys/kernel/osrelease": "6.1.0-9\n", "/proc/filesystems": "\text4\n", "/proc/self/mountinfo": ""}.write(t, host.Root)
			require.Equal(t, c.mends, mends())
			c.after.write(t, host.Root)
			files{"/usr/sbin/mkfs.ext4": ""}.write(t, host.Root)
			require.Empty(t, mends())
		})
	}
}
