//go:build linux

// Package jobs renders the job files, the pack and the Levant template, and has real Nomad parse the results.
// It uses nomad-pack and levant if they are on PATH, and otherwise stand-ins written after their source.
package jobs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v2"

	"github.com/pannier-csi/pannier/test/lab"
)

// Form is a way to install Pannier.
type Form string

// The forms. Pack and Levant are the names of their programs.
const (
	Plain  Form = "plain"
	Pack   Form = "nomad-pack"
	Levant Form = "levant"
)

// Forms lists every form.
var Forms = []Form{Plain, Pack, Levant}

// StandIn reports whether the form's program is missing, so that this package imitates it.
func (f Form) StandIn() bool {
	_, err := exec.LookPath(string(f))
	return f != Plain && err != nil
}

// Render returns the form's jobs, ready for Cluster.Submit, with controllers before nodes.
// The plain form has a job for each back end; the others have a group for each.
func Render(t testing.TB, c *lab.Cluster, form Form, s Settings) []*nomad.Job {
	t.Helper()
	jobs, err := tryRender(t, c, form, s)
	require.NoError(t, err)
	return jobs
}

func tryRender(t testing.TB, c *lab.Cluster, form Form, s Settings) ([]*nomad.Job, error) {
	if form == Plain {
		return renderPlain(t, c, s)
	}
	texts, err := renderText(t, form, s)
	if err != nil {
		return nil, err
	}
	return parseAll(c, texts)
}

// renderText gives what Pack or Levant would hand to Nomad.
func renderText(t testing.TB, form Form, s Settings) ([]string, error) {
	if form == Pack {
		pack, err := renderPack(t, packVariables(t, s))
		return pack.jobs, err
	}
	// As YAML, because Levant gives templates other Go types for YAML than for JSON, and YAML's are the awkward ones.
	var tree map[string]any
	require.NoError(t, json.Unmarshal(encode(t, s), &tree))
	text, err := yaml.Marshal(tree)
	require.NoError(t, err)
	return renderLevantModes(t, tempFile(t, "variables.yaml", text), s.modes())
}

func renderPlain(t testing.TB, c *lab.Cluster, s Settings) ([]*nomad.Job, error) {
	backends := s.Backends
	if len(backends) == 0 {
		backends = []Backend{{}}
	}
	s.Backends = nil
	var jobs []*nomad.Job
	for _, mode := range s.modes() {
		for _, backend := range backends {
			variables := tempFile(t, "variables.json", encode(t, struct {
				Settings
				Backend
			}{s, backend}))
			out, err := c.CLI("", "job", "run", "-output", "-var-file", variables, lab.RepoFile(t, "jobs/"+mode+".nomad.hcl"))
			if err != nil {
				return nil, err
			}
			var parsed struct{ Job *nomad.Job }
			require.NoError(t, json.Unmarshal([]byte(out), &parsed))
			jobs = append(jobs, withNamespace(parsed.Job))
		}
	}
	return jobs, nil
}

// parseAll asks the server, as Pack does. Levant links the same parser, with the same settings.
func parseAll(c *lab.Cluster, texts []string) ([]*nomad.Job, error) {
	var jobs []*nomad.Job
	for _, text := range texts {
		job, err := c.Nomad.Jobs().ParseHCL(text, false)
		if err != nil {
			return nil, fmt.Errorf("%w in:\n%s", err, text)
		}
		jobs = append(jobs, withNamespace(job))
	}
	return jobs, nil
}

// withNamespace fills in the default namespace, which only the Levant template has to write out.
func withNamespace(job *nomad.Job) *nomad.Job {
	job.Namespace = cmp.Or(job.Namespace, new(nomad.DefaultNamespace))
	return job
}

// newTemplate has the settings that Pack and Levant share. It lacks the functions that only one of them adds.
func newTemplate() *template.Template {
	return template.New("").Delims("[[", "]]").Option("missingkey=zero").Funcs(sprig.TxtFuncMap())
}

func runProgram(form Form, args ...string) error {
	cmd := exec.Command(string(form), args...)
	// Without the caller's environment, no NOMAD_PACK_VAR_ setting can change the result.
	cmd.Env = []string{"HOME=" + os.Getenv("HOME"), "PATH=" + os.Getenv("PATH")}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", form, err, out)
	}
	return nil
}

func encode[T any](t testing.TB, value T) []byte {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func tempFile(t testing.TB, name string, content []byte) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func readFile(t testing.TB, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}
