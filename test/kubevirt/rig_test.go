package kubevirt

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/test/kube"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
	"github.com/pannier-csi/pannier/test/sanity"
)

const (
	mebibyte = 1 << 20
	labels   = "cluster=prod,example.com/team=a"
)

func TestMain(m *testing.M) {
	sanity.Serve()
	if os.Getenv(agentVar) != "" {
		os.Exit(runAgent(os.Getenv(agentVar)))
	}
	sandbox.Main(m)
}

// cases has a method for each test that needs the API server, which they share.
type cases struct{}

func TestOnARealAPIServer(t *testing.T) {
	sandbox.Binary(t)
	shared := newInfra(t)
	// They mostly wait, so more run at once than t.Parallel would allow.
	var running errgroup.Group
	running.SetLimit(4)
	for method, test := range reflect.ValueOf(cases{}).Methods() {
		running.Go(func() error {
			t.Run(method.Name, func(t *testing.T) { test.Interface().(func(*rig))(shared.newRig(t)) })
			return nil
		})
	}
	require.NoError(t, running.Wait())
}

// infra is the infrastructure cluster.
type infra struct {
	cluster   *kube.Cluster
	admin     *kubeapi.Client
	transport *http.Transport
	rigs      atomic.Int32
}

func newInfra(t *testing.T) *infra {
	c := kube.Start(t)
	c.Apply(t, lab.ReadRepoFile(t, "test/kubevirt/testdata/crds.yaml"))
	var classes []string
	for _, name := range []string{blockClass, fileClass, lateClass, fixedClass} {
		classes = append(classes, fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: test, allowVolumeExpansion: %t}",
			name, name != fixedClass))
	}
	c.Apply(t, "---\n"+strings.Join(classes, "\n---\n"))
	c.Kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	authority, err := os.ReadFile(c.CAFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(authority))
	return &infra{
		cluster: c, admin: kubeapi.New(func() string { return c.Kubeconfig }),
		transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 32},
	}
}

// rig is one test's namespace, with the VMs a and b and an account that has the manual's Role.
type rig struct {
	*testing.T
	*infra
	*standIn
	namespace, dir, kubeconfig, token string
}

func (in *infra) newRig(t *testing.T) *rig {
	r := &rig{T: t, infra: in, namespace: fmt.Sprint("tenant-", in.rigs.Add(1)), dir: sandbox.TempDir(t)}
	r.post("/api/v1/namespaces", `{"metadata":{"name":%q}}`, r.namespace)
	r.startStandIn()
	r.kubeconfig = filepath.Join(r.dir, "kubeconfig")
	r.useAccount("pannier", documentedRules(r))
	r.addVM("a", "b")
	return r
}

func (r *rig) post(path, format string, args ...any) {
	r.Helper()
	require.NoError(r, kubeapi.Send(r.Context(), r.admin, http.MethodPost, path, json.RawMessage(fmt.Sprintf(format, args...))))
}

type rule struct {
	APIGroups []string `json:"apiGroups" yaml:"apiGroups"`
	Resources []string `json:"resources"`
	Verbs     []string `json:"verbs"`
}

// documentedRules returns those of the Role in the manual, so that they are the ones that are tested.
func documentedRules(r *rig) []rule {
	_, text, _ := strings.Cut(lab.ReadRepoFile(r, "docs/kubevirt.md"), "\nrules:")
	text, _, _ = strings.Cut(text, "---")
	var rules []rule
	require.NoError(r, yaml.Unmarshal([]byte(text), &rules))
	require.NotEmpty(r, rules)
	return rules
}

// useAccount makes an account with these rights, and puts its token in the kubeconfig.
func (r *rig) useAccount(name string, rules []rule) {
	accounts, rbac := "/api/v1/namespaces/"+r.namespace+"/serviceaccounts", "/apis/rbac.authorization.k8s.io/v1/namespaces/"+r.namespace
	r.post(accounts, `{"metadata":{"name":%q}}`, name)
	r.post(rbac+"/roles", `{"metadata":{"name":%q},"rules":%s}`, name, asJSON(rules))
	r.post(rbac+"/rolebindings", `{"metadata":{"name":%q},"roleRef":{"kind":"Role","name":%[1]q},"subjects":[{"kind":"ServiceAccount","name":%[1]q}]}`, name)
	issued, err := kubeapi.Create(r.Context(), r.admin, accounts+"/"+name+"/token", &struct {
		Status struct{ Token string } `json:"status,omitzero"`
	}{})
	require.NoError(r, err)
	r.useToken(issued.Status.Token)
	account, first := kubeapi.New(func() string { return r.kubeconfig }), rules[0]
	lab.Wait(r, "the Role to count", func() error {
		may, err := account.May(r.Context(), kubeapi.Right{Namespace: r.namespace, Verb: first.Verbs[0], Group: first.APIGroups[0], Resource: first.Resources[0]})
		return cmp.Or(err, unless(may, "it does not yet"))
	})
}

func unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

func (r *rig) authority() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.front.Certificate().Raw})
}

func (r *rig) useToken(token string) {
	r.token = token
	text := fmt.Sprintf(`clusters: [{name: infra, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: pannier, user: {token: %q}}]
contexts: [{name: infra, context: {cluster: infra, user: pannier, namespace: %s}}]
current-context: infra
`, r.front.URL, base64.StdEncoding.EncodeToString(r.authority()), token, r.namespace)
	require.NoError(r, os.WriteFile(r.kubeconfig+".new", []byte(text), 0o600))
	require.NoError(r, os.Rename(r.kubeconfig+".new", r.kubeconfig))
}

func (r *rig) interceptWith(f func(w http.ResponseWriter, req *http.Request, pass http.Handler)) {
	r.intercept.Store(&f)
}

// objectOf returns the name of the object that an ID stands for.
func objectOf(id string) string {
	name, _, _ := strings.Cut(id, ":")
	return name
}

func mustList[T named](r *rig, kind string) map[string]T {
	r.Helper()
	all, err := listed[T](r, kind)
	require.NoError(r, err)
	return all
}

// awaitCount waits until there are so many objects of a kind.
func (r *rig) awaitCount(kind string, count int) {
	r.Helper()
	lab.Wait(r, fmt.Sprint(count, " at ", r.path(kind)), func() error {
		all := mustList[object](r, kind)
		return unless(len(all) == count, fmt.Sprint("there are ", len(all)))
	})
}

func (r *rig) awaitPhase(id, phase string) {
	r.Helper()
	lab.Wait(r, id+" to be "+phase, func() error {
		now := mustList[dataVolume](r, dataVolumes)[objectOf(id)].Status.Phase
		return unless(now == phase, "it is "+now)
	})
}

// fails checks an error's code, and that its one line says all these things.
func (r *rig) fails(err error, code codes.Code, words ...string) {
	r.Helper()
	require.Equal(r, code, status.Code(err), "%v", err)
	require.NotContains(r, err.Error(), "\n")
	for _, word := range words {
		require.ErrorContains(r, err, word)
	}
}
