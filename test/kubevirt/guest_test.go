package kubevirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/caller"
	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// AGuestUsesDisksThatAreReallyHotPlugged comes first by its name, since it takes longest.
func (cases) AGuestUsesDisksThatAreReallyHotPlugged(r *rig) {
	g, node := r.bootGuest()
	c := r.controller()
	type sample struct{ id, bus, fsType, device string }
	const small, large = 320 * mebibyte, 640 * mebibyte
	samples := []sample{{bus: "scsi", fsType: "ext4", device: "/dev/sd"}, {bus: "virtio", fsType: "xfs", device: "/dev/vd"}}
	for i, s := range samples {
		req := order(s.bus, "bus", s.bus, "fsType", s.fsType)
		req.CapacityRange.RequiredBytes = small
		s.id = c.create(req)
		samples[i] = s
		dir := node.mount(s.id, writer, c.attach(s.id, "a", writer))
		require.Regexp(r, "^"+s.device+"[a-z] +"+s.fsType+"$", g.sh("findmnt -no SOURCE,FSTYPE "+dir))
		g.sh("echo " + s.bus + " >" + dir + "/file")

		require.Less(r, node.room(s.id), int64(small))
		_, err := c.expand(s.id, large)
		require.NoError(r, err)
		require.Greater(r, node.fill(s.id, large), int64(large*8/10))
	}

	g.sh("kill -9 $(cat /run/plugin.pid); " + startInGuest)
	node.awaitProbe()
	for _, s := range samples {
		node.unmount(s.id)
		c.detach(s.id, "a")
	}
	lab.Wait(r, "the guest to lose its disks", func() error {
		left := g.sh("ls /sys/block | grep '^[sv]d'")
		return unless(left == "vda", left)
	})

	// Another disk takes the first one's place, so that the kernel's names say nothing.
	raw := c.create(order("raw"))
	rawAttachment := c.attach(raw, "a", rawWriter)
	g.sh("echo raw | dd status=none conv=fsync of=" + node.mount(raw, rawWriter, rawAttachment))
	for _, s := range samples {
		require.Equal(r, s.bus, g.sh("cat "+node.mount(s.id, writer, c.attach(s.id, "a", writer))+"/file"))
		require.Greater(r, node.room(s.id), int64(large*8/10))
		node.unmount(s.id)
	}
	written, err := os.ReadFile(r.image(objectOf(raw)))
	require.NoError(r, err)
	require.Equal(r, "raw\n", string(written[:4]))

	// The kernel forgets a disk, as if it had missed the event.
	name := filepath.Base(g.sh("grep -l " + rawAttachment["serial"] + " /sys/block/*/device/vpd_pg80 | cut -d/ -f4"))
	node.unmount(raw)
	g.sh("echo 1 >/sys/block/" + name + "/device/delete")
	require.Equal(r, "raw", g.sh("head -c 3 "+node.mount(raw, rawWriter, rawAttachment)))
	node.unmount(raw)
	require.Equal(r, "0", g.sh("head -c 1M /dev/vda | tr -d '\\0' | wc -c"), "the guest's own disk has no serial, and is left alone")
}

const (
	// agentVar makes this test binary serve the host from inside the guest, on the port that it names.
	agentVar     = "PANNIER_GUEST_AGENT"
	guestSocket  = "/run/csi.sock"
	startInGuest = "/run/pannier --backend=kubevirt --mode=node --vm-name=a --endpoint=" + guestSocket +
		" --data-dir=/run/data >>/out/log 2>&1 & echo $! >/run/plugin.pid"
)

// Agent runs in the guest.
type Agent struct{ plugin *grpc.ClientConn }

// Message is a CSI request, or its answer.
type Message struct {
	Text string // the method, or the error
	Code codes.Code
	Body []byte
}

