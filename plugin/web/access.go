package web

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const maxToken = 4096

// ReadToken returns the token in a file, without the white space and byte order mark that editors add.
func ReadToken(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxToken+1))
	if len(data) > maxToken {
		return "", errors.New(path + " is larger than a token's limit of 4096 bytes")
	}
	return string(bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))), err
}

// grant leaves a new token in the allocation's folder, so that Nomad's ACLs decide who sees details.
func (s *Server) grant() error {
	if s.AllocDir == "" {
		return nil
	}
	s.token = rand.Text()
	f, err := os.CreateTemp(s.AllocDir, ".pannier") // for its owner alone
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	err = json.NewEncoder(f).Encode(Access{Address: s.reachable(), Token: s.token})
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(s.AllocDir, s.Identity.AccessFile()))
}

// reachable is the port's address for other hosts.
func (s *Server) reachable() string {
	if !s.bound.Addr().IsUnspecified() {
		return s.bound.String()
	}
	port := strconv.Itoa(int(s.bound.Port()))
	for _, variable := range os.Environ() {
		if name, addr, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NOMAD_ADDR_") && strings.HasSuffix(addr, ":"+port) {
			return addr
		}
	}
	return net.JoinHostPort(s.Process.Host, port)
}

// guarded tells a handler whether its caller may see details. That goes by where the port listens, never by where
// a request comes from: a proxy on this host would make the whole network look local.
func (s *Server) guarded(handle func(w http.ResponseWriter, r *http.Request, detailed bool)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		switch {
		case s.bound.Addr().IsLoopback():
			handle(w, r, true)
		case scheme == "":
			handle(w, r, false)
		case strings.EqualFold(scheme, "Bearer") && s.accepts(strings.TrimSpace(token)):
			handle(w, r, true)
		default:
			refuse(w)
		}
	}
}

func (s *Server) accepts(token string) bool {
	is := func(want string) bool {
		return want != "" && subtle.ConstantTimeCompare([]byte(token), []byte(want)) == 1
	}
	if is(s.token) || s.TokenPath == "" {
		return is(s.token)
	}
	chosen, err := ReadToken(s.TokenPath)
	if err != nil {
		s.Log.Debug("cannot read --http-token-path", "error", err)
	}
	return is(chosen)
}

func refuse(w http.ResponseWriter) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	http.Error(w, "the token is missing or wrong; send the one in the plugin's --http-token-path as a bearer token", http.StatusUnauthorized)
}
