//go:build linux

package jobs

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// parseVolume returns what `nomad volume <verb>` sends for the text. The command has no way to only parse,
// and a real plugin would dial the example's server.
func parseVolume(t *testing.T, c *lab.Cluster, verb, text string) *nomad.CSIVolume {
	sent := make(chan nomad.CSIVolumeCreateRequest, 1)
	recorder := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request nomad.CSIVolumeCreateRequest
		if json.NewDecoder(r.Body).Decode(&request) == nil {
			sent <- request
		}
		fmt.Fprint(w, "{}")
	}))
	defer recorder.Close()
	c.MustCLI(t, text, "volume", verb, "-address", recorder.URL, "-")
	require.Len(t, sent, 1)
	return (<-sent).Volumes[0]
}

func requireUsable(t *testing.T, b share.Backend, volume *nomad.CSIVolume) {
	require.Equal(t, "pannier-"+b.Name, volume.PluginID)
	for place, given := range map[config.Place]map[string]string{
		config.InParameters: volume.Parameters, config.InContext: volume.Context, config.InSecrets: volume.Secrets,
	} {
		values, err := b.AllKeys().Read(place, given)
		require.NoError(t, err)
		require.Len(t, values, len(given))
	}
	if volume.ExternalID == "" {
		require.NotNil(t, volume.MountOptions, "Nomad would refuse to grow it while it is in use")
	}
	require.Equal(t, volume.Namespace+"."+volume.ID, volume.Name)
	require.Equal(t, nomad.CSIVolumeAttachmentModeFilesystem, volume.RequestedCapabilities[0].AttachmentMode)
}

func TestEachBackendHasVolumeExamplesThatNomadAndThePluginAccept(t *testing.T) {
	t.Parallel()
	c := sharedServer(t)
	for _, b := range backend.All {
		for _, verb := range []string{"create", "register"} {
			t.Run(b.Name+"/"+verb, func(t *testing.T) {
				volume := parseVolume(t, c, verb, string(readFile(t, lab.RepoFile(t, "jobs/volumes/"+b.Name+"-"+verb+".hcl"))))
				requireUsable(t, b.Backend, volume)
				require.Equal(t, verb == "create", len(volume.Parameters) > 0, "create reads parameters")
				require.False(t, verb == "create" && len(volume.Context) > 0, "only register reads context")
				require.False(t, verb == "register" && len(volume.Context) == 0 && !b.Disks, "a folder is registered by its context")
			})
		}
		t.Run(b.Name+"/printed by the pack", func(t *testing.T) {
			parts := outputParts(t, Settings{Namespace: "team", Backends: []Backend{{Backend: b.Name}}})
			volume := parseVolume(t, c, "create", parts[0])
			requireUsable(t, b.Backend, volume)
			require.Equal(t, "team", volume.Namespace)
		})
	}
}

// outputParts cuts the pack's output for one plugin into the volume file, the group's lines and the task's lines.
func outputParts(t *testing.T, s Settings) []string {
	parts := regexp.MustCompile(`(?m)^# ----.*$`).Split(PackOutput(t, s), -1)[1:]
	require.Len(t, parts, 3)
	return parts
}

func TestTheLocalExamplesAndThePacksOutputWorkAsTheyStand(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Clients: 1})
	s := Settings{Binary: sandbox.Binary(t)}
	c.Submit(t, Render(t, c, Pack, s)[0])
	c.AwaitPlugin(t, "pannier-local", 1, 1)
	consume := func(name string, vars ...string) string {
		job := c.ParseFile(t, "jobs/volumes/consumer.nomad.hcl", vars...)
		job.ID = &name
		return c.Submit(t, job).Output(t)
	}

	c.MustCLI(t, "", "volume", "create", lab.RepoFile(t, "jobs/volumes/local-create.hcl"))
	require.Regexp(t, `^written by \S+\n$`, consume("created"))

	archive := c.Nodes[0].Disk("/var/lib/pannier/store/archive")
	require.NoError(t, os.Mkdir(archive, 0o755))
	require.NoError(t, os.WriteFile(archive+"/log", []byte("was here\n"), 0o600))
	require.NoError(t, os.Chmod(archive+"/log", 0o666))
	c.MustCLI(t, "", "volume", "register", lab.RepoFile(t, "jobs/volumes/local-register.hcl"))
	require.Regexp(t, `^was here\nwritten by \S+\n$`, consume("registered", "volume=archive"))

	parts := outputParts(t, s)
	c.MustCLI(t, parts[0], "volume", "create", "-")
	require.Equal(t, "/data/new\n", c.Submit(t, c.Parse(t, fmt.Sprintf(`job "printed" {
  type = "batch"
  group "main" {
    %s
    task "main" {
      %s
      driver = "exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "touch /data/new && ls /data/new"]
      }
    }
  }
}`, parts[1], parts[2]))).Output(t))
}
