//go:build linux

package nomad_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

func TestPluginUnderRawExec(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 1, Docker: true})
	c.testVolumes(t, c.installMonolith(t))
}

func TestPluginUnderDocker(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 1, Docker: true})
	c.useDocker(t, false)
	c.testVolumes(t, c.installMonolith(t))
}

func TestPluginOnNomad163(t *testing.T) {
	c := newCluster(t, lab.Options{Nomad: "nomad-1.6.3", Clients: 1, Docker: true})
	c.testVolumes(t, c.installMonolith(t))
}

// testVolumes runs the cases that must hold however the plugin is run.
func (c *cluster) testVolumes(t *testing.T, plugin *lab.Job) {
	t.Run("ShippedExamplesWork", c.shippedExamplesWork)
	t.Run("TasksWriteAsAnyUser", c.tasksWriteAsAnyUser)
	t.Run("OwnerAndModeKeepOtherUsersOut", c.ownerAndModeKeepOtherUsersOut)
	t.Run("PerAllocVolumesAreApart", c.perAllocVolumesAreApart)
	t.Run("ReadOnlyClaimCannotWrite", c.readOnlyClaimCannotWrite)
	t.Run("ExpandKeepsAMountedVolumeUsable", c.expandKeepsAMountedVolumeUsable)
	t.Run("DeleteInUseIsRefused", c.deleteInUseIsRefused)
	t.Run("SnapshotAndCloneAreCopies", c.snapshotAndCloneAreCopies)
	t.Run("OfCreatesOfOneNameThatComeTogetherOneWins", c.ofCreatesOfOneNameThatComeTogetherOneWins)
	t.Run("OneNameInTwoNamespacesSharesNothing", c.oneNameInTwoNamespacesSharesNothing)
	t.Run("ReplacingThePluginLosesNoWrite", func(t *testing.T) {
		c.create(t, "replaced")
		w := c.startWriter(t, lab.Task{Volume: "replaced"})
		c.replacePlugin(t, plugin)
		c.requireDeleteRefused(t, "replaced")
		require.Equal(t, []string{w.alloc.ID}, w.finish(t))
		c.MustCLI(t, "", "volume", "delete", "replaced")
	})
	if !t.Failed() {
		awaitNoMounts(t, c.Nodes[0])
	}
}

func (c *cluster) shippedExamplesWork(t *testing.T) {
	folder := c.Nodes[0].Disk("/var/lib/pannier/store/archive")
	require.NoError(t, os.Mkdir(folder, 0o777))
	require.NoError(t, os.Chmod(folder, 0o777))
	c.MustCLI(t, "", "volume", "create", lab.RepoFile(t, "jobs/volumes/local-create.hcl"))
	c.MustCLI(t, "", "volume", "register", lab.RepoFile(t, "jobs/volumes/local-register.hcl"))

	for _, volume := range []string{"data", "archive"} {
		job := c.ParseFile(t, "jobs/volumes/consumer.nomad.hcl", "volume="+volume)
		job.ID = new("example-" + volume)
		alloc := c.Submit(t, job).Await(t, nomad.AllocClientStatusComplete, 1)[0]
		c.AwaitUnclaimed(t, volume)
		require.Equal(t, "written by "+alloc.ID, c.sh(t, volume, "cat /data/log"))
		c.MustCLI(t, "", "volume", "delete", volume)
	}
	require.FileExists(t, folder+"/log", "a registered folder is never deleted")
}

func (c *cluster) tasksWriteAsAnyUser(t *testing.T) {
	c.create(t, "users")
	require.Equal(t, "65534", c.sh(t, "users", "echo from exec >/data/exec; stat -c %u /data/exec"))
	require.Equal(t, "from exec\n1234", c.run(t, lab.Task{
		Volume: "users", Driver: "docker", User: "1234:1234",
		Script: "cat /data/exec; echo from docker >/data/docker; stat -c %u /data/docker",
	}))
	mount := c.sh(t, "users", "cat /data/docker; grep ' /data ' /proc/self/mountinfo")
	require.Contains(t, mount, "from docker")
	require.Contains(t, mount, "nosuid,nodev")
}

