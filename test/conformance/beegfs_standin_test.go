package conformance

import (
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A stand-in for BeeGFS's module and its two programs. It answers as 7.4.7 was recorded to, or as the source of 8.3.1
// reads. Files in its folder say how things stand:
//
//	servers/<address>/root     a link to the folder that stands for the file system
//	servers/<address>/secret   its connAuthFile, if it has one
//	down/<part>                module, helperd, mgmtd, meta or storage is not there
//	ports/<number>             a UDP port is taken; "all" and "first" take every one, or the next that is asked for
//	version8                   the client is 8.x
//
// It writes the kernel's log, the clients' folders in proc, and a line in "calls" for each run of a program.
func init() {
	standIns["mount.beegfs"] = func(dir string, args []string) int { return int(fakeBeeGFS(dir).mount(args[2], args[4], args[5])) }
	standIns["beegfs-ctl"] = func(dir string, args []string) int { return fakeBeeGFS(dir).ctl(args) }
	standIns["beegfs"] = func(dir string, args []string) int { return fakeBeeGFS(dir).command8(args) }
}

type fakeBeeGFS string

func (f fakeBeeGFS) path(parts ...string) string {
	return filepath.Join(string(f), filepath.Join(parts...))
}

func (f fakeBeeGFS) has(parts ...string) bool {
	_, err := os.Lstat(f.path(parts...))
	return err == nil
}

func (f fakeBeeGFS) add(name, text string) {
	_ = os.MkdirAll(filepath.Dir(f.path(name)), 0o755) // the open reports it
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err == nil {
		defer file.Close()
		_, err = file.WriteString(text)
	}
	if err != nil {
		panic(err)
	}
}

// readAsCaller reads a file as the module does, to which "self" is the process that called mount(2).
func readAsCaller(path string) string {
	return readIfThere(strings.Replace(path, "/proc/self/", fmt.Sprintf("/proc/%d/", os.Getppid()), 1))
}

// readClientConf drops a last line that is not ended, and keeps a # that does not start its line.
func readClientConf(text string) settings {
	conf := settings{}
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, "="); strings.HasSuffix(line, "\n") && !strings.HasPrefix(line, "#") {
			conf[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return conf
}

const healthyTargets = "[Target ID: 1] @ beegfs-%s node1 [ID: 1]: Online / Good \n"

func (f fakeBeeGFS) mount(target, data, thread string) unix.Errno {
	if f.has("down", "module") {
		return unix.ENODEV
	}
	options := strings.Split(data, ",")
	conf := readClientConf(readAsCaller(strings.TrimPrefix(options[0], "cfgFile=")))
	failure := f.checkConf(conf, options[1:])
	if failure == "" {
		failure = f.checkServers(conf)
	}
	if failure != "" {
		// Another mount is failing at the same time, for another reason.
		f.add("dev/kmsg", "6,1,1,-;beegfs: mount(7): The config argument 'theirs' is invalid\n")
		f.add("dev/kmsg", fmt.Sprintf("6,2,2,-;beegfs: %s(4242): %s\n", thread, failure))
		return unix.ECANCELED
	}
	if err := unix.Mount(f.path("servers", conf["sysMgmtdHost"], "root"), target, "", unix.MS_BIND, ""); err != nil {
		panic(err)
	}
	port := conf["connClientPortUDP"]
	f.add("ports/"+port, "")
	if f.has("version8") {
		conf["connClientPort"] = port
		delete(conf, "connClientPortUDP")
	}
	client := "proc/fs/beegfs/" + port + "-6B38CF20-node1/"
	for key, value := range conf {
		f.add(client+"config", key+" = "+value+"\n")
		if strings.HasSuffix(key, "File") && key != "connAuthFile" {
			f.add(client+key, readAsCaller(value))
		}
	}
	f.add(client+"meta_target_state", fmt.Sprintf(healthyTargets, "meta"))
	f.add(client+"storage_target_state", fmt.Sprintf(healthyTargets, "storage"))
	return 0
}

func (f fakeBeeGFS) checkConf(conf settings, options []string) (failure string) {
	for _, key := range []string{"connClientPort", "connMgmtdPort", "connDisableIPv6", "sysSELinuxEnabled"} {
		if _, set := conf[key]; set && !f.has("version8") {
			return "The config argument '" + key + "' is invalid"
		}
	}
	switch port := conf["connClientPortUDP"]; {
	case slices.ContainsFunc(options, func(option string) bool { return option != "grpid" }):
		return "Unknown mount option"
	case conf["connClientPort"] != "" && port != "", f.has("version8") && conf["connMgmtdPortTCP"] != conf["connMgmtdPortUDP"]:
		return "Deprecated config arguments do not agree"
	case conf["connAuthFile"] == "" && conf["connDisableAuthentication"] != "true":
		return "No connAuthFile configured. Using BeeGFS without connection authentication is considered insecure and is not recommended."
	case conf["connAuthFile"] != "" && len(readAsCaller(conf["connAuthFile"])) < 4:
		return "Auth file is empty or too small: '" + conf["connAuthFile"] + "'"
	case readAsCaller(conf["connInterfacesFile"]) == "absent0\n":
		return "App (init local node info): Couldn't find any usable NIC"
	case f.has("ports", port), f.has("ports", "all"), os.Remove(f.path("ports", "first")) == nil:
		return "DatagramListener (init sock): Binding UDP socket to port " + port + " failed."
	}
	return ""
}

func (f fakeBeeGFS) checkServers(conf settings) (failure string) {
	const noRoot = "Mount sanity check: Retrieval of root directory entry failed. Are all metadata servers running and registered at the management daemon? "
	switch address := conf["sysMgmtdHost"]; {
	case f.has("down", "helperd") && !f.has("version8"):
		return "Mount sanity check: Communication with user-space helper daemon failed. Is beegfs-helperd running?"
	case f.has("down", "mgmtd"), !f.has("servers", address):
		return "Mount sanity check: Waiting for management server initialization timed out. Are the server settings correct? Is the management daemon running?"
	case !f.accepts(address, readAsCaller(conf["connAuthFile"])):
		f.add("dev/kmsg", "6,1,1,-;beegfs: beegfs_XNodeSyn(268): Messaging (RPC): Receive failed from beegfs-mgmtd node1 [ID: 1] @ "+address+":8008 (recv result: 0)\n")
		return noRoot + "(Error: Unknown node)"
	case f.has("down", "meta"):
		return noRoot + "(Error: Communication error)"
	case f.has("down", "storage"):
		return "Mount sanity check: Retrieval of storage server free space info failed. Are the storage servers running and registered at the management daemon?"
	}
	return ""
}

func (f fakeBeeGFS) accepts(address, secret string) bool {
	return !f.has("servers", address, "secret") || readIfThere(f.path("servers", address, "secret")) == secret
}

func flagValues(args []string) settings {
	values := settings{}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		values[name] = value
	}
	return values
}

func (f fakeBeeGFS) ctl(args []string) int {
	flags := flagValues(args)
	conf := readClientConf(readIfThere(flags["--cfgFile"]))
	if !slices.Contains(args, "--unmounted") || !slices.Contains(args, "--setpattern") {
		return complain(1, "Invalid argument")
	}
	// It says what it will do before it finds that it cannot.
	fmt.Println("New chunksize:", flags["--chunksize"])
	return f.setPattern(3, args, conf["sysMgmtdHost"], readIfThere(conf["connAuthFile"]), flags["--chunksize"], flags["--storagepoolid"])
}

func (f fakeBeeGFS) command8(args []string) int {
	flags := flagValues(args)
	address, _, _ := strings.Cut(flags["--mgmtd-addr"], ":")
	if flags["--mount"] != "none" || !strings.Contains(strings.Join(args, " "), " entry set ") {
		return complain(1, "unknown command")
	}
	if readIfThere(flags["--tls-cert-file"]) != readIfThere(f.path("servers", address, "cert")) {
		return complain(1, "authentication handshake failed")
	}
	return f.setPattern(1, args, address, readIfThere(flags["--auth-file"]), flags["--chunk-size"], flags["--pool"])
}

func (f fakeBeeGFS) setPattern(failed int, args []string, address, secret, chunkSize, pool string) int {
	path := args[len(args)-1]
	size, _ := strconv.ParseUint(chunkSize, 10, 32)
	switch {
	case !f.accepts(address, secret):
		return complain(failed, "Metadata nodes download failed")
	case !f.has("servers", address, "root", path):
		return complain(failed, "Unable to find metadata node for path: "+path+"\nError: Path does not exist")
	case chunkSize != "" && (bits.OnesCount64(size) != 1 || size < 65536):
		return complain(failed, "out of bounds, must be between 65536 and 4294967295")
	case pool != "" && pool != "1":
		return complain(failed, "Storage pool with ID "+pool+" does not exist.")
	}
	f.add("calls", filepath.Base(os.Args[0])+" "+strings.Join(args, " ")+"\n")
	return 0
}

func complain(code int, text string) int {
	fmt.Fprintln(os.Stderr, text)
	return code
}
