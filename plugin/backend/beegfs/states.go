package beegfs

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// mounted is a client's folder in /proc, whose files answer without asking a server.
type mounted struct {
	dir      string
	settings conf
}

func mountedClients() []mounted {
	dirs, _ := filepath.Glob(mount.KernelFile("/proc/fs/beegfs/*")) // the pattern is sound
	clients := make([]mounted, len(dirs))
	for i, dir := range dirs {
		clients[i].dir = dir
		clients[i].settings = parseConf(clients[i].read("config"))
	}
	return clients
}

// read returns nothing for a client that has just ended.
func (m mounted) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(m.dir, name))
	return string(text)
}

func (m mounted) version8() bool { return m.settings[confClientPort8] != "" }

// serves reports whether this is the client that was mounted on point.
func (m mounted) serves(host, point string) bool {
	port, _ := strconv.Atoi(m.settings[confClientPort7] + m.settings[confClientPort8])
	_, notAddress := netip.ParseAddr(host)
	return slices.Contains(ports(point), port) && (notAddress != nil || m.settings[keyHost.Name] == host)
}

// condition takes the best of the clients that fit, because one that merely shares a port must raise no alarm.
func (c client) condition(point string) (state volume.State, reason string) {
	state = volume.Passing
	for _, m := range mountedClients() {
		if !m.serves(c.host, point) {
			continue
		}
		if state, reason = judge(m.read("meta_target_state"), m.read("storage_target_state")); state == volume.Passing {
			break
		}
	}
	return state, reason
}

var stateLine = regexp.MustCompile(`(?m)^\[Target ID: (\d+)\] @ (.*): (\S+) / (\S+)\s*$`)

// judge is critical if no metadata target or no storage target is online, and warns of any that is not online and good.
func judge(meta, storage string) (volume.State, string) {
	const mostNamed = 3
	var sick []string
	kindsDown := 0
	for _, states := range []string{meta, storage} {
		targets := stateLine.FindAllStringSubmatch(states, -1)
		for _, t := range targets {
			if t[3] != "Online" || t[4] != "Good" {
				sick = append(sick, fmt.Sprintf("target %s of %s is %s / %s", t[1], t[2], t[3], t[4]))
			}
		}
		if len(targets) > 0 && !slices.ContainsFunc(targets, func(t []string) bool { return t[3] == "Online" }) {
			kindsDown++
		}
	}
	if len(sick) > mostNamed {
		sick = append(sick[:mostNamed], fmt.Sprintf("and %d more", len(sick)-mostNamed))
	}
	switch list := strings.Join(sick, ", "); {
	case len(sick) == 0:
		return volume.Passing, ""
	case kindsDown == 0:
		return volume.Warning, list + "; check those servers"
	case kindsDown == 1:
		return volume.Critical, "the file system is unreachable: " + list + "; check those servers"
	default:
		return volume.Critical, "the file system is unreachable: " + list + "; check beegfs-mgmtd, the network, and that the servers' secret has not changed"
	}
}

func lacksModule() error {
	if types, _ := os.ReadFile(mount.KernelFile("/proc/filesystems")); slices.Contains(strings.Fields(string(types)), fsType) {
		return nil
	}
	return errors.New("the kernel module beegfs is not loaded; install beegfs-client or beegfs-client-dkms on the host, and run `modprobe beegfs`")
}