func (c *cluster) ownerAndModeKeepOtherUsersOut(t *testing.T) {
	c.create(t, "owned", "parameters {\nuid = 1234\ngid = 1234\n}")
	require.Equal(t, "1234:1234 770", c.run(t, lab.Task{
		Volume: "owned", Driver: "docker", User: "1234:1234", Script: "touch /data/mine; stat -c '%u:%g %a' /data",
	}))
	// Not under exec, which gives even nobody the capability to override file modes.
	require.Contains(t, c.run(t, lab.Task{Volume: "owned", Driver: "docker", User: "4321:4321", Script: "ls /data 2>&1 || true"}), "Permission denied")
}

func (c *cluster) perAllocVolumesAreApart(t *testing.T) {
	for _, id := range []string{"db[0]", "db[1]", "db-0"} {
		c.create(t, id)
	}
	job := c.Run(t, lab.Task{Name: "db", Count: 2, Volume: "db", PerAlloc: true, Script: "touch /data/from-$NOMAD_ALLOC_INDEX"})
	job.Await(t, nomad.AllocClientStatusComplete, 2)
	for id, files := range map[string]string{"db[0]": "from-0", "db[1]": "from-1", "db-0": ""} {
		c.AwaitUnclaimed(t, id)
		require.Equal(t, files, c.sh(t, id, "ls /data"), id)
	}
}

func (c *cluster) readOnlyClaimCannotWrite(t *testing.T) {
	c.MustCLI(t, lab.VolumeSpec("read-only", c.plugin, multiWriter), "volume", "create", "-")
	w := c.startWriter(t, lab.Task{Volume: "read-only", AccessMode: multiWriter})

	reader := c.Run(t, lab.Task{
		Name: "reader", Volume: "read-only", AccessMode: multiWriter, ReadOnly: true,
		Script: "cat /data/log; touch /data/new 2>&1 || true; while :; do sleep 0.25; done",
	})
	alloc := reader.Await(t, running, 1)[0]
	eventually(t, func(t *assert.CollectT) {
		require.Contains(t, c.Log(alloc, "stdout"), w.alloc.ID)
		require.Contains(t, c.Log(alloc, "stdout"), "Read-only file system")
	})
	// Nomad makes the task's own bind read-only, so look at the plugin's too.
	targets := c.Nodes[0].Mounts(t, "/per-alloc/"+alloc.ID+"/")
	require.NotEmpty(t, targets)
	for _, target := range targets {
		_, err := c.Nodes[0].Run("touch", target+"/new")
		require.ErrorContains(t, err, "Read-only file system")
	}
	reader.Stop(t)
	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
}

func (c *cluster) expandKeepsAMountedVolumeUsable(t *testing.T) {
	// Without a mount_options block, Nomad takes any update of a claimed volume for a change of its mount options.
	c.create(t, "grown", `capacity_min = "10MiB"`, "mount_options {}")
	require.EqualValues(t, 10<<20, c.Volume(t, "grown").Capacity)
	w := c.startWriter(t, lab.Task{Volume: "grown"})
	c.create(t, "grown", `capacity_min = "30MiB"`, "mount_options {}")
	require.EqualValues(t, 30<<20, c.Volume(t, "grown").Capacity)
	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
}

func (c *cluster) deleteInUseIsRefused(t *testing.T) {
	c.create(t, "busy")
	w := c.startWriter(t, lab.Task{Volume: "busy"})
	c.requireDeleteRefused(t, "busy")
	require.Equal(t, []string{w.alloc.ID}, w.finish(t))

	id := c.Volume(t, "busy").ExternalID
	c.MustCLI(t, "", "volume", "delete", "busy")
	out, err := c.Nodes[0].Run(c.binary, "trash", "restore", "busy")
	require.NoError(t, err)
	require.Contains(t, out, id)
	c.MustCLI(t, lab.VolumeSpec("busy", c.plugin, singleWriter, fmt.Sprintf("external_id = %q", id)), "volume", "register", "-")
	require.Equal(t, []string{w.alloc.ID}, turns(t, c.sh(t, "busy", "cat /data/log")))
}

