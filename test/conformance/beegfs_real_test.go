//go:build beegfs

package conformance

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

type beegfsServers struct{ group } // what needs servers that may be stopped and given another secret

func beegfsSetting(t testing.TB, name string) string {
	require.NotEmpty(t, os.Getenv(name), "set %s, as docs/beegfs.md describes", name)
	return os.Getenv(name)
}

func realBeeGFS(t *testing.T) backend {
	host, root := beegfsSetting(t, "PANNIER_BEEGFS_HOST"), filepath.Clean(beegfsSetting(t, "PANNIER_BEEGFS_MOUNT"))
	secretFile := beegfsSetting(t, "PANNIER_BEEGFS_CONNAUTH")
	parent := filepath.Join(root, cmp.Or(os.Getenv("PANNIER_BEEGFS_DIR"), "pannier-test"))
	require.NoError(t, os.MkdirAll(parent, 0o755))
	return backend{
		kind: "beegfs", emulated: true, noXattrs: true, noACLs: true,
		newStore: func(r *rig) store { return beegfsAt(host, root, r.newDir(parent), r.read(secretFile)) },
	}
}

func TestRealBeeGFS(t *testing.T) {
	run(t, realBeeGFS(t), everyStore{}, sharedStore{}, posixStore{}, unlimited{}, beegfsStore{pattern: patternOfANewFile})
}

// TestBeeGFSOutages is for a file system that nobody else uses.
func TestBeeGFSOutages(t *testing.T) {
	beegfsSetting(t, "PANNIER_BEEGFS_CONTROL")
	runAlone(t, realBeeGFS(t), beegfsServers{})
}

func patternOfANewFile(m *mount) (chunkSize, targets string) {
	const getStripeInfo = 0x800c6619
	m.write("striped", "")
	f, err := os.Open(m.path("striped"))
	require.NoError(m.n.r, err)
	defer f.Close()
	var info [12]byte
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), getStripeInfo, uintptr(unsafe.Pointer(&info)))
	require.Zero(m.n.r, errno)
	return fmt.Sprint(binary.NativeEndian.Uint32(info[4:])), fmt.Sprint(binary.NativeEndian.Uint16(info[8:]))
}

func (r *rig) controlBeeGFS(args ...string) {
	r.command("", append([]string{beegfsSetting(r, "PANNIER_BEEGFS_CONTROL")}, args...)...)
}

func (r *rig) whileStopped(service string, do func()) {
	r.controlBeeGFS("stop", service)
	defer r.controlBeeGFS("start", service)
	do()
}

func (beegfsServers) EachStoppedServiceIsNamed(r *rig) {
	r.top["callTimeout"] = "110s"
	for _, c := range [][2]string{
		{"helperd", "beegfs-helperd is down"}, {"storage", "storage server"}, {"meta", "metadata server"}, {"mgmtd", "management server is unreachable"},
	} {
		var n *node
		r.whileStopped(c[0], func() {
			n = r.start()
			require.ErrorContains(r, n.createError(volume{name: "db"}), c[1])
			require.Empty(r, n.clientMounts())
		})
		r.eventually(func() error { return n.createError(volume{name: "db"}) })
		n.stop()
	}
}

func (beegfsServers) WithTheServersStoppedCallsEndAndUnmountsWork(r *rig) {
	r.top["callTimeout"] = "20s"
	n, get := r.startWatched()
	v := n.fill(volume{name: "db"}, "rows")
	leaving, staying := n.mount(v), n.mount(v)
	// Management starts again first, since the others wait for it.
	r.whileStopped("meta", func() {
		r.whileStopped("mgmtd", func() {
			r.gaveUp(n.createError(volume{name: "new"}))
			r.gaveUp(n.mountError(v))
			awaitPage(r, get, `"critical"`, "beegfs-meta", "Probably-offline")
			n.probe()
			leaving.unmount()
			n.restart()
			awaitPage(r, get, `"critical"`, "Probably-offline")
		})
	})
	awaitPage(r, get, `"passing"`)
	require.Equal(r, "rows", staying.read("rows"))
	staying.unmount()
	r.eventually(func() error { return n.tryDelete(v) })
}

func (beegfsServers) ARotatedSecretNeedsOnlyAReload(r *rig) { r.rotateOnServers((*node).reload) }

func (beegfsServers) ARotatedSecretNeedsOnlyARestart(r *rig) { r.rotateOnServers((*node).restart) }

func (r *rig) rotateOnServers(tell func(*node)) {
	n := r.asVendor("takeoverAfter: 12s")
	n.start()
	file := volume{name: "db", params: r.keys}
	// After an earlier case, management takes a while to count its storage targets as online.
	r.eventually(func() error { return n.createError(file) })
	v := n.fill(file, "rows")
	old := n.mount(v)

	rotated := filepath.Join(r.dir, "rotated")
	r.write(rotated, canary+"\n")
	r.controlBeeGFS("secret", rotated)
	defer r.controlBeeGFS("secret", beegfsSetting(r, "PANNIER_BEEGFS_CONNAUTH"))
	file.name = "before"
	r.refused(n.createError(file), codes.Unavailable)

	n.setConnAuth(settings{"connAuth": canary})
	tell(n)
	file.name = "after"
	r.eventually(func() error { return n.createError(file) })
	n.holds(v, "rows")
	old.unmount()
	n.delete(v)
}
