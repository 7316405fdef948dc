package conformance

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/test/sandbox"
)

const (
	// patience bounds every wait. It is above the plugin's own limit for a call, and says nothing about speed.
	patience = 2 * time.Minute
	// canary is part of every secret that a case makes up.
	canary      = "Canary7Qx"
	labPassword = "lab-password"
	mebibyte    = 1 << 20
)

// rig is one case's world: stores, the config that names them, and the nodes that have been started.
type rig struct {
	*testing.T
	backend
	store // the default one
	dir   string
	top   settings
	named map[string]*store
	nodes []*node
	// env and fileFlags are given to every node and command.
	env, fileFlags []string
	standIn        string // the folder of the stand-in for the kernel and the tools, if there is one
}

func withRig(t *testing.T, b backend, test func(*rig)) {
	r := &rig{T: t, backend: b, dir: sandbox.TempDir(t), top: settings{}}
	if b.emulated {
		// An emulated server that shares one processor with its clients can be slow enough to pass for stalled.
		r.top["callTimeout"] = "8m"
	}
	r.store = b.newStore(r)
	r.named = map[string]*store{"default": &r.store}
	defer func() {
		for _, n := range r.nodes {
			n.abandon()
		}
		if b.disks {
			r.dropLoops()
		}
	}()
	test(r)
	for _, n := range r.nodes {
		n.unmountAll()
	}
	for _, n := range r.nodes {
		n.checkLeftovers()
	}
	if b.disks {
		r.checkNoDevices()
	}
}

func (r *rig) addStore(name string) *store {
	s := r.newStore(r)
	r.named[name] = &s
	return &s
}

// count picks how often to repeat something.
func (r *rig) count(native, emulated int) int {
	if r.emulated {
		return emulated
	}
	return native
}

// render gives the config and secrets files, as JSON, which is YAML.
func (r *rig) render(extraOptions []string) (config, secrets string) {
	file := map[string]json.RawMessage{}
	for key, value := range r.top {
		file[key] = encode(r, value)
	}
	stores, logins := map[string]map[string]json.RawMessage{}, map[string]settings{}
	for name, s := range r.named {
		stores[name] = map[string]json.RawMessage{}
		for key, value := range s.keys {
			stores[name][key] = encode(r, value)
		}
		if options := slices.Concat(s.options, extraOptions); len(options) > 0 {
			stores[name]["mountOptions"] = encode(r, options)
		}
		if s.login != nil {
			logins[name] = s.login
		}
	}
	file["stores"] = encode(r, stores)
	return string(encode(r, file)), `{"stores": ` + string(encode(r, logins)) + "}"
}

func encode[T any](r *rig, value T) json.RawMessage {
	data, err := json.Marshal(value)
	require.NoError(r, err)
	return data
}

// with returns s and more keys and values, in turn.
func (s settings) with(pairs ...string) settings {
	merged := settings{}
	maps.Copy(merged, s)
	for pair := range slices.Chunk(pairs, 2) {
		merged[pair[0]] = pair[1]
	}
	return merged
}

// refused checks an error's code, and that its message has each of the words.
func (r *rig) refused(err error, code codes.Code, words ...string) {
	r.Helper()
	require.Equal(r, code, status.Code(err), "the answer was: %v", err)
	for _, word := range words {
		require.ErrorContains(r, err, word)
	}
}

// eventually calls try until it succeeds.
func (r *rig) eventually(try func() error) {
	r.Helper()
	require.NoError(r, sandbox.Await(patience, try))
}

// together runs count calls of f at once, and returns their errors in order.
func together(count int, f func(i int) error) []error {
	var all sync.WaitGroup
	errs := make([]error, count)
	for i := range errs {
		all.Go(func() { errs[i] = f(i) })
	}
	all.Wait()
	return errs
}

func background(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error { return <-done }
}

// newDir makes a folder that goes with the case.
func (r *rig) newDir(parent string) string {
	dir, err := os.MkdirTemp(parent, "d")
	require.NoError(r, err)
	require.NoError(r, os.Chmod(dir, 0o777))
	if parent != r.dir {
		r.Cleanup(func() { assert.NoError(r, sandbox.RemoveAll(dir)) })
	}
	return dir
}

// newDisk mounts a new file system on a loop device.
func (r *rig) newDisk(options string, mkfs ...string) string {
	dir := r.newDir(r.dir)
	image := dir + ".img"
	r.write(image, "")
	require.NoError(r, os.Truncate(image, 512*mebibyte))
	r.command("", append(mkfs, image)...)
	r.command("", "mount", "-o", "loop,"+options, image, dir)
	return dir
}

func (r *rig) mountTmpfs(dir string, bytes int) {
	require.NoError(r, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", bytes)))
}

// holding lists the files of that name at the top of a store's volumes, or the images that have one.
func (r *rig) holding(base, marker string) []string {
	if r.disks {
		return imagesWith(marker, r.glob(base, "volumes/*/*/data/disk.img"))
	}
	return r.glob(base, "volumes/*/*/data", marker)
}

// size returns so many mebibytes above the least that a volume can have.
func (r *rig) size(mebibytes int) int64 {
	if r.disks {
		mebibytes += 16
	}
	return int64(mebibytes) * mebibyte
}

// dataDir finds a volume's files on the server, by a name in it that no other volume has.
func (r *rig) dataDir(marker string) string {
	r.Helper()
	found := r.holding(r.base, marker)
	require.Len(r, found, 1)
	return filepath.Dir(found[0])
}
