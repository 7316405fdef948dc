//go:build guest

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

type (
	existingLUN struct{ group } // LUNs of a target that an administrator or another plugin set up
	multipathed struct{ group } // likewise, on a host with udev and multipathd
)

// nas is a target that admits any initiator, as democratic-csi's do.
type nas struct {
	iqn    string
	images []string
}

func (r *rig) newNAS(luns int, chap settings, portals ...string) nas {
	name := "nas-" + r.keys["portal"]
	t := nas{iqn: "iqn.2003-01.test.lab:" + name}
	script := fmt.Sprintf("set -e; modprobe -a iscsi_target_mod target_core_file; mount -t configfs c /sys/kernel/config || mountpoint -q /sys/kernel/config\n"+
		"cd %s; t=iscsi/%s/tpgt_1; mkdir -p $t\n", kernelTarget, t.iqn)
	for lun := range luns {
		t.images = append(t.images, filepath.Join(r.root, fmt.Sprint("lun", lun)))
		script += fmt.Sprintf("truncate -s 96M %s; b=core/fileio_0/%s-%[3]d; mkdir -p $b $t/lun/lun_%[3]d; echo fd_dev_name=%[1]s,fd_dev_size=100663296 >$b/control\n"+
			"cat /proc/sys/kernel/random/uuid >$b/wwn/vpd_unit_serial; echo 1 >$b/enable; ln -s $PWD/$b $t/lun/lun_%[3]d/disk\n", t.images[lun], name, lun)
	}
	for _, portal := range append(portals, r.keys["portal"]) {
		script += "mkdir $t/np/" + portal + ":3260\n"
	}
	script += fmt.Sprintf("cd $t; echo 1 >attrib/generate_node_acls; echo 0 >attrib/demo_mode_write_protect; echo %d >attrib/authentication\n", min(len(chap), 1))
	for key, value := range chap {
		script += fmt.Sprintf("printf %%s '%s' >auth/%s\n", value, key)
	}
	r.command(script+"echo 1 >enable", "sh")
	return t
}

// democratic returns a volume as that plugin's controller describes it.
func (t nas) democratic(r *rig, lun int) volume {
	return volume{name: fmt.Sprint("lun", lun), id: fmt.Sprint("pvc-", lun), context: settings{
		"node_attach_driver": "iscsi", "provisioner_driver": "zfs-generic-iscsi", "interface": "",
		"portal": r.keys["portal"] + ":3260", "portals": "", "iqn": t.iqn, "lun": fmt.Sprint(lun),
	}}
}

func (existingLUN) SeveralLUNsOfATargetComeAndGoApart(r *rig) {
	t := r.newNAS(3, nil)
	n := r.start("--mode", "node")
	first, second := n.mount(t.democratic(r, 0)), n.mount(t.democratic(r, 2))
	first.write("rows", "rows")
	check := second.keepWriting()
	require.Len(r, r.sessions(), 1)
	n.restart()
	first.unmount()
	check()
	r.refused(n.mountError(t.democratic(r, 7)), codes.NotFound, "check lun")
	second.unmount()
	require.Empty(r, r.sessions())
	n.holds(first.v, "rows")
	require.Zero(r, r.stat(t.images[1]).Blocks)
}

func (existingLUN) CHAPWorksOneWayAndMutualWithNoSecretInArguments(r *rig) {
	t := r.newNAS(1, settings{"userid": "lab", "password": "$(x) #" + canary, "userid_mutual": "nas", "password_mutual": "mutual-" + canary})
	dir := r.newDir(r.dir)
	r.write(dir+"/text", "#!/bin/sh\necho \"$@\" >>"+dir+"/arguments\nexec /usr/sbin/iscsiadm \"$@\"\n")
	r.command("", "install", dir+"/text", dir+"/iscsiadm")
	r.env = append(r.env, "PATH="+dir)
	n := r.start("--mode", "node")

	const auth = "node-db.node.session.auth."
	v := t.democratic(r, 0)
	r.refused(n.mountError(v), codes.PermissionDenied)
	v.secrets = settings{auth + "authmethod": "CHAP", auth + "username": "lab", auth + "password": "$(x) #" + canary}
	n.mount(v).write("rows", "rows")
	record := r.glob("/etc/iscsi/nodes", t.iqn, "*")
	require.EqualValues(r, 0o600, r.stat(record[0]).Mode&0o777)
	n.unmountAll()

	v.secrets = v.secrets.with(auth+"username_in", "nas", auth+"password_in", "wrong-"+canary)
	r.refused(n.mountError(v), codes.PermissionDenied)
	v.secrets = v.secrets.with(auth+"password_in", "mutual-"+canary)
	n.holds(v, "rows")
	for _, bad := range []settings{{auth + "password": "x\nnode.conn[0].address = 127.0.0.9"}, {"node-db.node.conn[0].address": "127.0.0.9"}, {"username": "lab"}} {
		v.secrets = bad
		r.refused(n.mountError(v), codes.InvalidArgument)
	}
	require.Contains(r, r.read(dir+"/arguments"), "--login")
	r.checkNoSecret("iscsiadm's arguments", r.read(dir+"/arguments"))
}

