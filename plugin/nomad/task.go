// Package nomad knows the task that the plugin runs as, and asks Nomad's API what CSI does not say.
package nomad

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Task is the plugin's place in Nomad. Outside Nomad it changes and refuses nothing.
type Task struct {
	PluginID string
	// AllocID is empty outside Nomad.
	AllocID string
	// hostBase is where Nomad's staging folder really is, if no container has it mounted at the usual path.
	hostBase  string
	contained bool
	client    func() (*api.Client, error)

	mu         sync.Mutex
	aloneUntil time.Time
}

// NewTask reads the environment. mode is the job's csi_plugin.type.
func NewTask(socket, mode, pluginID string) (*Task, error) {
	t := &Task{PluginID: pluginID, AllocID: os.Getenv("NOMAD_ALLOC_ID"), client: sync.OnceValues(connect)}
	var err error
	t.hostBase, err = hostBase(socket, mode, pluginID)
	t.contained = t.hostBase == "" && (t.AllocID != "" || os.Getpid() == 1 || os.Getenv("KUBERNETES_SERVICE_HOST") != "")
	return t, err
}

// Contained reports whether the plugin runs in a container.
func (t *Task) Contained() bool { return t.contained }

// Client returns a client of Nomad's API: at NOMAD_ADDR if that is set, and otherwise the task's own socket.
func (t *Task) Client() (*api.Client, error) { return t.client() }

func connect() (*api.Client, error) {
	config := api.DefaultConfig()
	if os.Getenv("NOMAD_ADDR") != "" {
		return api.NewClient(config)
	}
	secrets := os.Getenv("NOMAD_SECRETS_DIR")
	if secrets == "" {
		return nil, errors.New("NOMAD_ADDR is not set, and this is no Nomad task")
	}
	config.Address = "http://localhost"
	config.HttpClient = &http.Client{Transport: &http.Transport{
		IdleConnTimeout: time.Minute,
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dialTaskAPI(ctx, secrets) },
	}}
	return api.NewClient(config)
}

// dialTaskAPI goes through a descriptor, because under raw_exec the socket's own path is often too long to dial.
func dialTaskAPI(ctx context.Context, secrets string) (net.Conn, error) {
	dir, err := os.Open(secrets)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", filepath.Join("/proc/self/fd", strconv.Itoa(int(dir.Fd())), "api.sock"))
}
