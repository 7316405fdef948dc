//go:build linux

package nomad_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

func TestImageVolumes(t *testing.T) {
	c := newCluster(t, lab.Options{Clients: 1}).forPlugin("pannier-image")
	plugin := c.installMonolith(t, "backend=image")
	c.MustCLI(t, "", "volume", "create", lab.RepoFile(t, "jobs/volumes/image-create.hcl"))
	require.Equal(t, "file", c.sh(t, "image-data", "touch /data/file; ls /data"))

	const xfs = "mount_options {\nfs_type = \"xfs\"\n}"
	c.create(t, "db", `capacity_min = "320MiB"`, xfs)
	w := c.startWriter(t, lab.Task{Volume: "db"})
	c.replacePlugin(t, plugin)
	c.requireDeleteRefused(t, "db")

	c.create(t, "db", `capacity_min = "640MiB"`, xfs)
	out, err := c.Nodes[0].Run("findmnt", "--noheadings", "--bytes", "--output", "SIZE", c.Nodes[0].Mounts(t, "/per-alloc/"+w.alloc.ID+"/")[0])
	require.NoError(t, err)
	size, err := strconv.Atoi(strings.TrimSpace(out))
	require.NoError(t, err)
	require.InDelta(t, 600<<20, size, 40<<20)

	snapshot := lab.SnapshotID(t, c.MustCLI(t, "", "volume", "snapshot", "create", "-verbose", "db", "monday"))
	c.create(t, "restored", fmt.Sprintf("snapshot_id = %q", snapshot))
	require.Equal(t, []string{w.alloc.ID}, turns(t, c.sh(t, "restored", "cat /data/log")))
	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
	c.MustCLI(t, "", "volume", "delete", "db")
	require.Empty(t, c.Nodes[0].Mounts(t, "/run/image."))
}
