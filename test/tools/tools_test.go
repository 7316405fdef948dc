//go:build linux

// Package tools_test tries scripts/tools' last resort against a stand-in for HashiCorp's release site.
package tools_test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// machine has what scripts/tools itself uses, but neither Nomad, Consul, micromamba nor apt.
type machine struct {
	env      []string
	bin      string
	requests atomic.Int32
}

func newMachine(t *testing.T, tamper func(name string, content []byte) []byte) *machine {
	m := &machine{}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		parts := strings.Split(r.URL.Path, "/")
		product, version, name := parts[1], parts[2], parts[3]
		archive := fmt.Sprintf("%s_%s_linux_%s.zip", product, version, runtime.GOARCH)
		content := map[string][]byte{
			archive:                                 release(product),
			product + "_" + version + "_SHA256SUMS": fmt.Appendf(nil, "%064d  other.zip\n%x  %s\n", 0, sha256.Sum256(release(product)), archive),
		}[name]
		if content = tamper(name, content); content == nil {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(content)
	}))
	t.Cleanup(site.Close)

	path, cache := t.TempDir(), t.TempDir()
	for _, program := range strings.Fields("bash busybox chmod curl flock go ip ldd mkdir mv rm sha256sum uname unzip") {
		found, err := exec.LookPath(program)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(found, filepath.Join(path, program)))
	}
	m.env = []string{"PATH=" + path, "XDG_CACHE_HOME=" + cache, "HASHICORP_RELEASES=" + site.URL}
	m.bin = filepath.Join(cache, "pannier", "bin")
	return m
}

func release(product string) []byte {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	file, _ := writer.Create(product)
	fmt.Fprintf(file, "#!/bin/sh\necho %s\n", product)
	_ = writer.Close()
	return archive.Bytes()
}

func (m *machine) install(target string) error {
	cmd := exec.Command("../../scripts/tools", target)
	cmd.Env = m.env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func untouched(_ string, content []byte) []byte { return content }

func TestConcurrentRunsDownloadEachReleaseOnce(t *testing.T) {
	m := newMachine(t, untouched)
	var runs errgroup.Group
	for range 4 {
		runs.Go(func() error { return m.install("demo") })
	}
	require.NoError(t, runs.Wait())
	require.EqualValues(t, 4, m.requests.Load(), "an archive and its checksums, for Nomad and Consul")
	for _, program := range []string{"nomad", "consul"} {
		out, err := exec.Command(filepath.Join(m.bin, program)).Output()
		require.NoError(t, err)
		require.Equal(t, program+"\n", string(out))
	}
}

func TestABadDownloadInstallsNothing(t *testing.T) {
	for name, each := range map[string]struct {
		suffix  string
		content []byte
		message string
	}{
		"ChangedArchive":  {".zip", release("nomad-with-a-twist"), "checksum"},
		"UnlistedArchive": {"SUMS", fmt.Appendf(nil, "%064d  other.zip\n", 0), "checksum"},
		"NoChecksums":     {"SUMS", nil, "cannot download"},
		"NoArchive":       {".zip", nil, "cannot download"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, func(name string, content []byte) []byte {
				if strings.HasSuffix(name, each.suffix) {
					return each.content
				}
				return content
			})
			require.ErrorContains(t, m.install("demo"), each.message)
			require.NoFileExists(t, filepath.Join(m.bin, "nomad"))
		})
	}
}

func TestAnUnknownTargetIsNamed(t *testing.T) {
	require.ErrorContains(t, newMachine(t, untouched).install("dmeo"), `unknown target "dmeo"`)
}
