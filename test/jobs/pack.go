//go:build linux

package jobs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

// renderedPack holds the jobs in the order of their files' names, and what Pack prints after a run.
type renderedPack struct {
	jobs   []string
	output string
}

const outputsFile = "outputs.tpl"

// PackOutput returns what Pack prints after it has run the jobs.
func PackOutput(t testing.TB, s Settings) string {
	t.Helper()
	pack, err := renderPack(t, packVariables(t, s))
	require.NoError(t, err)
	return pack.output
}

func packVariables(t testing.TB, s Settings) string {
	variables := struct {
		Settings
		Mode string `json:"mode,omitempty"`
	}{Settings: s}
	if s.Split {
		variables.Mode = "split"
	}
	return tempFile(t, "variables.json", encode(t, variables))
}

// renderPack takes an HCL or JSON variable file.
func renderPack(t testing.TB, variables string) (pack renderedPack, err error) {
	dir := lab.RepoFile(t, "packs/pannier")
	if Pack.StandIn() {
		return imitatePack(dir, variables)
	}
	out := t.TempDir()
	if err := runProgram(Pack, "render", dir, "--var-file", variables, "--to-dir", out, "--render-output-template", "--auto-approve"); err != nil {
		return pack, err
	}
	err = filepath.WalkDir(out, func(path string, _ fs.DirEntry, err error) error {
		switch {
		case filepath.Base(path) == outputsFile:
			pack.output = string(readFile(t, path))
		case strings.HasSuffix(path, ".nomad"):
			pack.jobs = append(pack.jobs, string(readFile(t, path)))
		}
		return err
	})
	return pack, err
}

// packContext is a pack template's dot. As in Pack, only functions can get at the variables.
type packContext struct{ variables map[string]any }

// imitatePack follows internal/pkg/renderer of Nomad Pack 0.4.2.
func imitatePack(dir, variableFile string) (pack renderedPack, err error) {
	variables, err := readPackVariables(filepath.Join(dir, "variables.hcl"), variableFile)
	if err != nil {
		return pack, err
	}
	set, err := newTemplate().
		Funcs(template.FuncMap{"vars": func(c packContext) map[string]any { return c.variables }}).
		ParseFS(os.DirFS(dir), "templates/*.tpl", outputsFile)
	if err != nil {
		return pack, err
	}
	names, err := fs.Glob(os.DirFS(filepath.Join(dir, "templates")), "*.nomad.tpl")
	if err != nil {
		return pack, err
	}
	for _, name := range append(names, outputsFile) {
		var text strings.Builder
		if err := set.ExecuteTemplate(&text, name, packContext{variables}); err != nil {
			return pack, fmt.Errorf("failed to render %s: %w", name, err)
		}
		if name == outputsFile {
			pack.output = text.String()
		} else if job := strings.ReplaceAll(text.String(), "<no value>", ""); strings.TrimSpace(job) != "" {
			pack.jobs = append(pack.jobs, string(hclwrite.Format([]byte(job))))
		}
	}
	return pack, nil
}
