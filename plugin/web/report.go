// Package web serves a plugin's health, metrics and status over HTTP, and measures what its volumes use.
package web

import (
	"net/url"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Identity says which plugin this is.
type Identity struct {
	PluginID string `json:"pluginId"`
	Backend  string `json:"backend"`
	Mode     string `json:"mode"`
	Node     string `json:"node"`
	Version  string `json:"version"`
	AllocID  string `json:"allocId,omitempty"`
}

// Controls reports whether the plugin makes and removes volumes.
func (i Identity) Controls() bool { return i.Mode != volume.ModeNode }

// Publishes reports whether the plugin mounts volumes.
func (i Identity) Publishes() bool { return i.Mode != volume.ModeController }

// AccessFile is where, below its allocation's shared folder, the plugin leaves its Access.
func (i Identity) AccessFile() string {
	return "pannier-" + url.QueryEscape(i.Mode) + "-" + url.QueryEscape(i.PluginID) + ".json"
}

// Access opens the details of one plugin process. It names the address, so that its reader never has to send the
// token to an address that only a service catalog vouches for.
type Access struct {
	Address string `json:"address"`
	Token   string `json:"token"`
}

// Process is what someone needs to know to act on a plugin.
type Process struct {
	Host       string   `json:"host"`
	PID        int      `json:"pid"`
	Program    string   `json:"program"`
	StoreFlags []string `json:"storeFlags"` // the flags that give `pannier trash` and `pannier release` its stores
	NodeIDFlag bool     `json:"nodeIdFlag"` // whether it was given --node-id=...
	Namespace  string   `json:"namespace,omitempty"`
	Job        string   `json:"job,omitempty"`
	Task       string   `json:"task,omitempty"`
}

// Report is the answer of /status.
type Report struct {
	Identity
	State  volume.State    `json:"state"` // the worst of the stores and the config
	Stores []volume.Health `json:"stores"`
	// Detailed is false for a caller with no token, who gets no reasons, no inline stores and nothing below.
	Detailed bool           `json:"detailed"`
	Rejected string         `json:"rejected,omitempty"` // why the last reload was refused
	Consul   string         `json:"consul,omitempty"`   // why the plugin is not registered there
	Cleanup  string         `json:"cleanup,omitempty"`  // why it cannot tell which mounts have leaked
	Process  Process        `json:"process,omitzero"`
	Measures []string       `json:"measures,omitempty"` // the stores whose usage this plugin measures
	Mounts   []volume.Mount `json:"mounts,omitempty"`
	Copies   []volume.Copy  `json:"copies,omitempty"`
}

// Usage is what a volume took when it was last measured.
type Usage struct {
	Bytes    int64     `json:"bytes"`
	Files    int64     `json:"files"`
	Measured time.Time `json:"measured"`
}

// Volume is one item in the answer of /status/volumes.
type Volume struct {
	volume.Detail
	Usage *Usage `json:"usage,omitempty"`
}
