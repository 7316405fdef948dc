package conformance

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"
)

var lastPort atomic.Int32

// startWatched starts a node that serves HTTP. The sandbox's network is ours alone, so its ports are free.
func (r *rig) startWatched() (n *node, get func(path string) string) {
	address := fmt.Sprint("127.0.0.1:", 20000+lastPort.Add(1))
	return r.start("--http-addr", address), func(path string) string {
		var body []byte
		r.eventually(func() error {
			reply, err := http.Get("http://" + address + path)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			body, err = io.ReadAll(reply.Body)
			return err
		})
		return string(body)
	}
}

// Every case also checks each answer and log for secrets. This one looks everywhere else.
func (everyStore) SecretsAndMountFlagsAreNeverShownOrStored(r *rig) {
	n, get := r.startWatched()
	v := n.fill(volume{name: "db", secrets: settings{"token": canary}}, "rows")
	n.snapshot(v, "monday")
	n.mount(v)
	for _, flag := range []string{"password=" + canary, "x-token=" + canary, canary, "noatime,sec=" + canary} {
		// Taken or refused: either way it must not show.
		_, _ = n.mountError(v.flagged(flag)), n.createError(volume{name: "flagged", flags: []string{flag}})
	}

	for _, path := range []string{"/health", "/status", "/metrics"} {
		page := get(path)
		require.NotEmpty(r, page)
		r.checkNoSecret(path, page)
	}
	r.checkNoSecret("the process", r.read(n.proc("cmdline")[0])+r.read(n.proc("mountinfo")[0]))
	for _, dir := range []string{r.root, n.path("data")} {
		for _, path := range r.ownFiles(dir) {
			r.checkNoSecret(path, path+readIfThere(path))
		}
	}
	require.Empty(r, r.copies(canary))
}

// ownFiles lists the plain files below dir, but for those in the mounts below it.
func (r *rig) ownFiles(dir string) (paths []string) {
	mounts := r.mountsBelow(dir)
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if path != dir && slices.Contains(mounts, path) {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() && entry.Name() != "disk.img" {
			paths = append(paths, path)
		}
		return nil
	})
	require.NotEmpty(r, paths)
	return paths
}

func readIfThere(path string) string {
	data, _ := os.ReadFile(path) // the plugin may have renamed it since
	return string(data)
}
