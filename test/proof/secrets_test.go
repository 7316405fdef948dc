package proof

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
)

// marker starts every secret here. Its length is a multiple of three, so its base64 starts that of each secret too.
const marker = "Marker5Wz"

// search looks for the marker in all that a plugin shows or keeps. The files that it is given lie in given/.
type search struct {
	*plugin
	// heard collects the headers that have reached the stand-ins for Nomad, Consul and Kubernetes.
	heard sync.Map
}

func (s *search) requireClean(where string, texts ...string) {
	s.w.Helper()
	text := strings.ToLower(strings.Join(texts, "\n"))
	for _, spelling := range []string{marker, base64.StdEncoding.EncodeToString([]byte(marker)), hex.EncodeToString([]byte(marker))} {
		if at := strings.Index(text, strings.ToLower(spelling)); at >= 0 {
			assert.Fail(s.w, where+" shows a secret", text[max(0, at-200):min(len(text), at+50)])
		}
	}
}

// refusing returns a server that answers every request with a refusal, as it would to a token that has expired.
func (s *search) refusing(start func(http.Handler) *httptest.Server) string {
	server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, values := range r.Header {
			s.heard.Store(strings.TrimPrefix(values[0], "Bearer "), true)
		}
		http.Error(w, "Permission denied", http.StatusForbidden)
	}))
	s.w.Cleanup(server.Close)
	return server.URL
}

func (s *search) give(name, text string) string {
	s.w.write(s.path("given/"+name), text)
	return s.path("given/" + name)
}

func (s *search) awaitHeard(token string) {
	s.w.eventually(func() error {
		if _, heard := s.heard.Load(token); !heard {
			return fmt.Errorf("the plugin has not sent %s, so the search would prove nothing", token)
		}
		return nil
	})
}

var httpAddress = regexp.MustCompile(`address=(127\.0\.0\.1:\d+)`)

// everywhere searches the pages, the commands' output, the process, the log and the files.
func (s *search) everywhere() {
	w := s.w
	address := httpAddress.FindStringSubmatch(s.log())
	require.NotNil(w, address)
	for _, page := range []string{"/health", "/status", "/status/volumes?store=default", "/metrics"} {
		reply, err := http.Get("http://" + address[1] + page)
		require.NoError(w, err)
		body, err := io.ReadAll(reply.Body)
		require.NoError(w, errors.Join(err, reply.Body.Close()))
		require.NotEmpty(w, body)
		s.requireClean(page, fmt.Sprint(reply.Header), string(body))
	}
	for _, cmd := range []*exec.Cmd{
		s.program("status", "--addr", address[1]), s.program("status", "--json", "--addr", address[1]),
		s.command("doctor", "--addr", address[1]), s.command("doctor", "--json", "--addr", address[1]),
		s.command("trash", "list"), s.command("release", "other"),
	} {
		out, _ := cmd.CombinedOutput() // most of these stores cannot be reached, and say why
		require.NotEmpty(w, out)
		s.requireClean(fmt.Sprint(cmd.Args), string(out))
	}
	for _, file := range []string{"cmdline", "mountinfo"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.pid(), file))
		require.NoError(w, err)
		s.requireClean(file, string(text))
	}
	s.kill()
	require.NoError(w, filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == s.path("given") {
			return cmp.Or(err, fs.SkipDir)
		}
		target, _ := os.Readlink(path)
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		s.requireClean(path, path, target, string(content))
		return err
	}))
}

// addresses lead each back end to the sandbox's own loopback, where no file server listens.
var addresses = map[string]string{
	"nfs":    "server: 127.0.0.1, share: /apps",
	"smb":    "source: //127.0.0.1/apps",
	"beegfs": "sysMgmtdHost: 127.0.0.1, volDirBasePath: /apps",
	"lustre": "exaFS: '127.0.0.1@tcp:/apps'",
	"iscsi":  "portal: 127.0.0.1",
}

// wellFormed gives each secret that the back end takes as free text a value.
func wellFormed(keys config.Keys) map[string]string {
	secrets := map[string]string{}
	for _, key := range keys {
		given := map[string]string{key.Name: marker + key.Name}
		if _, err := keys.Read(config.InSecrets, given); err == nil && key.Places == config.InSecrets && key.Name != "encoding" {
			secrets[key.Name] = given[key.Name]
		}
	}
	return secrets
}

