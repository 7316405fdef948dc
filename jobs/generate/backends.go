package main

// backend holds all that the jobs need to know about a kind of storage. A new one is a row in backends.
type backend struct {
	Name string
	// Propagation of the data folder into a container: rshared if the plugin mounts its stores there.
	Propagation string
	// OnHost says that stores are folders of the host, which allows nodes and host_paths.
	OnHost bool
	// Login says that stores take credentials, so that a secrets file is rendered.
	Login bool
	// HostTools says that the plugin reads the host's files or runs its programs, which a container finds in /host.
	HostTools bool
	// Address is the parameters with which the pack's sample volume names its server when there is no config.
	Address []string
}

var backends = []backend{
	{Name: "local", Propagation: "rslave", OnHost: true},
	{Name: "nfs", Propagation: "rshared", Address: []string{`server = "nas.example.com"`, `share  = "/export"`}},
	{Name: "smb", Propagation: "rshared", Login: true, Address: []string{`source = "//nas.example.com/apps"`}},
	{Name: "beegfs", Propagation: "rshared", Login: true, HostTools: true, Address: []string{`sysMgmtdHost   = "mgmtd.example.com"`, `volDirBasePath = "/nomad"`}},
}

func backendNames() []string {
	var names []string
	for _, b := range backends {
		names = append(names, b.Name)
	}
	return names
}
