//go:build linux

package nomad_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

// TestFileServers needs a kernel with NFS, SMB and iSCSI, so it boots the guest and runs itself again in there.
func TestFileServers(t *testing.T) {
	// Emulation leaves Nomad's fixed deadlines little room.
	if !(lab.Guest{Setup: "scripts/servers nfs smb iscsi", Flags: []string{"-test.timeout=12m"}, Urgent: true}).Enter(t) {
		return
	}
	c := newCluster(t, lab.Options{Clients: 1, Docker: true, Tmpfs: true, HeartbeatGrace: time.Hour})
	c.useDocker(t, true)

	t.Run("NFS", func(t *testing.T) {
		t.Parallel()
		c := c.forPlugin("pannier-nfs")
		plugin := c.installMonolith(t, "backend=nfs")
		c.create(t, "nfs", "parameters {\nserver = \"127.0.0.1\"\nshare = \"/nfs\"\n}")
		c.replaceUnderWriter(t, plugin, "nfs", "nfs4", func() {})
	})
	t.Run("SMB", func(t *testing.T) {
		t.Parallel()
		c := c.forPlugin("pannier-smb")
		c.PutSecrets(t, c.plugin, map[string]string{"username": "lab", "password": "lab-password"})
		plugin := c.installMonolith(t, "backend=smb", "secrets_from=nomad", "config=stores: {default: {source: //127.0.0.1/share}}")
		c.create(t, "smb")
		c.replaceUnderWriter(t, plugin, "smb", "cifs|smb3", func() { c.rotateSMBPassword(t, plugin) })
	})
	t.Run("ISCSI", func(t *testing.T) {
		t.Parallel()
		c := c.forPlugin("pannier-iscsi")
		vars := []string{"backend=iscsi", "secrets_from=nomad", "storage_host=" + c.Nodes[0].Name, "config=stores: {default: {portal: 127.0.0.1}}"}
		for _, job := range []string{"-controller", "-node"} {
			c.PutSecrets(t, c.plugin+job, map[string]string{"username": "lab", "password": "lab-password"})
		}
		c.install(t, controllerJob, vars...)
		node := c.install(t, nodeJob, vars...)
		c.AwaitPlugin(t, c.plugin, 1, 1)
		c.create(t, "iscsi", `capacity_min = "64MiB"`, "mount_options {}")
		c.replaceUnderWriter(t, node, "iscsi", "ext4", func() { c.create(t, "iscsi", `capacity_min = "200MiB"`, "mount_options {}") })
		c.useBlockDevice(t)
		sessions, err := filepath.Glob("/sys/class/iscsi_session/*")
		require.NoError(t, err)
		require.Empty(t, sessions)
	})
}

// replaceUnderWriter replaces the plugin's container while a job writes, after it has called meanwhile.
func (c *cluster) replaceUnderWriter(t *testing.T, plugin *lab.Job, volume, fileSystem string, meanwhile func()) {
	t.Helper()
	w := c.startWriter(t, lab.Task{Volume: volume, Driver: "docker", User: "1234:1234"})
	target := c.Nodes[0].Mounts(t, "/per-alloc/"+w.alloc.ID+"/")
	require.NotEmpty(t, target)
	kind, err := c.Nodes[0].Run("findmnt", "--noheadings", "--output", "FSTYPE", target[0])
	require.NoError(t, err)
	require.Regexp(t, fileSystem, kind)

	meanwhile()
	c.replacePlugin(t, plugin)
	w.requireWriting(t)
	c.requireDeleteRefused(t, volume)
	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
	c.MustCLI(t, "", "volume", "delete", volume)
	require.Empty(t, c.Nodes[0].Mounts(t, "/"+c.plugin+"/per-alloc/"))
}

// useBlockDevice has one job write to a raw disk, and a second one read that and fail to change it.
func (c *cluster) useBlockDevice(t *testing.T) {
	t.Helper()
	spec := lab.VolumeSpec("raw", c.plugin, singleWriter, `capacity_min = "64MiB"`)
	c.MustCLI(t, strings.Replace(spec, "file-system", "block-device", 1), "volume", "create", "-")
	task := lab.Task{Volume: "raw", Driver: "docker", Block: true, Script: "printf first >/data; blockdev --getsize64 /data"}
	require.Equal(t, "67108864", c.run(t, task))
	task.ReadOnly, task.Script = true, "printf other >/data || echo refused; head -c 5 /data"
	require.Equal(t, "refused\nfirst", c.run(t, task))
	c.MustCLI(t, "", "volume", "delete", "raw")
}

// rotateSMBPassword changes the password on the server and in Nomad, and waits for the running plugin to log in with it.
func (c *cluster) rotateSMBPassword(t *testing.T, plugin *lab.Job) {
	t.Helper()
	const password = `new, "odd" \ pa$$ {{word}}: #é`
	smbpasswd := exec.Command("smbpasswd", "-s", "lab")
	smbpasswd.Stdin = strings.NewReader(password + "\n" + password + "\n")
	out, err := smbpasswd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	c.reloading(t, plugin, func() { c.PutSecrets(t, c.plugin, map[string]string{"username": "lab", "password": password}) })

	// New mount flags need a new login, which the old password would fail.
	c.create(t, "rotated", "mount_options {\nmount_flags = [\"vers=3.0\"]\n}")
	require.Equal(t, "ok", c.sh(t, "rotated", "echo ok >/data/file; cat /data/file"))
	require.NotContains(t, c.Log(plugin.Await(t, running, 1)[0], "stderr"), "odd")
}
