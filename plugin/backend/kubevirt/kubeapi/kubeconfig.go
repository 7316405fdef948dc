package kubeapi

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pannier-csi/pannier/plugin/config"
)

const podAccount = "/var/run/secrets/kubernetes.io/serviceaccount"

// route is how to reach a server. It can be compared, so that connections are kept for as long as it stays the same.
type route struct {
	server, serverName, proxy string
	authority, cert, key      string
	insecure                  bool
}

// login is a route, and what may change on it from one request to the next.
type login struct {
	route
	token, namespace string
}

type clusterEntry struct {
	Server        string
	ServerName    string `yaml:"tls-server-name"`
	Proxy         string `yaml:"proxy-url"`
	Insecure      bool   `yaml:"insecure-skip-tls-verify"`
	AuthorityFile string `yaml:"certificate-authority"`
	Authority     string `yaml:"certificate-authority-data"`
}

type userEntry struct {
	Token, Username, As string
	TokenFile           string `yaml:"tokenFile"`
	CertFile            string `yaml:"client-certificate"`
	Cert                string `yaml:"client-certificate-data"`
	KeyFile             string `yaml:"client-key"`
	Key                 string `yaml:"client-key-data"`
	Exec                *struct{ Command string }
	Provider            *struct{ Name string } `yaml:"auth-provider"`
}

type entry struct {
	Name    string
	Cluster clusterEntry
	User    userEntry
	Context struct{ Cluster, User, Namespace string }
}

type kubeconfig struct {
	Current                   string `yaml:"current-context"`
	Clusters, Users, Contexts []entry
}

func pick(entries []entry, what, name string) (entry, error) {
	i := slices.IndexFunc(entries, func(e entry) bool { return e.Name == name })
	if i < 0 {
		return entry{}, fmt.Errorf("it has no %s named %.80q; write it again with `kubectl config view --minify --flatten`", what, name)
	}
	return entries[i], nil
}

// loadLogin reads a kubeconfig, or with no path the pod's service account.
func loadLogin(path string) (login, error) {
	if path == "" {
		host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
		if host == "" || port == "" {
			return login{}, errors.New("no kubeconfig is named and this is no Kubernetes pod; name one")
		}
		l, err := combine(podAccount, clusterEntry{Server: "https://" + net.JoinHostPort(host, port), AuthorityFile: "ca.crt"}, userEntry{TokenFile: "token"})
		if err != nil {
			return login{}, fmt.Errorf("the pod's service account: %w", err)
		}
		namespace, _ := os.ReadFile(filepath.Join(podAccount, "namespace")) // only a default
		l.namespace = strings.TrimSpace(string(namespace))
		return l, nil
	}
	data, err := config.ReadFile(path)
	if err != nil {
		return login{}, fmt.Errorf("kubeconfig: %w; check its path and the template's destination", err)
	}
	l, err := parseKubeconfig(data, filepath.Dir(path))
	if err != nil {
		return login{}, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return l, nil
}

func parseKubeconfig(data []byte, dir string) (login, error) {
	var file kubeconfig
	if yaml.Unmarshal(data, &file) != nil { // its message may quote a token
		return login{}, errors.New("it is not YAML in the shape of a kubeconfig; check it with `kubectl config view`")
	}
	if file.Current == "" && len(file.Contexts) == 1 {
		file.Current = file.Contexts[0].Name
	}
	if file.Current == "" {
		return login{}, errors.New("it has no current-context; set one with `kubectl config use-context`")
	}
	chosen, err := pick(file.Contexts, "context", file.Current)
	if err != nil {
		return login{}, err
	}
	cluster, err := pick(file.Clusters, "cluster", chosen.Context.Cluster)
	if err != nil {
		return login{}, err
	}
	var user entry
	if chosen.Context.User != "" {
		if user, err = pick(file.Users, "user", chosen.Context.User); err != nil {
			return login{}, err
		}
	}
	l, err := combine(dir, cluster.Cluster, user.User)
	l.namespace = chosen.Context.Namespace
	return l, err
}

func (u userEntry) check() error {
	const mend = "give it a service account's token or a client certificate"
	switch {
	case u.Exec != nil:
		return fmt.Errorf("its user logs in with the exec plugin %.80q, and Pannier runs none; %s", u.Exec.Command, mend)
	case u.Provider != nil:
		return fmt.Errorf("its user logs in with the auth provider %.80q, and Pannier has none; %s", u.Provider.Name, mend)
	case u.Username != "" || u.As != "":
		return fmt.Errorf("its user has a password or acts as another, and Pannier does neither; %s", mend)
	}
	return nil
}

func combine(dir string, cluster clusterEntry, user userEntry) (login, error) {
	if server, err := url.Parse(cluster.Server); err != nil || server.Host == "" || server.User != nil || server.Scheme != "https" && server.Scheme != "http" {
		return login{}, errors.New("its server is not a plain URL; write one such as https://infra.example.com:6443")
	}
	failure := user.check()
	read := func(what, encoded, path string) string {
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(encoded), ""))
		if encoded == "" && path != "" {
			if !filepath.IsAbs(path) {
				path = filepath.Join(dir, path)
			}
			data, err = config.ReadFile(path)
		}
		if err != nil && failure == nil {
			failure = fmt.Errorf("cannot read its %s: %w; mend that entry", what, err)
		}
		return string(data)
	}
	l := login{route: route{
		server: strings.TrimRight(cluster.Server, "/"), serverName: cluster.ServerName, proxy: cluster.Proxy, insecure: cluster.Insecure,
		authority: read("certificate authority", cluster.Authority, cluster.AuthorityFile),
		cert:      read("client certificate", user.Cert, user.CertFile), key: read("client key", user.Key, user.KeyFile),
	}, token: strings.TrimSpace(cmp.Or(read("token file", "", user.TokenFile), user.Token))}
	if l.token != "" && !strings.HasPrefix(strings.ToLower(l.server), "https:") {
		failure = cmp.Or(failure, errors.New("its token would travel in the clear; use an https server"))
	}
	return l, failure
}

func (r route) tls() (*tls.Config, error) {
	c := &tls.Config{ServerName: r.serverName, InsecureSkipVerify: r.insecure, MinVersion: tls.VersionTLS12}
	if r.authority != "" {
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM([]byte(r.authority)) {
			return nil, errors.New("the kubeconfig's certificate authority holds no PEM certificate; copy it again from the cluster")
		}
	}
	if r.cert != "" || r.key != "" {
		pair, err := tls.X509KeyPair([]byte(r.cert), []byte(r.key))
		if err != nil {
			return nil, fmt.Errorf("the kubeconfig's client certificate and key: %w; issue them again", err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}