func (Agent) Shell(script string, output *string) error {
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if *output = strings.TrimSpace(string(out)); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func (a Agent) Call(req Message, resp *Message) (err error) {
	var in, out emptypb.Empty // they keep the fields that they do not know
	if err := proto.Unmarshal(req.Body, &in); err != nil {
		return err
	}
	result := status.Convert(a.plugin.Invoke(context.Background(), req.Text, &in, &out))
	resp.Code, resp.Text = result.Code(), result.Message()
	resp.Body, err = proto.Marshal(&out)
	return err
}

func runAgent(path string) int {
	port, portErr := os.OpenFile(path, os.O_RDWR, 0)
	plugin, err := caller.Dial(guestSocket)
	if err = errors.Join(portErr, err, rpc.Register(Agent{plugin})); err != nil {
		fmt.Println(err)
		return 1
	}
	rpc.ServeConn(port)
	return 0
}

// guest is the host's end of the agent, and QEMU as the hardware of the VM a.
type guest struct {
	grpc.ClientConnInterface
	r       *rig
	agent   *rpc.Client
	monitor net.Conn
	replies *json.Decoder
}

func (r *rig) bootGuest() (*guest, *plugin) {
	self, err := os.Executable()
	require.NoError(r, err)
	dir := sandbox.TempDir(r)
	script, agent, monitor := filepath.Join(dir, "run"), filepath.Join(dir, "agent"), filepath.Join(dir, "qmp")
	require.NoError(r, os.WriteFile(script, fmt.Appendf(nil, "set -e\nmodprobe -a virtio_console virtio_scsi sd_mod ext4 xfs crc32c_generic\ncp %s /run/pannier\n%s\n%s=$(echo /dev/vport*) %s\n",
		lab.Quote(sandbox.Binary(r)), startInGuest, agentVar, lab.Quote(self)), 0o600))
	qemu := exec.Command("unshare", "--pid", "--fork", "--kill-child", lab.RepoFile(r, "scripts/guest"), script,
		"-qmp", "unix:"+monitor+",server=on,wait=off", "-device", "virtio-scsi-pci,id=scsi",
		"-chardev", "socket,id=agent,server=on,wait=off,path="+agent, "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent")
	qemu.Env = append(os.Environ(), "GUEST_TIMEOUT=500", "GUEST_MEMORY=1G", "GUEST_OUT="+dir, "TMPDIR="+dir)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ended := make(chan []byte, 1)
	go func() {
		_ = sandbox.OnHostNetwork(func() error { // the first boot downloads the kernel
			out, err := qemu.CombinedOutput()
			ended <- out
			return err
		})
	}()
	connect := func(path string) (conn net.Conn) {
		lab.Wait(r, "QEMU", func() (err error) {
			if len(ended) > 0 {
				r.Fatalf("the guest has ended:\n%s", <-ended)
			}
			conn, err = net.Dial("unix", path)
			return err
		})
		return conn
	}
	g := &guest{r: r, agent: rpc.NewClient(connect(agent)), monitor: connect(monitor)}
	g.replies = json.NewDecoder(g.monitor)
	node := &plugin{r: r, ctx: r.Context(), dir: dir}
	r.Cleanup(func() {
		r.with(func() { r.hardware, _ = noHardware{}, g.execute("quit", "") })
		if out := <-ended; r.Failed() {
			r.Logf("the guest printed:\n%s\nits plugin's log:\n%s", out, node.log())
		}
	})
	require.NoError(r, g.execute("qmp_capabilities", ""))
	r.with(func() { r.hardware = g })
	node.use(g)
	g.sh("mount -t tmpfs targets " + dir)
	node.awaitProbe()
	return g, node
}

func (g *guest) sh(script string) (output string) {
	g.r.Helper()
	require.NoError(g.r, g.agent.Call("Agent.Shell", script, &output), script)
	return output
}

func (g *guest) Invoke(_ context.Context, method string, in, out any, _ ...grpc.CallOption) error {
	body, err := proto.Marshal(in.(proto.Message))
	var resp Message
	if err = errors.Join(err, g.agent.Call("Agent.Call", Message{Text: method, Body: body}, &resp)); err != nil {
		return err
	}
	if resp.Code != codes.OK {
		return status.Error(resp.Code, resp.Text)
	}
	return proto.Unmarshal(resp.Body, out.(proto.Message))
}

// execute runs a command of QEMU's monitor.
func (g *guest) execute(command, format string, args ...any) error {
	if _, err := fmt.Fprintf(g.monitor, `{"execute":%q,"arguments":{%s}}`, command, fmt.Sprintf(format, args...)); err != nil {
		return err
	}
	for {
		var reply struct{ Return, Error json.RawMessage }
		if err := g.replies.Decode(&reply); err != nil || reply.Return != nil {
			return err
		}
		if reply.Error != nil {
			return fmt.Errorf("%s: %s", command, reply.Error)
		}
	}
}

func (at socket) qemuID() string { return "d" + volume.Digest(at.volume) }

func (g *guest) plug(at socket, d device, image string) error {
	driver := `"driver":"scsi-hd","bus":"scsi.0"`
	if d.Disk.Bus == "virtio" {
		driver = `"driver":"virtio-blk-pci"`
	}
	return errors.Join(g.execute("blockdev-add", `"driver":"file","node-name":%q,"filename":%q`, at.qemuID(), image),
		g.execute("device_add", `%s,"id":%q,"drive":%[2]q,"serial":%q`, driver, at.qemuID(), d.Serial))
}

// unplug ends when the guest has given the disk up, and QEMU has closed its image.
func (g *guest) unplug(at socket) error {
	if err := g.execute("device_del", `"id":%q`, at.qemuID()); err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err := g.execute("blockdev-del", `"node-name":%q`, at.qemuID()); err == nil || time.Since(began) > time.Minute {
			return err
		}
	}
}

func (g *guest) resize(at socket, bytes int64) error {
	return g.execute("block_resize", `"node-name":%q,"size":%d`, at.qemuID(), bytes)
}
