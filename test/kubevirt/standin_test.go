package kubevirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// standIn plays KubeVirt, CDI, the snapshot controller and the storage in one namespace. The plugin reaches the real
// API server through it, so that it can serve KubeVirt's subresources and see each request.
type standIn struct {
	*rig
	front *httptest.Server
	wake  chan struct{}
	// intercept may answer a request in the server's place. It can call pass to have the server act on it.
	intercept atomic.Pointer[func(w http.ResponseWriter, r *http.Request, pass http.Handler)]

	mu       sync.Mutex
	changed  bool
	hardware hardware
	plugged  map[socket]device
	// declarative is KubeVirt with the gate DeclarativeHotplugVolumes, in place of HotplugVolumes.
	declarative bool
	// These stop a part of the cluster.
	noPlugging, noUnplugging, noFilling, noGrowing, noSnapshots bool
}

func (r *rig) startStandIn() {
	s := &standIn{rig: r, wake: make(chan struct{}, 1), hardware: noHardware{}, plugged: map[socket]device{}}
	r.standIn = s
	server, err := url.Parse(r.cluster.URL)
	require.NoError(r, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, proxy.ErrorLog = r.transport, log.New(io.Discard, "", 0)
	mux := http.NewServeMux()
	mux.Handle("/", proxy)
	mux.HandleFunc("GET /apis/subresources.kubevirt.io/v1", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"kind":"APIResourceList"}`) })
	mux.HandleFunc("PUT /apis/subresources.kubevirt.io/v1/namespaces/"+r.namespace+"/{resource}/{name}/{action}", s.serveOrder)
	s.front = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet && !strings.Contains(req.URL.Path, "authorization") {
			req.URL.RawQuery = "fieldValidation=Strict"
			defer s.kick()
		}
		if intercept := s.intercept.Load(); intercept != nil {
			(*intercept)(w, req, mux)
		} else {
			mux.ServeHTTP(w, req)
		}
	}))
	s.front.Config.ErrorLog = proxy.ErrorLog
	s.front.StartTLS()
	stop, stopped := make(chan struct{}), make(chan struct{})
	r.Cleanup(func() { s.front.Close(); close(stop); <-stopped })
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-s.wake:
				s.round()
			}
		}
	}()
}

func (s *standIn) kick() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// with changes the stand-in or its objects between two rounds.
func (s *standIn) with(change func()) {
	s.mu.Lock()
	defer s.kick()
	defer s.mu.Unlock()
	change()
}

// round takes each object one step further, so that the plugin meets the states in between.
func (s *standIn) round() {
	s.mu.Lock()
	s.changed = false
	err := errors.Join(s.stepStorage(), s.stepMachines())
	again := s.changed
	s.mu.Unlock()
	if errors.Is(err, volume.NotFound) || kubeapi.Passing(err) {
		again = true
	} else if err != nil {
		s.Errorf("the stand-in: %v", err)
	}
	if again {
		time.Sleep(5 * time.Millisecond)
		s.kick()
	}
}

const (
	dataVolumes = "/apis/cdi.kubevirt.io/v1beta1/namespaces/%s/datavolumes"
	claims      = "/api/v1/namespaces/%s/persistentvolumeclaims"
	snapshots   = "/apis/snapshot.storage.k8s.io/v1/namespaces/%s/volumesnapshots"
	vms         = "/apis/kubevirt.io/v1/namespaces/%s/virtualmachines"
	instances   = "/apis/kubevirt.io/v1/namespaces/%s/virtualmachineinstances"
)

func (r *rig) path(kind string, names ...string) string {
	return strings.Join(append([]string{fmt.Sprintf(kind, r.namespace)}, names...), "/")
}

func (s *standIn) send(method, path, body string) error {
	s.changed = true
	return kubeapi.Send(context.Background(), s.admin, method, path, json.RawMessage(body))
}

func (s *standIn) patch(path, format string, args ...any) error {
	return s.send(http.MethodPatch, path, fmt.Sprintf(format, args...))
}

func asJSON[T any](value T) string {
	text, _ := json.Marshal(value) // all of them are plain data
	return string(text)
}

type named interface{ name() string }

func listed[T named](r *rig, kind string) (map[string]T, error) {
	all, err := kubeapi.List[T](context.Background(), r.admin, r.path(kind), "")
	byName := map[string]T{}
	for _, object := range all {
		byName[(*object).name()] = *object
	}
	return byName, err
}

type object struct {
	Metadata struct {
		kubeapi.Meta
		OwnerReferences []struct{ UID string }
	}
}

func (o object) name() string { return o.Metadata.Name }

// answer writes a Status, as the API server and virt-api do.
func answer(w http.ResponseWriter, code int, name, message string) {
	w.WriteHeader(code)
	fmt.Fprintf(w, `{"kind":"Status","status":"Failure","code":%d,"message":%s,"details":{"name":%q}}`, code, asJSON(message), name)
}

// permits asks the real API server, as it would itself before it passed a request on to virt-api.
func (s *standIn) permits(req *http.Request) bool {
	review := fmt.Sprintf(`{"spec":{"resourceAttributes":{"namespace":%q,"verb":"update","group":"subresources.kubevirt.io","resource":%q,"subresource":%q}}}`,
		s.namespace, req.PathValue("resource"), req.PathValue("action"))
	ask, err := http.NewRequestWithContext(req.Context(), http.MethodPost, s.cluster.URL+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", strings.NewReader(review))
	if err != nil {
		return false
	}
	ask.Header = http.Header{"Authorization": req.Header["Authorization"], "Content-Type": {"application/json"}}
	resp, err := s.transport.RoundTrip(ask)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	var result struct{ Status struct{ Allowed bool } }
	return json.NewDecoder(resp.Body).Decode(&result) == nil && result.Status.Allowed
}
