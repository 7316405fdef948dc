//go:build linux

// Package kubernetes tests the Helm chart with real Helm and a real API server, and what Kubernetes asks of the plugin.
package kubernetes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/pannier-csi/pannier/test/sandbox"
)

const (
	home  = "../../jobs/kubernetes"
	chart = home + "/chart"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("helm %s: %w: %s%s", args[0], err, out, &stderr)
	}
	return string(out), err
}

// eachExample runs a test for each values file, of which every back end has at least one.
func eachExample(t *testing.T, test func(t *testing.T, name string)) {
	paths, err := filepath.Glob(home + "/values/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".yaml")
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// values gives Helm's arguments for an example with more values on top.
func values(t *testing.T, example, more string) []string {
	path := filepath.Join(t.TempDir(), "more.yaml")
	require.NoError(t, os.WriteFile(path, []byte(more), 0o600))
	return []string{"--namespace=pannier", "--values=" + home + "/values/" + example + ".yaml", "--values=" + path}
}

func tryRender(t *testing.T, example, more string) (string, error) {
	return helm(t, append([]string{"template", "pannier-" + example, chart, "--kube-version=1.34.0"}, values(t, example, more)...)...)
}

func render(t *testing.T, example, more string) objects {
	t.Helper()
	text, err := tryRender(t, example, more)
	require.NoError(t, err)
	return documents[object](t, text)
}

func documents[T any](t *testing.T, text string) []T {
	t.Helper()
	var all []T
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var one T
		err := decoder.Decode(&one)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		all = append(all, one)
	}
}

// object holds the fields of any kind that the tests look at.
type object struct {
	Kind string
	Data map[string]string
	Spec struct {
		AttachRequired bool   `yaml:"attachRequired"`
		FSGroupPolicy  string `yaml:"fsGroupPolicy"`
		Template       struct{ Spec pod }
	}
	Metadata struct{ Name string }
}

type pod struct {
	NodeSelector map[string]string `yaml:"nodeSelector"`
	Account      string            `yaml:"serviceAccountName"`
	HasToken     bool              `yaml:"automountServiceAccountToken"`
	Containers   []container
}

type container struct {
	Name   string
	Args   []string
	Mounts []struct {
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Ports []struct {
		Port int `yaml:"containerPort"`
	}
}

type objects []object

// first returns the first object of a kind, or one that is empty.
func (all objects) first(kind string) object {
	if i := slices.IndexFunc(all, func(o object) bool { return o.Kind == kind }); i >= 0 {
		return all[i]
	}
	return object{}
}

// pods returns the workloads' pods by their roles: controller, node and windows.
func (all objects) pods() map[string]pod {
	pods := map[string]pod{}
	for _, o := range all {
		if spec := o.Spec.Template.Spec; len(spec.Containers) > 0 {
			pods[o.Metadata.Name[strings.LastIndex(o.Metadata.Name, "-")+1:]] = spec
		}
	}
	return pods
}

func (p pod) sidecars() string {
	var names []string
	for _, c := range p.Containers[1:] {
		names = append(names, c.Name)
	}
	return strings.Join(names, " ")
}
