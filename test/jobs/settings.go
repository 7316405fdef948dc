//go:build linux

package jobs

// Settings holds the variables that docs/install.md lists. A zero field keeps its default.
type Settings struct {
	// Split asks for a controller job and a node job in place of the monolith.
	Split    bool      `json:"-"`
	Backends []Backend `json:"backends,omitempty"`

	JobName     string              `json:"job_name,omitempty"`
	Namespace   string              `json:"namespace,omitempty"`
	Datacenters []string            `json:"datacenters,omitempty"`
	NodePool    string              `json:"node_pool,omitempty"`
	Constraints []map[string]string `json:"constraints,omitempty"`
	Controllers int                 `json:"controllers,omitempty"`

	Driver     string `json:"driver,omitempty"`
	Binary     string `json:"binary,omitempty"`
	Image      string `json:"image,omitempty"`
	Privileged *bool  `json:"privileged,omitempty"`
	DataDir    string `json:"data_dir,omitempty"`
	NodeID     string `json:"node_id,omitempty"`
	CPU        int    `json:"cpu,omitempty"`
	Memory     int    `json:"memory,omitempty"`

	Discovery   string            `json:"discovery,omitempty"`
	SecretsFrom string            `json:"secrets_from,omitempty"`
	VaultRole   string            `json:"vault_role,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	LogLevel    string            `json:"log_level,omitempty"`
}

// Backend holds the variables of one plugin.
type Backend struct {
	Backend     string   `json:"backend,omitempty"`
	PluginID    string   `json:"plugin_id,omitempty"`
	Config      string   `json:"config,omitempty"`
	ConfigKey   string   `json:"config_key,omitempty"`
	SecretsPath string   `json:"secrets_path,omitempty"`
	Nodes       []string `json:"nodes,omitempty"`
	HostPaths   []string `json:"host_paths,omitempty"`
	StorageHost string   `json:"storage_host,omitempty"`
}

// modes names the jobs that the settings ask for.
func (s Settings) modes() []string {
	if s.Split {
		return []string{"controller", "node"}
	}
	return []string{"monolith"}
}
