//go:build linux && beegfs

package nomad_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

func beegfsSetting(t *testing.T, name string) string {
	require.NotEmpty(t, os.Getenv(name), "set %s, as docs/beegfs.md describes", name)
	return os.Getenv(name)
}

// beegfsCluster also returns a new folder of the file system: as this process sees it, and as volDirBasePath.
func beegfsCluster(t *testing.T, pluginID string) (c *cluster, dir, base string) {
	dir, err := os.MkdirTemp(beegfsSetting(t, "PANNIER_BEEGFS_MOUNT"), "pannier-test")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	c = newCluster(t, lab.Options{Clients: 1, Docker: true, Tmpfs: true, HeartbeatGrace: time.Hour})
	c.useDocker(t, true)
	return c.forPlugin(pluginID), dir, "/" + filepath.Base(dir)
}

// The job is beegfs-csi-driver's own, so its connAuth must be the file system's secret.
func TestBeeGFSDriversJobRunsWithAnotherImageAndAddress(t *testing.T) {
	host := beegfsSetting(t, "PANNIER_BEEGFS_HOST")
	text, err := os.ReadFile(beegfsSetting(t, "PANNIER_BEEGFS_JOB"))
	require.NoError(t, err)
	for line, value := range map[string]string{`image\s*= `: `"` + lab.PannierImage + `"`, `sysMgmtdHost: `: host} {
		setting := regexp.MustCompile(`(?m)^([\s-]*` + line + `)\S+`)
		require.Len(t, setting.FindAll(text, -1), 1)
		text = setting.ReplaceAll(text, []byte("${1}"+value))
	}
	c, dir, base := beegfsCluster(t, "beegfs-plugin0")
	install := func() *lab.Job {
		job := c.Submit(t, c.Parse(t, string(text)))
		job.Await(t, running, 1)
		c.AwaitPlugin(t, c.plugin, 1, 1)
		return job
	}
	plugin := install()
	c.create(t, "new", fmt.Sprintf("parameters {\nsysMgmtdHost = %q\nvolDirBasePath = %q\n}", host, base))

	require.NoError(t, os.Mkdir(filepath.Join(dir, "old"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "old", "rows"), []byte("rows"), 0o644))
	c.MustCLI(t, lab.VolumeSpec("old", c.plugin, singleWriter, fmt.Sprintf(`external_id = "beegfs://%s%s/old"`, host, base)), "volume", "register", "-")
	require.Equal(t, "rows", c.run(t, lab.Task{Volume: "old", Driver: "docker", Script: "cat /data/rows"}))

	w := c.startWriter(t, lab.Task{Volume: "new", Driver: "docker", User: "1234:1234"})
	clients := c.Nodes[0].Mounts(t, "/pannier/run/")
	require.Len(t, clients, 1)
	// Nomad empties the plugin's socket folder as it stops.
	plugin.Stop(t)
	install()
	require.Equal(t, clients, c.Nodes[0].Mounts(t, "/pannier/run/"))
	require.FileExists(t, filepath.Join(dir, "old", "rows"))
	c.requireDeleteRefused(t, "new")
	require.Equal(t, []string{w.alloc.ID}, w.finish(t))
	c.MustCLI(t, "", "volume", "delete", "new")
	require.Empty(t, c.Nodes[0].Mounts(t, "/per-alloc/"))
}

func TestBeeGFSOnTheShippedJobWithAStripePattern(t *testing.T) {
	secret, err := os.ReadFile(beegfsSetting(t, "PANNIER_BEEGFS_CONNAUTH"))
	require.NoError(t, err)
	c, _, base := beegfsCluster(t, "pannier-beegfs")
	c.PutSecrets(t, c.plugin, map[string]string{"connAuth": base64.StdEncoding.EncodeToString(secret), "encoding": "base64"})
	c.installMonolith(t, "backend=beegfs", "secrets_from=nomad",
		fmt.Sprintf("config=stores: {default: {sysMgmtdHost: %q, volDirBasePath: %s, stripePattern/chunkSize: 1m}}", beegfsSetting(t, "PANNIER_BEEGFS_HOST"), base))
	c.MustCLI(t, lab.ReadRepoFile(t, "jobs/volumes/beegfs-create.hcl"), "volume", "create", "-")
	require.Equal(t, "ok", c.run(t, lab.Task{Volume: "beegfs-data", AccessMode: multiWriter, Driver: "docker", Script: "echo ok >/data/file; cat /data/file"}))
	c.MustCLI(t, "", "volume", "delete", "beegfs-data")
}
