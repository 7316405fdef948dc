package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/host"
)

// use is a store or a live mount, with the options that decide what it needs of the host.
type use struct {
	name    string
	options []string
}

// has reports whether an option starts with one of the prefixes.
func (u use) has(prefixes ...string) bool {
	return slices.ContainsFunc(u.options, func(option string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToLower(strings.TrimSpace(option)), prefix) })
	})
}

func (u use) nfs3() bool     { return u.has("vers=3", "nfsvers=3") }
func (u use) kerberos() bool { return u.has("sec=krb5") }
func (u use) needsStatd() bool {
	return u.nfs3() && !u.has("nolock", "local_lock=all")
}

// packages names what provides a program on Debian and on Red Hat.
type packages struct{ deb, rpm string }

// helper is a program that the kernel calls on. Pannier itself mounts by system call, and runs none.
type helper struct {
	program  string
	packages packages
	needed   func(use) bool
	purpose  string
	// A daemon has a systemd unit, and a command that starts it on other hosts.
	unit, start string
	file        string // a file that it does not start without, and that only its administrator can make
}

// need is what a back end takes of a host. One that is not listed takes nothing.
type need struct {
	fileSystems []string // as the mount table names them; the first is also the module
	helpers     []helper
}

// ownChecks are for the back ends that need more than one of the kernel's file systems.
var ownChecks = map[string]func(*examination){
	"beegfs":   (*examination).checkBeeGFS,
	"lustre":   (*examination).checkLustre,
	"image":    (*examination).checkImage,
	"iscsi":    (*examination).checkISCSI,
	"kubevirt": (*examination).checkKubeVirt,
}

var needs = map[string]need{
	"nfs": {[]string{"nfs", "nfs4"}, []helper{{
		program: "rpc.statd", packages: packages{"nfs-common", "nfs-utils"}, needed: use.needsStatd, purpose: "NFS 3 locks (or add the mount option nolock)",
		unit: "rpc-statd", start: "{ rpcinfo -p >/dev/null 2>&1 || rpcbind; } && rpc.statd",
	}, {
		program: "rpc.gssd", packages: packages{"nfs-common", "nfs-utils"}, needed: use.kerberos, purpose: "Kerberos", file: "/etc/krb5.keytab",
		unit: "rpc-gssd", start: "mkdir -p /run/rpc_pipefs && { mountpoint -q /run/rpc_pipefs || mount -t rpc_pipefs sunrpc /run/rpc_pipefs; } && rpc.gssd -p /run/rpc_pipefs",
	}}},
	"smb": {[]string{"cifs", "smb3"}, []helper{
		{program: "cifs.upcall", packages: packages{"cifs-utils", "cifs-utils"}, needed: use.kerberos, purpose: "Kerberos"},
		{program: "request-key", packages: packages{"keyutils", "keyutils"}, needed: use.kerberos, purpose: "Kerberos"},
	}},
}

func (e *examination) checkNeeds(backend string, uses []use) {
	if check, ok := ownChecks[backend]; ok {
		check(e)
	}
	need, ok := needs[backend]
	if !ok {
		return
	}
	e.checkModule(backend, need.fileSystems[0])
	// A volume's own flags are in no config, but show once it is mounted.
	for _, m := range e.mounts {
		if slices.Contains(need.fileSystems, m.FSType) {
			uses = append(uses, use{"the mount of " + m.Source, strings.Split(m.VFSOptions, ",")})
		}
	}
	for _, h := range need.helpers {
		if at := slices.IndexFunc(uses, h.needed); at >= 0 {
			e.checkHelper(h, uses[at])
		}
	}
}

