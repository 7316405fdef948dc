package conformance

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// refusesToStart checks that serve ends with a last line that has each of the words.
func (n *node) refusesToStart(flags []string, words ...string) {
	n.r.Helper()
	_, err := n.try(append(n.serveArgs(), flags...)...)
	require.Error(n.r, err, flags)
	lines := strings.Split(err.Error(), "\n")
	for _, word := range words {
		require.Contains(n.r, lines[len(lines)-1], word)
	}
}

func (program) BadFlagsAreNamedWithTheirMend(r *rig) {
	n := r.prepare()
	n.refusesToStart([]string{"--backend", "nsf"}, "--backend", "nsf", "nfs")
	n.refusesToStart([]string{"--mode", "nodes"}, "--mode", "nodes", `"node"`)
	n.refusesToStart([]string{"--log-level", "loud"}, "--log-level", "loud", "debug")
	n.refusesToStart([]string{"--config-pth", "x"}, "config-pth", "config-path")
	n.refusesToStart([]string{"--config-path", n.path("absent")}, "--config-path", "absent")
	n.refusesToStart([]string{"--endpoint", "tcp://127.0.0.1:1"}, "--endpoint", "unix")
	n.refusesToStart([]string{"--endpoint", n.path(strings.Repeat("s", 108))}, "107")
	n.refusesToStart([]string{"--http-addr", "nonsense"}, "--http-addr")
	n.refusesToStart([]string{"--consul"}, "--consul", "--http-addr")

	r.write(n.path("precious"), "kept")
	n.refusesToStart([]string{"--endpoint", n.path("precious")}, "precious")
	require.Equal(r, "kept", r.read(n.path("precious")))
}

func (program) EverySpellingOfTheEndpointIsOnePath(r *rig) {
	n := r.prepare()
	socket := n.path("csi.sock")
	n.env = []string{"CSI_ENDPOINT=unix://" + n.path("overridden.sock")}
	for _, endpoint := range []string{"unix://" + socket, "unix:/" + socket, "unix:" + socket, socket} {
		// With no command, as other plugins are started; and killed, to leave the socket's file behind.
		n.launch(n.program(append(n.serveArgs()[1:], "--endpoint="+endpoint, "--driver-name=old.example.com")...))
		info, err := n.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
		require.NoError(r, err)
		require.Equal(r, "old.example.com", info.GetName())
		n.kill()
	}
}

func (program) ABadConfigIsNamedWithItsMend(r *rig) {
	n := r.prepare()
	for config, words := range map[string][]string{
		"stores:\n  default:\n    onDelet: purge\n":  {"line 3", "onDelet", `"onDelete"`},
		"stores:\n  default:\n    mode: rwx\n":       {"mode", "rwx", "0770"},
		"stores:\n  default:\n    path: relative\n":  {"path", "absolute"},
		"stores:\n  fast:\n    shared: true\n":       {"fast", "path"},
		"stores:\n\tdefault: {}\n":                   {"line 2", "spaces"},
		"stores:\n  a: {uid: 1}\n  A: {uid: 2}":      {"line 3", "twice"},
		"takeoverAfter: 60\n":                        {"takeoverAfter", "90s"},
		"path: " + r.root:                            {"path", "stores:"},
		"# " + strings.Repeat("x", mebibyte) + "\n ": {"1 MiB"},
	} {
		r.write(n.path("config.yaml"), config)
		n.refusesToStart(nil, append(words, "config.yaml")...)
	}
}

func (program) AConfigWorksHoweverItWasSaved(r *rig) {
	n := r.prepare()
	r.write(n.path("config.yaml"), "\ufeff---\r\n\r\nStores:\r\n  Default:  # here\r\n    PATH: "+r.root+"/\r\n\r\n    Mode: 0750 \r\n    uid: 010\r\n    gid:\r\n")
	n.start()
	n.fill(volume{name: "db"}, "rows")
	stat := r.stat(r.dataDir("rows"))
	require.Equal(r, []uint32{10, 0o750}, []uint32{stat.Uid, stat.Mode & 0o7777})
}

func (program) BadRequestsAreNamedWithTheirMend(r *rig) {
	n := r.start()
	for _, c := range []struct {
		params settings
		words  []string
	}{
		{settings{"onDelet": "purge"}, []string{"parameters", `"onDelet"`, `"onDelete"`}},
		{settings{"onDelete": "shred"}, []string{"onDelete", "shred", "purge"}},
		{settings{"uid": "postgres"}, []string{"uid", "postgres", "1000"}},
		{settings{"gid": "-1"}, []string{"gid", "-1"}},
		{settings{"mode": "0888"}, []string{"mode", "octal"}},
		{settings{"mode": "0700", "mountPermissions": "0777"}, []string{"mode", "twice"}},
		{settings{"keepFor": "soon"}, []string{"keepFor", "24h"}},
		{settings{"path": r.newDir(r.dir)}, []string{"path", "config"}},
		{settings{"multiWriter": "true"}, []string{"multiWriter", "context"}},
		{settings{"subDir": strings.Repeat("x", 100_000)}, []string{"subDir", "limit"}},
	} {
		r.refused(n.createError(volume{name: "db", params: c.params}), codes.InvalidArgument, c.words...)
	}
	r.refused(n.createError(volume{}), codes.InvalidArgument, "name")
	r.refused(n.createError(volume{name: strings.Repeat("x", 100_000)}), codes.InvalidArgument, "name", "limit")
	block := volume{name: "db"}.request()
	block.VolumeCapabilities[0].AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	_, err := n.CreateVolume(ctx, block)
	r.refused(err, codes.InvalidArgument, "file-system")
	require.Empty(r, n.volumes())

	v := n.create(volume{name: "db", params: settings{"uid": "", "mountPermissions": "0"}})
	_, err = n.ValidateVolumeCapabilities(ctx, &csi.ValidateVolumeCapabilitiesRequest{VolumeId: v.id, VolumeCapabilities: block.GetVolumeCapabilities()})
	r.refused(err, codes.InvalidArgument, "file-system")
	cut := volume{id: v.id[:len(v.id)/2]}
	r.refused(n.tryDelete(cut), codes.InvalidArgument, cut.id)
	r.refused(n.mountError(cut), codes.NotFound, cut.id)
	r.refused(n.mountError(v.flagged("noatmie")), codes.InvalidArgument, "noatime")
	v.context = settings{"subdri": "x"}
	r.refused(n.validate(v), codes.InvalidArgument, "context", `"subDir"`)
}

func (hostFolder) AReloadTakesAGoodConfigAndKeepsItOverABrokenOne(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	check := m.keepWriting()
	r.addStore("added")
	n.reload()
	r.eventually(func() error { return n.createError(volume{name: "first", params: settings{"store": "added"}}) })

	config := n.path("config.yaml")
	for i, broken := range []struct {
		spoil func()
		word  string
	}{
		{func() { r.write(config, "stores: {default: {onDelet: purge}}") }, "onDelet"},
		{func() { r.write(config, "") }, "lost all its stores"},
		{func() { require.NoError(r, os.Remove(config)) }, "--config-path"},
	} {
		broken.spoil()
		n.signal(syscall.SIGHUP)
		n.awaitLog(broken.word)
		n.create(volume{name: fmt.Sprint("v", i), params: settings{"store": "added"}})
	}
	check()
}
