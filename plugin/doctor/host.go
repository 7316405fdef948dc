package doctor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Host says what to check on this machine.
type Host struct {
	Name         string
	Root         string // where its /proc, /etc and programs are
	Backend      string // besides those of the plugins that run here
	DataDir      string
	NomadDataDir string   // found from the mounts of running tasks if empty
	StoreFlags   []string // as for `pannier trash`
	// Stores loads the config and checks each store. It is nil if no config was named.
	Stores func(context.Context) ([]ConfiguredStore, error)
}

// ConfiguredStore is a store of the config, just checked.
type ConfiguredStore struct {
	volume.Health
	MountOptions []string
}

// checkHost returns the back ends that it checked the host for.
func (e *examination) checkHost(ctx context.Context) []string {
	e.readMountTable()
	uses := map[string][]use{e.host.Backend: e.checkConfig(ctx)}
	for _, i := range e.cluster.Instances {
		if i.Process.Host == e.host.Name && uses[i.Backend] == nil {
			uses[i.Backend] = nil
		}
	}
	for backend := range uses {
		e.checkNeeds(backend, uses[backend])
	}
	nomadDirs := e.nomadDataDirs()
	for _, dir := range nomadDirs {
		if len(dir) > volume.MaxNomadDataDir {
			e.find(SocketPath, "Nomad's data_dir "+dir,
				fmt.Sprintf("it is %d bytes long, and no CSI plugin's socket fits below one of more than %d", len(dir), volume.MaxNomadDataDir),
				"# drain this node, stop Nomad, move the folder to a short path such as /var/lib/nomad, and set data_dir to that")
		}
	}
	if e.installed("dockerd") || e.installed("podman") {
		for _, dir := range append(nomadDirs, e.host.DataDir) {
			e.checkPropagation(dir)
		}
	}
	return slices.Sorted(maps.Keys(uses))
}

func (e *examination) checkConfig(ctx context.Context) (uses []use) {
	if e.host.Stores == nil {
		return nil
	}
	stores, err := e.host.Stores(ctx)
	if err != nil {
		problem, mend := cutMend(err.Error())
		e.find(Config, "the files given to this command", problem, mend)
	}
	here := &status.Instance{}
	here.Backend, here.Process.Host, here.Process.StoreFlags = e.host.Backend, e.host.Name, e.host.StoreFlags
	for _, store := range stores {
		uses = append(uses, use{fmt.Sprintf("store %q", store.Store), store.MountOptions})
		if store.State == volume.Passing {
			continue
		}
		// The mend for that cause is to run this very command.
		if store.Cause == volume.Unsupported {
			store.Cause = volume.Internal
		}
		e.sickStore(store.Health, e.host.Name, here)
	}
	return uses
}

func (e *examination) readMountTable() {
	table, err := os.Open(e.path("/proc/self/mountinfo"))
	if err == nil {
		defer table.Close()
		e.mounts, err = mountinfo.GetMountsFromReader(table, nil)
	}
	if err != nil {
		e.note("cannot read this host's mounts: %v", err)
	}
}

func (e *examination) path(path string) string { return filepath.Join(e.host.Root, path) }

var secretsMount = regexp.MustCompile(`^(.+)/alloc/[0-9a-f-]{36}/[^/]+/secrets$`)

func (e *examination) nomadDataDirs() (dirs []string) {
	if e.host.NomadDataDir != "" {
		return []string{filepath.Clean(e.host.NomadDataDir)}
	}
	for _, m := range e.mounts {
		match := secretsMount.FindStringSubmatch(m.Mountpoint)
		if match == nil || slices.Contains(dirs, match[1]) {
			continue
		}
		// A client's alloc_dir may lie elsewhere.
		if _, err := os.Lstat(e.path(match[1] + "/client")); !os.IsNotExist(err) {
			dirs = append(dirs, match[1])
		}
	}
	if len(dirs) == 0 && e.running("nomad") {
		e.note("no running task shows where Nomad's data_dir is; on a client, give --nomad-data-dir")
	}
	return dirs
}

func (e *examination) checkPropagation(dir string) {
	path := dir
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		path = resolved
	}
	var under *mountinfo.Info
	for _, m := range e.mounts {
		// Of two at one point, the later is on top.
		if strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/") && (under == nil || len(m.Mountpoint) >= len(under.Mountpoint)) {
			under = m
		}
	}
	if under != nil && !strings.Contains(under.Optional, "shared:") {
		e.find(Propagation, dir, "it is on the mount "+under.Mountpoint+", which is not shared, so the mounts of a plugin in a container cannot reach the host. "+
			"The mend lasts until the next boot", command("mount", "--make-rshared", under.Mountpoint))
	}
}