func (e *examination) checkHelper(h helper, by use) {
	why := ", and " + by.name + " needs it for " + h.purpose
	start := h.start
	if h.unit != "" && e.exists("/run/systemd/system") {
		start = "systemctl start " + h.unit
	}
	switch {
	case h.unit != "" && e.running(h.program):
	case h.file != "" && !e.exists(h.file):
		e.find(Tool, h.program, "it cannot run without "+h.file+why, "# put this host's own "+h.file+" in place, then run `pannier doctor` again")
	case !e.installed(h.program):
		e.find(Tool, h.program, "it is not installed"+why, strings.TrimSuffix(e.install(h.packages)+" && "+start, " && "))
	case start != "":
		e.find(Tool, h.program, "it is not running"+why, start)
	}
}

// checkVendorModule is checkModule for a back end's module that does not come with the kernel.
func (e *examination) checkVendorModule(name string, from packages, where string) {
	release := strings.TrimSpace(e.read("/proc/sys/kernel/osrelease"))
	if slices.Contains(strings.Fields(e.read("/proc/filesystems")), name) || strings.Contains(e.read("/lib/modules/"+release+"/modules.dep"), "/"+name+".ko") {
		e.checkModule(name, name)
		return
	}
	e.find(Module, "kernel module "+name, "kernel "+release+" has no such module installed, and the "+name+" back end needs it. "+where,
		e.install(from)+" && modprobe "+name)
}

func (e *examination) checkModule(backend, module string) {
	release := strings.TrimSpace(e.read("/proc/sys/kernel/osrelease"))
	if slices.Contains(strings.Fields(e.read("/proc/filesystems")), module) || e.exists("/sys/module/"+module) ||
		strings.Contains(e.read("/lib/modules/"+release+"/modules.builtin"), "/"+module+".ko") {
		return
	}
	subject := "kernel module " + module
	if !strings.Contains(e.read("/lib/modules/"+release+"/modules.dep"), "/"+module+".ko") {
		kernel := packages{"linux-image-" + release, "kernel-modules-" + release}
		if strings.Contains(e.read("/etc/os-release"), "ID=ubuntu") {
			kernel.deb = "linux-modules-extra-" + release
		}
		e.find(Module, subject, "kernel "+release+" has no such module installed, and the "+backend+" back end needs it. "+
			"If the kernel is not the distribution's, boot one that has it", e.install(kernel)+" && modprobe "+module)
		return
	}
	// The first mount loads a module by itself, unless it is barred.
	barred := regexp.MustCompile(`(?m)^\s*(blacklist\s+` + module + `\s*$|install\s+` + module + `\s+\S*(true|false)\b)`)
	for _, dir := range []string{"/etc/modprobe.d", "/run/modprobe.d", "/lib/modprobe.d"} {
		files, _ := os.ReadDir(e.path(dir))
		for _, f := range files {
			if path := filepath.Join(dir, f.Name()); strings.HasSuffix(path, ".conf") && barred.MatchString(e.read(path)) {
				e.find(Module, subject, path+" keeps it from loading, and the "+backend+" back end needs it. Remove that line for the mend to outlast a boot",
					"modprobe --ignore-install "+module)
				return
			}
		}
	}
}

func (e *examination) install(p packages) string {
	if e.installed("dnf") && !e.installed("apt-get") {
		return command("dnf", "install", "-y", p.rpm)
	}
	return command("apt-get", "install", "-y", "--reinstall", p.deb)
}

// read returns nothing for a file that is not there, which is the answer that each caller wants.
func (e *examination) read(path string) string {
	data, _ := os.ReadFile(e.path(path))
	return string(data)
}

func (e *examination) exists(path string) bool {
	_, err := os.Stat(e.path(path))
	return err == nil
}

// installed ignores PATH, as the kernel does when it calls a helper.
func (e *examination) installed(program string) bool {
	return slices.ContainsFunc(host.ProgramDirs, func(dir string) bool { return e.exists(filepath.Join(dir, program)) })
}

func (e *examination) running(program string) bool {
	processes, _ := os.ReadDir(e.path("/proc"))
	return slices.ContainsFunc(processes, func(p os.DirEntry) bool { return e.read("/proc/"+p.Name()+"/comm") == program+"\n" })
}
