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
	// HostTools is ro or rw if the plugin runs the host's programs, which a container then finds in /host.
	HostTools string
	// Exports says that the controller has to run on the client that has the store.
	Exports bool
	// InVMs says that the clients are KubeVirt VMs, and that the controller takes a kubeconfig.
	InVMs bool
	// Address is the parameters with which the pack's sample volume names its server when there is no config.
	Address []string
}

var backends = []backend{
	{Name: "local", Propagation: "rslave", OnHost: true},
	{Name: "nfs", Propagation: "rshared", Address: []string{`server = "nas.example.com"`, `share  = "/export"`}},
	{Name: "smb", Propagation: "rshared", Login: true, Address: []string{`source = "//nas.example.com/apps"`}},
	{Name: "beegfs", Propagation: "rshared", Login: true, HostTools: "ro", Address: []string{`sysMgmtdHost   = "mgmtd.example.com"`, `volDirBasePath = "/nomad"`}},
	{Name: "lustre", Propagation: "rshared", HostTools: "rw", Address: []string{`exaFS = "mgs.example.com@tcp:/fs/nomad"`}},
	{Name: "image", Propagation: "rshared", OnHost: true, HostTools: "ro"},
	{Name: "iscsi", Propagation: "rshared", OnHost: true, Login: true, HostTools: "rw", Exports: true, Address: []string{`portal = "san.example.com"`, `iqn    = "iqn.2003-01.com.example:data"`, `lun    = "0"`}},
	{Name: "kubevirt", Propagation: "rshared", HostTools: "ro", InVMs: true},
}

func backendNames() []string {
	var names []string
	for _, b := range backends {
		names = append(names, b.Name)
	}
	return names
}