func (existingLUN) AStoresSecretsGoOnlyToItsOwnPortal(r *rig) {
	other := newPortal()
	r.login = settings{"username": "lab", "password": canary + "-password"}
	v := r.newNAS(1, settings{"userid": "lab", "password": canary + "-password"}, other).democratic(r, 0)
	n := r.start("--mode", "node")
	require.NoError(r, n.mountError(v))
	v.context = v.context.with("portal", other, "store", "default")
	r.refused(n.mountError(v), codes.PermissionDenied)
}

func (existingLUN) ALUNWithDataOrOfAnotherIdentityIsLeftAlone(r *rig) {
	t, runs := r.newNAS(2, nil), r.wrapMkfs("")
	n := r.start("--mode", "node")
	require.NoError(r, patch(t.images[0], 33*mebibyte, "rows"))
	r.refused(n.mountError(t.democratic(r, 0)), codes.FailedPrecondition, "data near 33 MiB")
	v := t.democratic(r, 1)
	v.context["wwid"] = "naa.6001405000000000"
	r.refused(n.mountError(v), codes.FailedPrecondition, "naa.6001405000000000", "left alone")
	require.Zero(r, runs())
}

func (existingLUN) AReaderReplaysNoJournalAndNothingGrowsOverARecordAtTheEnd(r *rig) {
	t := r.newNAS(2, nil)
	r.command("", "mkfs.ext4", "-q", t.images[0])
	r.command("", "debugfs", "-w", "-R", "feature needs_recovery", t.images[0])
	before := r.stat(t.images[0]).Mtim
	n := r.start("--mode", "node")
	r.refused(n.mountError(t.democratic(r, 0).as(manyReaders)), codes.FailedPrecondition, "journal")
	require.Equal(r, before, r.stat(t.images[0]).Mtim)

	r.command("", "mkfs.ext4", "-q", t.images[1], "48M")
	require.NoError(r, patch(t.images[1], 96*mebibyte-4096, "DRBD"))
	require.Less(r, n.mount(t.democratic(r, 1)).size(), int64(48*mebibyte))
}

func (existingLUN) ALUNThatCannotBeReadIsNotTakenForBlank(r *rig) {
	r.top["callTimeout"] = "30s"
	t, runs := r.newNAS(1, nil), r.wrapMkfs("")
	// The target's file is on a disk that fails.
	disk := r.newDisk("rw", "mkfs.xfs", "-q")
	r.command(fmt.Sprintf(`set -e; cd %s; b=core/fileio_0/broken; l=iscsi/%s/tpgt_1/lun/lun_1; mkdir $b $l; truncate -s 96M %[3]s/f
		echo fd_dev_name=%[3]s/f,fd_dev_size=100663296 >$b/control; echo 1 >$b/enable; ln -s $PWD/$b $l/disk; xfs_io -xc shutdown %[3]s`, kernelTarget, t.iqn, disk), "sh")
	n := r.start("--mode", "node")
	m := n.claim(t.democratic(r, 1))
	require.Error(r, m.attach())
	r.eventually(m.detach)
	require.Zero(r, runs())
}

