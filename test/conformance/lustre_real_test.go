//go:build lustre

package conformance

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

type (
	realLustre    struct{ group } // what only a real client and servers can show
	lustreServers struct{ group } // what needs servers that may be stopped and changed
)

func lustreSetting(t testing.TB, name string) string {
	require.NotEmpty(t, os.Getenv(name), "set %s, as docs/lustre.md describes", name)
	return os.Getenv(name)
}

func lustreFromEnvironment(t *testing.T) backend {
	fileSystem, root := lustreSetting(t, "PANNIER_LUSTRE_FS"), filepath.Clean(lustreSetting(t, "PANNIER_LUSTRE_MOUNT"))
	parent := filepath.Join(root, cmp.Or(os.Getenv("PANNIER_LUSTRE_DIR"), "pannier-test"))
	require.NoError(t, os.MkdirAll(parent, 0o755))
	return backend{kind: "lustre", emulated: true, newStore: func(r *rig) store { return lustreAt(fileSystem, root, r.newDir(parent)) }}
}

func TestRealLustre(t *testing.T) {
	run(t, lustreFromEnvironment(t), realLustre{}, lustreStore{
		layoutAttribute: "lustre.lov", pool: lustreSetting(t, "PANNIER_LUSTRE_POOL"),
		project: func(r *rig, path string) string { return strings.Fields(r.lfs("project", "-d", path))[0] },
		limit: func(r *rig, project string) int {
			kibibytes, err := strconv.Atoi(strings.Fields(r.lfs("quota", "-q", "-p", project, r.root))[3])
			require.NoError(r, err)
			return kibibytes
		},
	}, everyStore{}, sharedStore{}, posixStore{})
}

// TestLustreOutages is for a file system that nobody else uses.
func TestLustreOutages(t *testing.T) {
	lustreSetting(t, "PANNIER_LUSTRE_CONTROL")
	runAlone(t, lustreFromEnvironment(t), lustreServers{})
}

func (r *rig) lfs(args ...string) string {
	r.Helper()
	return strings.TrimSpace(r.command("", append([]string{"lfs"}, args...)...))
}

// writeAsATask returns how many mebibytes the servers took.
func (m *mount) writeAsATask(name string, mebibytes int) (taken int, err error) {
	err = asUser(nobody, nobody, func() error {
		f, err := os.OpenFile(m.path(name), os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o666)
		if err != nil {
			return err
		}
		defer f.Close()
		for ; taken < mebibytes; taken++ {
			if _, err := f.Write(make([]byte, mebibyte)); err != nil {
				return err
			}
		}
		return nil
	})
	return taken, err
}

func (m *mount) awaitSize(mebibytes int) {
	r := m.n.r
	r.eventually(func() error {
		if size := strings.Fields(r.command("", "df", "-m", "--output=size", m.target))[1]; size != fmt.Sprint(mebibytes) {
			return fmt.Errorf("df shows %s MiB", size)
		}
		return nil
	})
}

func (realLustre) DfShowsTheSizeAndAWritePastItFails(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db", least: 20 * mebibyte})
	require.Equal(r, "true", v.context["sizeEnforced"])
	m := n.mount(v)
	m.awaitSize(20)
	taken, err := m.writeAsATask("rows", 40)
	require.ErrorIs(r, err, unix.EDQUOT)
	require.InDelta(r, 20, taken, 6)
	r.Logf("a volume of 20 MiB took %d MiB", taken)

	// A volume that is full must still be mounted, copied and grown.
	n.mount(v).unmount()
	n.mount(n.create(volume{name: "clone", cloneOf: v.id})).awaitSize(20)
	_, err = n.expand(v, 60*mebibyte)
	require.NoError(r, err)
	m.awaitSize(60)
	_, err = m.writeAsATask("more", 10)
	require.NoError(r, err)
	stats, err := n.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: m.target})
	require.NoError(r, err)
	require.EqualValues(r, 60*mebibyte, stats.GetUsage()[0].GetTotal())
	n.purgeAll()
}

// layout is what lfs says of a file's or folder's layout, without its objects.
func (r *rig) layout(path string) (lines []string) {
	for line := range strings.Lines(r.lfs("getstripe", "-d", "--yaml", path)) {
		for _, word := range []string{"stripe_count", "stripe_size", "pattern", "pool", "e_end"} {
			if strings.Contains(line, word) {
				lines = append(lines, strings.Join(strings.Fields(line), " "))
			}
		}
	}
	require.NotEmpty(r, lines)
	return lines
}