// requireDeleteRefused wants the plugin's refusal. Nomad's own comes only after the plugin has deleted the data.
func (c *cluster) requireDeleteRefused(t *testing.T, volume string) {
	t.Helper()
	_, err := c.CLI("", "volume", "delete", volume)
	require.ErrorContains(t, err, "FailedPrecondition")
}

func (c *cluster) snapshot(t *testing.T, volume, name string) string {
	t.Helper()
	return lab.SnapshotID(t, c.MustCLI(t, "", "volume", "snapshot", "create", "-verbose", volume, name))
}

func (c *cluster) snapshotAndCloneAreCopies(t *testing.T) {
	c.create(t, "source")
	c.sh(t, "source", "echo first >/data/file")
	snapshot := c.snapshot(t, "source", "nightly")
	c.sh(t, "source", "echo second >/data/file")
	require.Contains(t, c.MustCLI(t, "", "volume", "snapshot", "list", "-verbose", "-plugin", c.plugin), snapshot)

	c.create(t, "restored", fmt.Sprintf("snapshot_id = %q", snapshot))
	c.create(t, "cloned", fmt.Sprintf("clone_id = %q", c.Volume(t, "source").ExternalID))
	c.MustCLI(t, "", "volume", "snapshot", "delete", c.plugin, snapshot)
	c.MustCLI(t, "", "volume", "delete", "source")
	require.Equal(t, "first", c.sh(t, "restored", "cat /data/file"))
	require.Equal(t, "second", c.sh(t, "cloned", "cat /data/file"))
}

func (c *cluster) oneNameInTwoNamespacesSharesNothing(t *testing.T) {
	_, err := c.Nomad.Namespaces().Register(&nomad.Namespace{Name: "other"}, nil)
	require.NoError(t, err)
	c.create(t, "twin")
	c.sh(t, "twin", "touch /data/private")

	spec := lab.VolumeSpec("twin", c.plugin, singleWriter, `namespace = "other"`)
	_, err = c.CLI(spec, "volume", "create", "-")
	require.ErrorContains(t, err, "AlreadyExists")

	c.MustCLI(t, strings.Replace(spec, `name      = "twin"`, `name = "other.twin"`, 1), "volume", "create", "-")
	require.Empty(t, c.run(t, lab.Task{Namespace: "other", Volume: "twin", Script: "ls /data"}))
	require.Equal(t, "private", c.sh(t, "twin", "ls /data"))
}

func (c *cluster) ofCreatesOfOneNameThatComeTogetherOneWins(t *testing.T) {
	var all sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		all.Go(func() {
			_, _, errs[i] = c.Nomad.CSIVolumes().Create(&nomad.CSIVolume{
				ID: fmt.Sprint("rival-", i), Name: "rival", PluginID: c.plugin,
				RequestedCapabilities: []*nomad.CSIVolumeCapability{{AccessMode: singleWriter, AttachmentMode: nomad.CSIVolumeAttachmentModeFilesystem}},
			}, nil)
		})
	}
	all.Wait()
	refused := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	require.Len(t, refused, len(errs)-1)
	for _, err := range refused {
		require.ErrorContains(t, err, "would share their data")
	}
}

func TestUnsharedVolumesKeepJobsOnTheirNode(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 2})
	c.install(t, monolithJob, `nodes=["node1","node2"]`)
	for _, node := range c.Nodes {
		c.plugin = local + "-" + node.Name
		c.AwaitPlugin(t, c.plugin, 1, 1)
		c.create(t, node.Name)
	}
	for _, node := range c.Nodes {
		w := c.startWriter(t, lab.Task{Volume: node.Name})
		require.Equal(t, node.Name, w.node().Name)
		require.Equal(t, []string{w.alloc.ID}, w.finish(t))
		c.MustCLI(t, "", "volume", "delete", node.Name)
	}
}