func newSearch(t *testing.T, b backend.Backend) *search {
	w := newWorld(t, storage{backend: b.Name})
	s := &search{plugin: w.prepare("node")}
	if address, remote := addresses[b.Name]; remote {
		w.config = "stores: {default: {" + address + "}}\n"
	}
	s.fileFlags = []string{"--secrets-path", s.give("secrets.yaml", `{"stores": {"default": `+encode(w, wellFormed(b.AllKeys()))+"}}")}
	switch b.Name {
	case "beegfs":
		s.fileFlags = append(s.fileFlags, "--connauth-path", s.give("connauth.yaml", "- {sysMgmtdHost: 127.0.0.1, connAuth: "+marker+"}"))
	case "kubevirt":
		kubeconfig := s.give("kubeconfig", fmt.Sprintf("contexts: [{name: a, context: {cluster: c, user: u, namespace: vms}}]\n"+
			"users: [{name: u, user: {token: %skube}}]\nclusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]",
			marker, s.refusing(httptest.NewTLSServer)))
		w.config = "stores: {default: {infraClusterLabels: a=b, infraClusterKubeconfig: " + kubeconfig + "}}\n"
	}
	w.write(s.path("config.yaml"), w.config+"callTimeout: 1s\n")
	server := s.refusing(httptest.NewServer)
	s.env = []string{
		"NOMAD_ADDR=" + server, "NOMAD_TOKEN=" + marker + "nomad", "NOMAD_ALLOC_ID=00000000-0000-0000-0000-000000000000",
		"CONSUL_HTTP_ADDR=" + server, "CONSUL_HTTP_TOKEN=" + marker + "consul", "CONSUL_HTTP_AUTH=user:" + marker,
	}
	s.serveFlags = []string{
		"--log-level", "trace", "--plugin-id", "pannier", "--consul", "--http-addr", "127.0.0.1:0", "--http-token-path", s.give("token", marker+"http"),
	}
	return s
}

func encode(w *world, values map[string]string) string {
	text, err := json.Marshal(values)
	require.NoError(w, err)
	return string(text)
}

// orders put the marker in each secret, mount flag and address, in forms that are taken and forms that are refused.
func orders(b backend.Backend) []order {
	all := []order{{}, {secrets: wellFormed(b.AllKeys())}, {secrets: map[string]string{marker: marker}}}
	for _, flag := range []string{marker, "password=" + marker, "vers=" + marker, `a="` + marker, "x-" + marker} {
		all = append(all, order{flags: []string{flag}})
	}
	for _, key := range b.AllKeys() {
		if key.Places&config.InSecrets != 0 {
			all = append(all, order{secrets: map[string]string{key.Name: marker + "\",\x00\n="}})
		}
		if key.Address && key.Places&config.InParameters != 0 {
			all = append(all, order{parameters: map[string]string{key.Name: "//user:" + marker + "@127.0.0.1/../apps"}})
		}
	}
	return all
}

func TestNoSecretOfAnyKindIsShownOrStored(t *testing.T) {
	for _, b := range backend.All {
		t.Run(b.Name, func(t *testing.T) {
			t.Parallel()
			s := newSearch(t, b)
			w := s.w
			s.start()
			var mounted []*claim
			// The tracer catches a program of the plugin's at its first change, however briefly it runs.
			stop, err := trace(s.pid(), func(at step) verdict {
				arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", at.thread))
				s.requireClean("a program's arguments, or a file's name", string(arguments), at.path)
				return verdict{}
			})
			require.NoError(t, err)
			for _, o := range orders(b) {
				o.name = w.newName("volume")
				v, err := s.create(o)
				if s.requireClean("a create", v.id, fmt.Sprint(err)); err == nil {
					c := s.claim(v, false)
					mounted = append(mounted, c)
					id, err := s.snapshot(v.id, o.name, nil)
					s.requireClean("a mount or a snapshot", id, fmt.Sprint(err, c.mount()))
				}
			}
			require.NoError(t, stop())
			for _, c := range mounted {
				require.NoError(t, c.unmount())
			}
			if len(mounted) > 0 { // Nomad is asked only about a store of the node's own
				s.awaitHeard(marker + "nomad")
			}
			s.awaitHeard(marker + "consul")
			if b.Name == "kubevirt" {
				s.awaitHeard(marker + "kube")
			}
			s.reloadBrokenSecrets()
			s.everywhere()
		})
	}
}

// reloadBrokenSecrets tries the ways in which a template's unquoted password spoils its file.
func (s *search) reloadBrokenSecrets() {
	for _, value := range []string{"*%s", "!%s x", "&%s", "[%s", "x: %s", "x\n    %s: y", "x\n  %s !: y", "x\n%s: y", "{%s: y}", `"%s\q"`} {
		before := strings.Count(s.log(), "reload rejected")
		s.give("next", "stores:\n  default:\n    mountOptions: "+fmt.Sprintf(value, marker)+"\n")
		require.NoError(s.w, os.Rename(s.path("given/next"), s.path("given/secrets.yaml")))
		require.NoError(s.w, syscall.Kill(s.pid(), syscall.SIGHUP))
		s.w.eventually(func() error {
			if strings.Count(s.log(), "reload rejected") == before {
				return fmt.Errorf("%q is not refused", value)
			}
			return nil
		})
	}
}
