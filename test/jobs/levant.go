//go:build linux

package jobs

import (
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"gopkg.in/yaml.v2"

	"github.com/pannier-csi/pannier/test/lab"
)

func renderLevantModes(t testing.TB, variables string, modes []string) ([]string, error) {
	var texts []string
	for _, mode := range modes {
		text, err := renderLevant(t, variables, "mode="+mode)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// renderLevant takes a YAML variable file, and name=value pairs as after -var.
func renderLevant(t testing.TB, variables string, pairs ...string) (string, error) {
	source := lab.RepoFile(t, "jobs/levant/pannier.nomad.tpl")
	if Levant.StandIn() {
		return imitateLevant(readFile(t, source), readFile(t, variables), pairs)
	}
	out := filepath.Join(t.TempDir(), "job.nomad")
	args := []string{"render", "-out", out, "-var-file", variables}
	for _, pair := range pairs {
		args = append(args, "-var", pair)
	}
	if err := runProgram(Levant, append(args, source)...); err != nil {
		return "", err
	}
	return string(readFile(t, out)), nil
}

// imitateLevant follows template/render.go of Levant 0.4.0, with the same YAML library and an empty environment.
func imitateLevant(source, variables []byte, pairs []string) (string, error) {
	given := map[string]any{}
	if err := yaml.Unmarshal(variables, &given); err != nil {
		return "", err
	}
	if given == nil {
		given = map[string]any{}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		given[name] = value
	}
	job, err := newTemplate().Funcs(template.FuncMap{"env": func(string) string { return "" }}).Parse(string(source))
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = job.Execute(&text, given)
	return text.String(), err
}