func (realLustre) LayoutsAreThoseOfLfsAndEachFilesSurvivesACopy(r *rig) {
	n := r.start()
	layout := "-E 1M -L mdt -E 4M -c 1 -S 1M -p " + os.Getenv("PANNIER_LUSTRE_POOL") + " -E -1 -c 2 -S 2M"
	v := n.create(volume{name: "db", params: settings{"layout": layout}})
	m, model := n.mount(v), r.newDir(r.root)
	r.lfs(append(append([]string{"setstripe"}, strings.Fields(layout)...), model)...)
	require.Equal(r, r.layout(model), r.layout(m.target))

	r.lfs("setstripe", "-c", "2", "-S", "128K", m.path("wide"))
	r.lfs("setstripe", "-E", "1M", "-c", "1", "-S", "1M", "-E", "-1", "-c", "-1", m.path("short"))
	files := settings{"wide": strings.Repeat("wide", mebibyte/4), "inherited": strings.Repeat("long", 5*mebibyte/4), "short": "short"}
	for name, text := range files {
		m.write(name, text)
	}
	restored := n.mount(n.create(volume{name: "restored", snapshot: n.snapshot(v, "monday")}))
	require.Equal(r, r.layout(m.target), r.layout(restored.target))
	for name, text := range files {
		require.Equal(r, r.layout(m.path(name)), r.layout(restored.path(name)), name)
		require.NotEqual(r, r.lfs("path2fid", m.path(name)), r.lfs("path2fid", restored.path(name)))
		require.NoError(r, os.Truncate(m.path(name), 0), "which would empty a copy that shared its objects")
		require.Zero(r, strings.Compare(text, restored.read(name)), name)
	}
}

func (realLustre) AHotNodeCachesWhatIsReadAndTuningStaysOnItsMount(r *rig) {
	n, cache := r.start(), r.newDisk("rw", "mkfs.ext4", "-q")
	hot := n.mount(n.create(volume{name: "hot", params: settings{"hotNodes": "true", "pccCache": cache, "exaParams": "osc.*.checksums=0"}}))
	cold := n.mount(n.create(volume{name: "cold"}))
	for m, checksums := range map[*mount]string{hot: "0", cold: "1"} {
		m.write("rows", "rows")
		_, instance, _ := strings.Cut(strings.Fields(r.lfs("getname", m.target))[0], "-")
		for value := range strings.FieldsSeq(r.command("", "lctl", "get_param", "-n", "osc.*"+instance+".checksums")) {
			require.Equal(r, checksums, value)
		}
	}
	r.eventually(func() error {
		require.Equal(r, "rows", hot.read("rows"))
		if state := r.lfs("pcc", "state", hot.path("rows")); !strings.Contains(state, "readonly") {
			return fmt.Errorf("not cached: %s", state)
		}
		return nil
	})
	require.Equal(r, "rows", cold.read("rows"))
	require.Contains(r, r.lfs("pcc", "state", cold.path("rows")), "type: none")
	r.write(filepath.Join(r.glob(r.base, "volumes/hot-*/*/data")[0], "rows"), "changed elsewhere")
	require.Equal(r, "changed elsewhere", hot.read("rows"))
}

func (realLustre) FailoverServersWithSeveralNIDsMount(r *rig) {
	servers, path, _ := strings.Cut(r.keys["exaFS"], ":/")
	address, _, _ := strings.Cut(servers, "@")
	r.keys["exaFS"] = address + "@tcp7," + servers + ":" + servers + ":/" + path
	n := r.start()
	n.holds(n.fill(volume{name: "db"}, "rows"), "rows")
}

func (r *rig) controlLustre(word string) {
	r.command("", lustreSetting(r, "PANNIER_LUSTRE_CONTROL"), word)
}

func (lustreServers) ALimitThatTheServersDoNotEnforceSaysSo(r *rig) {
	r.controlLustre("unenforce")
	defer r.controlLustre("enforce")
	unlimited{}.ASizeThatIsNotEnforcedSaysSo(r)
	n := r.nodes[0]
	m := n.mount(n.create(volume{name: "free", least: 4 * mebibyte}))
	m.awaitSize(4)
	_, err := m.writeAsATask("rows", 16)
	require.NoError(r, err)
	n.purgeAll()
}

func (lustreServers) WithTheServerStoppedCallsEndAndUnmountsWork(r *rig) {
	r.top["callTimeout"] = "20s"
	n := r.start()
	v := n.fill(volume{name: "db", least: 8 * mebibyte}, "rows")
	leaving, staying := n.mount(v), n.mount(v)
	func() {
		r.controlLustre("stop")
		defer r.controlLustre("start")
		r.gaveUp(n.createError(volume{name: "new", least: 8 * mebibyte}))
		_, err := n.expand(v, 16*mebibyte)
		r.refused(err, codes.Unavailable, "unreachable")
		r.gaveUp(n.mountError(v))
		n.probe()
		leaving.unmount()
		r.gaveUp(r.start().createError(volume{name: "fresh"}))
	}()
	for _, n := range r.nodes {
		r.eventually(func() error { return n.createError(volume{name: "after", least: 8 * mebibyte}) })
	}
	require.Equal(r, "rows", staying.read("rows"))
	n.purgeAll()
}
