package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const awkwardName = "payroll \"2\"\\\n[0]"

func serve(t *testing.T, addr string, change func(*Options)) (*Server, *fakeStore) {
	t.Helper()
	store, inline := newStore("disk", false, map[string]int64{awkwardName: 4}), newStore("nas:/payroll", true, nil)
	store.health.Reason, inline.health.Named = "the trash holds payroll", false
	options := Options{
		Identity: Identity{PluginID: "p", Backend: "local", Mode: "monolith", Node: "n"}, Addr: addr, Calls: NewCalls(),
		Inspector: &fakeDriver{stores: []*fakeStore{store, inline}}, Rejected: func() error { return nil }, Log: hclog.NewNullLogger(),
	}
	if change != nil {
		change(&options)
	}
	s, err := Listen(options)
	require.NoError(t, err)
	go s.Run(t.Context())
	if s.Identity.Controls() {
		require.Eventually(t, func() bool { return filesOf(s.survey, "disk", awkwardName) == 4 }, time.Minute, 20*time.Millisecond)
	}
	return s, store
}

func ask(t *testing.T, s *Server, method, path, token string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, fmt.Sprintf("http://127.0.0.1:%d%s", s.Bound().Port(), path), nil)
	require.NoError(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

var detailPaths = []string{"/status", "/metrics", "/status/volumes?store=disk"}

func TestAPortOnTheNetworkShowsVolumesOnlyForAToken(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tokenPath := filepath.Join(dir, "token")
	require.NoError(t, os.WriteFile(tokenPath, nil, 0o600))
	s, _ := serve(t, "0.0.0.0:0", func(o *Options) {
		o.AllocDir, o.TokenPath, o.Rejected = dir, tokenPath, func() error { return errors.New("line 1: payroll") }
	})
	for _, path := range append(detailPaths, "/health", "/health?strict") {
		for _, token := range []string{"", " ", "wrong"} {
			_, body := ask(t, s, http.MethodGet, path, token)
			require.NotContains(t, body, "payroll", "%s with token %q", path, token)
		}
	}
	_, body := ask(t, s, http.MethodGet, "/metrics", "")
	require.Contains(t, body, `pannier_store_free_bytes{store="disk"} 400`)

	file := filepath.Join(dir, s.Identity.AccessFile())
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	var access Access
	require.NoError(t, json.Unmarshal(data, &access))
	require.NoError(t, os.WriteFile(tokenPath, []byte("\ufeffchosen\r\n\r\n"), 0o600))
	for _, path := range detailPaths {
		for _, token := range []string{access.Token, "chosen"} {
			code, body := ask(t, s, http.MethodGet, path, token)
			require.Equal(t, http.StatusOK, code)
			require.Contains(t, body, "payroll")
			require.NotContains(t, body, token)
		}
	}
	require.NoError(t, os.Remove(tokenPath))
	code, _ := ask(t, s, http.MethodGet, "/status", "chosen")
	require.Equal(t, http.StatusUnauthorized, code)
}

func TestMetricsParseAndHoldCallsStoresAndVolumes(t *testing.T) {
	t.Parallel()
	s, _ := serve(t, "127.0.0.1:0", nil)
	s.Calls.Observe("CreateVolume", "OK", 3*time.Millisecond)
	s.Calls.Observe("CreateVolume", "AlreadyExists", time.Second)
	_, body := ask(t, s, http.MethodGet, "/metrics", "")
	require.Contains(t, body, `pannier_calls_total{code="AlreadyExists",method="CreateVolume"} 1`)
	require.Contains(t, body, `pannier_call_duration_seconds_bucket{method="CreateVolume",le="0.005"} 1`)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	require.NoError(t, err)
	for name, want := range map[string]float64{
		"store_state": 0, "store_size_bytes": 1000, "mounts": 1, "copies": 1, "config_rejected": 0,
		"volume_size_bytes": 500, "volume_size_enforced": 0, "volume_used_bytes": 40, "volume_files": 4,
	} {
		require.Contains(t, families, "pannier_"+name)
		require.InDelta(t, want, families["pannier_"+name].GetMetric()[0].GetGauge().GetValue(), 0, name)
	}
	require.Equal(t, awkwardName, families["pannier_volume_files"].GetMetric()[0].GetLabel()[1].GetValue())
}

func TestASickStoreFailsOnlyTheStrictHealthCheck(t *testing.T) {
	t.Parallel()
	s, store := serve(t, "127.0.0.1:0", nil)
	for state, strict := range map[volume.State]int{volume.Passing: 200, volume.Warning: 429, volume.Critical: 503} {
		store.change(func() { store.health.State = state })
		for path, want := range map[string]int{"/health": 200, s.AlivePath(): 200, "/health?strict": strict} {
			code, body := ask(t, s, http.MethodGet, path, "")
			require.Equal(t, want, code, path)
			require.JSONEq(t, `{"state":"`+string(state)+`"}`, body)
		}
	}
	code, _ := ask(t, s, http.MethodGet, "/health?id=a-dead-plugin", "")
	require.Equal(t, http.StatusNotFound, code)
}

func TestANodePluginAsksItsStoresNothingForHealthMetricsOrStatus(t *testing.T) {
	t.Parallel()
	s, store := serve(t, "127.0.0.1:0", func(o *Options) { o.Identity.Mode = "node" })
	time.Sleep(2 * surveyTick)
	for _, path := range []string{"/health", "/metrics", "/status"} {
		code, _ := ask(t, s, http.MethodGet, path, "")
		require.Equal(t, http.StatusOK, code)
		code, _ = ask(t, s, http.MethodPost, path, "")
		require.Equal(t, http.StatusMethodNotAllowed, code)
	}
	code, _ := ask(t, s, http.MethodGet, "/status/volumes?store=other:/share", "")
	require.Equal(t, http.StatusNotFound, code, "a request cannot make the plugin reach a new server")
	require.Zero(t, store.listings.Load())
}

func TestAnAddressThatCannotBeUsedIsNamed(t *testing.T) {
	for _, addr := range []string{"9809", "127.0.0.1:99999", "http://127.0.0.1:9809"} {
		_, err := Listen(Options{Addr: addr})
		require.ErrorContains(t, err, "--http-addr")
		require.ErrorContains(t, err, "such as 127.0.0.1:9809")
	}
}
