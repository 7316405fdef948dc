package kubeapi

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pannier-csi/pannier/plugin/volume"
	_ "github.com/pannier-csi/pannier/test/seeded"
)

func kubeconfigOf(cluster, user string) string {
	return fmt.Sprintf("clusters:\n- name: c\n  cluster: {%s}\n\nusers:\n- name: u\n  user: {%s}\ncontexts:\n- name: x\n  context: {cluster: c, user: u, namespace: vms}\n", cluster, user)
}

type site struct {
	*testing.T
	*httptest.Server
	dir string
}

// newSite starts a server, and writes its certificate to ca.pem and its key to key.pem.
func newSite(t *testing.T, handler http.HandlerFunc) site {
	s := site{t, httptest.NewUnstartedServer(handler), t.TempDir()}
	s.TLS, s.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequestClientCert}, log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	key, err := x509.MarshalPKCS8PrivateKey(s.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	s.write("ca.pem", s.authority())
	s.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return s
}

func (s site) authority() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))
}

func (s site) write(name, text string) string {
	require.NoError(s, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
	return filepath.Join(s.dir, name)
}

// client saves its kubeconfig as an editor on Windows would.
func (s site) client(user string) *Client {
	path := s.write("config", "\ufeff"+strings.ReplaceAll(kubeconfigOf(fmt.Sprintf("server: %q, certificate-authority: ca.pem", s.URL+"/"), user), "\n", "\r\n"))
	return New(func() string { return path })
}

func TestCredentialsAreReadAgainForEachRequest(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `"%s/%d"`, r.Header.Get("Authorization"), len(r.TLS.PeerCertificates))
	})
	c := s.client("tokenFile: token")
	seen := func() string {
		answer, err := Get[string](t.Context(), c, "/")
		require.NoError(t, err)
		return *answer
	}
	s.write("token", "one\n")
	require.Equal(t, "Bearer one/0", seen())
	s.write("token", "two")
	require.Equal(t, "Bearer two/0", seen())
	s.client("client-key: key.pem, client-certificate-data: " + base64.StdEncoding.EncodeToString([]byte(s.authority())))
	require.Equal(t, "/1", seen())
}

func TestATokenGoesOnlyToTheServerThatTheAuthorityVouchesFor(t *testing.T) {
	elsewhere := newSite(t, func(http.ResponseWriter, *http.Request) { t.Error("a request got here") })
	s := newSite(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere.URL, http.StatusFound) })
	_, err := Get[string](t.Context(), s.client("token: secret"), "/")
	require.Equal(t, http.StatusFound, Code(err))

	path := s.write("untrusted", kubeconfigOf(fmt.Sprintf("server: %q", elsewhere.URL), "token: secret"))
	_, err = Get[string](t.Context(), New(func() string { return path }), "/")
	require.ErrorContains(t, err, "unknown authority")
}

func TestAKubeconfigThatCannotWorkSaysWhyAndKeepsItsSecrets(t *testing.T) {
	const server = `server: "https://infra.example"`
	for text, cause := range map[string]string{
		"":                       "no current-context",
		"users: [token: secret":  "not YAML",
		"users: secret":          "not YAML",
		"current-context: other": `no context named "other"`,
		kubeconfigOf(server, "exec: {command: aws, args: [secret]}"):    `exec plugin "aws"`,
		kubeconfigOf(server, "auth-provider: {name: oidc}"):             `auth provider "oidc"`,
		kubeconfigOf(server, "username: me, password: secret"):          "password",
		kubeconfigOf(server, "client-key-data: secret!"):                "client key",
		kubeconfigOf(server, "tokenFile: none"):                         "token file",
		kubeconfigOf(`server: "http://infra.example"`, "token: secret"): "in the clear",
		kubeconfigOf(`server: "https://me:secret@infra.example"`, ""):   "plain URL",
	} {
		_, err := parseKubeconfig([]byte(text), "/none")
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestOnlyTheServersWordMakesAnObjectMissing(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/missing":
			http.Error(w, `{"kind":"Status","details":{"name":"missing"}}`, http.StatusNotFound)
		case "/page":
			fmt.Fprint(w, "<html>")
		case "/quota":
			http.Error(w, `{"message":"forbidden: exceeded quota: disks"}`, http.StatusForbidden)
		default:
			http.NotFound(w, r)
		}
	})
	for path, kind := range map[string]error{"/missing": nil, "/page": volume.Unreachable, "/quota": volume.Full, "/other": volume.Unsupported} {
		found, err := Find[Meta](t.Context(), s.client(""), path)
		require.Nil(t, found)
		require.ErrorIs(t, err, kind, path)
	}
}

func TestAListingFollowsItsPagesAndTheClockFollowsTheServer(t *testing.T) {
	then := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	c := newSite(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", then.Format(http.TimeFormat))
		next := map[string]string{"": "b", "b": "c"}[r.FormValue("continue")]
		fmt.Fprintf(w, `{"metadata":{"continue":%q},"items":[%q]}`, next, r.FormValue("labelSelector")+next)
	}).client("")
	all, err := List[string](t.Context(), c, "/", "a=")
	require.NoError(t, err)
	require.Equal(t, []*string{new("a=b"), new("a=c"), new("a=")}, all)
	require.WithinDuration(t, then, c.Now(), time.Hour)
}

func TestQuantitiesReadInEverySpelling(t *testing.T) {
	for text, want := range map[string]Bytes{
		`1024`: 1024, `"1Gi"`: 1 << 30, `"1.5Gi"`: 3 << 29, `"010M"`: 1e7, `"1e9"`: 1e9, `"2E"`: 2e18, `"1E3"`: 1000, `"1500m"`: 2, `"7Ei"`: 7 << 60, `null`: 0,
	} {
		var got Bytes
		require.NoError(t, json.Unmarshal([]byte(text), &got), text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{`""`, `"Gi"`, `"1GB"`, `"-1"`, `"8Ei"`, `"1e99999999"`, `"1/2"`} {
		require.Error(t, json.Unmarshal([]byte(text), new(Bytes)), text)
	}
	rapid.Check(t, func(t *rapid.T) {
		want, got := Bytes(rapid.Int64Min(0).Draw(t, "bytes")), Bytes(0)
		text, err := json.Marshal(want)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &got))
		require.Equal(t, want, got)
	})
}

func FuzzBytes(f *testing.F) {
	for _, text := range []string{"1Gi", "1e", ".5", "+1e-9", "1.2.3"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var b Bytes
		if b.UnmarshalJSON([]byte(text)) == nil {
			require.GreaterOrEqual(t, b, Bytes(0))
		}
	})
}
