package web

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/singleflight"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// ListTimeout bounds the listing of a large store on a slow server. A driver gives up on a stalled one much sooner.
const ListTimeout = 15 * time.Minute

// Options says what a Server shows, and where.
type Options struct {
	Identity  Identity
	Process   Process
	Addr      string
	TokenPath string // a file with a token of the operator's choice; may be empty
	AllocDir  string // where to leave the Access; may be empty
	Calls     *Calls
	Inspector volume.Inspector
	Rejected  func() error
	Consul    func() string // the problem, if any, with registering; may be nil
	Cleanup   func() string // the same for cleaning up mounts
	Log       hclog.Logger
}

// Server is a plugin's HTTP port. Nothing that it serves changes anything.
type Server struct {
	Options
	listener net.Listener
	bound    netip.AddrPort
	token    string
	survey   *survey
	listings singleflight.Group
}

// Listen opens the port.
func Listen(options Options) (*Server, error) {
	listener, err := net.Listen("tcp", options.Addr)
	if err != nil {
		return nil, fmt.Errorf("--http-addr: %w; give a free port on an address of this host, such as 127.0.0.1:9809", err)
	}
	s := &Server{Options: options, listener: listener, survey: newSurvey(options.Inspector, options.Calls, options.Log)}
	s.bound = netip.MustParseAddrPort(listener.Addr().String())
	if err := s.grant(); err != nil {
		s.Log.Warn("`pannier status` will not get this plugin's details through Nomad", "error", err)
	}
	return s, nil
}

// Bound returns the address that the port has.
func (s *Server) Bound() netip.AddrPort { return s.bound }

// ID differs between the plugins of a host, and stays the same when one restarts in place.
func (s *Server) ID() string {
	i := s.Identity
	return "pannier-" + volume.Key(i.PluginID+"-"+i.Mode+"-"+i.Node+"-"+s.bound.String())
}

// AlivePath answers 200 from this plugin, and 404 from another that has since been given its port.
func (s *Server) AlivePath() string { return "/health?id=" + s.ID() }

// Run serves and measures until ctx ends.
func (s *Server) Run(ctx context.Context) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", s.health)
	mux.HandleFunc("GET /metrics", s.guarded(s.metrics))
	mux.HandleFunc("GET /status", s.guarded(func(w http.ResponseWriter, _ *http.Request, detailed bool) {
		respond(w, http.StatusOK, s.report(detailed))
	}))
	mux.HandleFunc("GET /status/volumes", s.guarded(s.volumes))
	server := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: ListTimeout + time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	if s.Identity.Controls() {
		go s.survey.run(ctx)
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		s.Log.Error("the HTTP port has failed; volumes work without it", "error", err)
	}
}

var severity = map[volume.State]int{volume.Passing: 0, volume.Warning: 1, volume.Critical: 2}

// visible leaves out what only a detailed answer has: a reason may quote a path, and an inline store's name is a
// volume's address.
func visible(stores []volume.Health, detailed bool) []volume.Health {
	shown := []volume.Health{}
	for _, store := range stores {
		if !detailed {
			store.Reason = ""
		}
		if detailed || store.Named {
			shown = append(shown, store)
		}
	}
	return shown
}

func (s *Server) report(detailed bool) Report {
	stores, rejected := s.Inspector.Health(), s.Rejected()
	report := Report{Identity: s.Identity, State: volume.Passing, Stores: visible(stores, detailed), Detailed: detailed}
	if rejected != nil {
		report.State = volume.Warning
	}
	for _, store := range stores {
		if severity[store.State] > severity[report.State] {
			report.State = store.State
		}
	}
	if !detailed {
		return report
	}
	if rejected != nil {
		report.Rejected = rejected.Error()
	}
	if s.Consul != nil {
		report.Consul = s.Consul()
	}
	if s.Cleanup != nil {
		report.Cleanup = s.Cleanup()
	}
	report.Process, report.Measures = s.Process, s.survey.stores()
	report.Mounts, report.Copies = s.Inspector.Mounts(), s.Inspector.Copies()
	return report
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Has("id") && query.Get("id") != s.ID() {
		http.Error(w, "another plugin has this port now", http.StatusNotFound)
		return
	}
	state, code := s.report(false).State, http.StatusOK
	// These are the codes that Consul reads as warning and critical.
	switch {
	case query.Has("strict") && state == volume.Warning:
		code = http.StatusTooManyRequests
	case query.Has("strict") && state == volume.Critical:
		code = http.StatusServiceUnavailable
	}
	respond(w, code, map[string]volume.State{"state": state})
}

func (s *Server) volumes(w http.ResponseWriter, r *http.Request, detailed bool) {
	store := r.URL.Query().Get("store")
	if !detailed {
		refuse(w)
		return
	}
	if !slices.ContainsFunc(s.Inspector.Health(), func(h volume.Health) bool { return h.Store == store }) {
		http.Error(w, fmt.Sprintf("store %.80q is not one that /status lists; name one with ?store=", store), http.StatusNotFound)
		return
	}
	// Callers share a listing, so that many of them cost the file server no more than one.
	listed, err, _ := s.listings.Do(store, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), ListTimeout)
		defer cancel()
		return s.Inspector.Volumes(ctx, store)
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	// One to a line, so that the answer is never in memory as a whole.
	w.Header().Set("Content-Type", "application/jsonl")
	out := bufio.NewWriterSize(w, 64<<10) // the server's own buffer would send every few lines by themselves
	defer func() { _ = out.Flush() }()
	encoder := json.NewEncoder(out)
	details, _ := listed.([]volume.Detail)
	usage := s.survey.results(store)
	for _, detail := range details {
		item := Volume{Detail: detail}
		if m := usage.find(detail.ID); m != nil {
			item.Usage = m.usage.Load()
		}
		if encoder.Encode(item) != nil {
			return
		}
	}
}

func respond[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // fails only when the caller has gone
}