// The kernel shows a new disk a moment before it can be opened. One that is offline gives the same error for longer.
func (existingLUN) EveryKindOfMountWaitsUntilItsDeviceOpens(r *rig) {
	t := r.newNAS(3, nil)
	for _, step := range []string{"--op=new", "--login"} {
		r.command("", "iscsiadm", "--mode=node", "--targetname="+t.iqn, "--portal="+r.keys["portal"], step)
	}
	var disks []string
	r.eventually(func() error {
		disks = slices.DeleteFunc(r.glob("/sys/class/iscsi_session/*/device/target*/*/block/*"), func(disk string) bool {
			session, _, _ := strings.Cut(disk, "/device/")
			return readIfThere(session+"/targetname") != t.iqn+"\n"
		})
		if len(disks) < 3 {
			return fmt.Errorf("the session has only %v", disks)
		}
		return nil
	})
	n := r.start("--mode", "node")
	for lun, v := range []volume{t.democratic(r, 0).as(singleReader), t.democratic(r, 1), t.democratic(r, 2)} {
		v.raw = lun < 2
		state := disks[lun] + "/device/state"
		r.write(state, "offline\n")
		mounting := background(n.claim(v).attach)
		time.Sleep(2 * time.Second)
		r.write(state, "running\n")
		require.NoError(r, mounting(), v.name)
	}
}

func (existingLUN) ALUNGivenByParametersIsUsedAndNeverDeleted(r *rig) {
	t := r.newNAS(1, nil)
	n := r.start()
	v := n.create(volume{name: "db", params: settings{"Portal": r.keys["portal"], "IQN": t.iqn, "lun": "0"}})
	v.context = nil
	require.NoError(r, n.validate(v))
	n.mount(v).write("rows", "rows")
	n.unmountAll()
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "deregister")
	n.holds(v, "rows")
}

func (r *rig) daemon(args ...string) {
	cmd := exec.Command(args[0], args[1:]...)
	require.NoError(r, cmd.Start())
	r.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGKILL), cmd.Wait() })
}

func (multipathed) ADiskGoesOnWithOnePortalDead(r *rig) {
	second, dead := newPortal(), newPortal()
	t := r.newNAS(1, nil, second)
	r.command("", "modprobe", "-a", "dm_multipath", "dm_service_time", "scsi_dh_alua")
	r.write("/etc/multipath.conf", "defaults {\n polling_interval 1\n fast_io_fail_tmo 1\n}\n")
	r.daemon("/lib/systemd/systemd-udevd")
	r.daemon("multipathd", "-d", "-s")
	r.eventually(func() error { return exec.Command("udevadm", "control", "--ping").Run() })
	r.eventually(func() error { return exec.Command("multipathd", "show", "daemon").Run() })
	r.top["takeoverAfter"] = "24s"
	n := r.start("--mode", "node")
	v := t.democratic(r, 0)
	v.context["portals"] = second + ", " + dead + ":3260"

	m := n.mount(v)
	paths := r.glob("/sys/block/dm-*/slaves/*")
	require.Len(r, paths, 2)
	require.NoError(r, os.Truncate(t.images[0], 200*mebibyte))
	r.write(r.glob(kernelTarget, "core/fileio_0", strings.Split(t.iqn, ":")[1]+"-0/control")[0], fmt.Sprint("fd_dev_size=", 200*mebibyte))
	m.growHere(200 * mebibyte)
	require.Greater(r, m.size(), int64(150*mebibyte))

	for _, portal := range []string{r.keys["portal"], second} {
		mend := r.firewall("ip daddr " + portal + " tcp dport 3260 reject with tcp reset")
		m.write(portal, "")
		require.NoError(r, patch(m.path(portal), 0, "through the other path"))
		mend()
	}
	require.NoError(r, os.Mkdir(filepath.Join(kernelTarget, "iscsi", t.iqn, "tpgt_1/np", dead+":3260"), 0o755))
	r.eventually(func() error {
		if paths := r.glob("/sys/block/dm-*/slaves/*"); len(paths) < 3 {
			return fmt.Errorf("the portal that has come back is not among %v", paths)
		}
		return nil
	})
	m.unmount()
	require.Empty(r, r.glob("/sys/block/dm-*"))
	require.Empty(r, r.glob("/etc/iscsi/nodes", t.iqn, "*"))
	require.Len(r, imagesWith("through the other path", t.images), 1)
}
