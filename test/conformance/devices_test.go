package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/pannier-csi/pannier/test/sandbox"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// imagesWith keeps the images that have the text anywhere, as a file's name or in its contents.
func imagesWith(text string, images []string) []string {
	return slices.DeleteFunc(images, func(path string) bool {
		image, err := os.Open(path)
		if err != nil {
			return true // it has just been reclaimed
		}
		defer image.Close()
		for at := int64(0); ; {
			start, err := image.Seek(at, unix.SEEK_DATA)
			if err != nil {
				return true
			}
			at, _ = image.Seek(start, unix.SEEK_HOLE)
			if data, _ := io.ReadAll(io.NewSectionReader(image, start, at-start)); bytes.Contains(data, []byte(text)) {
				return false
			}
		}
	})
}

// image finds a volume's file in the default store.
func (r *rig) image(v volume) string {
	r.Helper()
	found := r.glob(r.base, "volumes/*", strings.Split(v.id, ":")[3], "data/disk.img")
	require.Len(r, found, 1)
	return found[0]
}

// patch writes into a file or a device, through to its disk.
func patch(path string, at int64, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte(text), at)
	return errors.Join(err, f.Close())
}

func (r *rig) peek(path string, at int64, length int) string {
	r.Helper()
	f, err := os.Open(path)
	require.NoError(r, err)
	defer f.Close()
	data := make([]byte, length)
	_, err = f.ReadAt(data, at)
	require.NoError(r, err)
	return string(data)
}

// loops lists the loop devices that read an image of this case, since the machine's others belong to other tests.
func (r *rig) loops() []string { return sandbox.Loops(r.dir + "/node-") }

func (r *rig) dropLoops() {
	for _, device := range r.loops() {
		_ = exec.Command("losetup", "--detach", device).Run() // it may have ended meanwhile
	}
}

// sessions lists the iSCSI sessions with the default store's portal.
func (r *rig) sessions() (targets []string) {
	for _, file := range r.glob("/sys/class/iscsi_connection/*/persistent_address") {
		if strings.TrimSpace(readIfThere(file)) == r.keys["portal"] {
			number := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(filepath.Dir(file)), "connection"), ":0")
			targets = append(targets, strings.TrimSpace(readIfThere("/sys/class/iscsi_session/session"+number+"/targetname")))
		}
	}
	return targets
}

const kernelTarget = "/sys/kernel/config/target"

func (r *rig) exports() []string {
	return r.glob(kernelTarget, "iscsi/iqn.2027-01.csi.pannier:*/tpgt_1/np", r.keys["portal"]+":3260")
}

func (r *rig) devices() []string { return append(r.loops(), r.sessions()...) }

func (r *rig) checkNoDevices() {
	require.Empty(r, r.devices(), "devices are left")
	if r.attaches {
		require.Empty(r, r.exports(), "exports are left")
		require.Empty(r, r.glob("/etc/iscsi/nodes/*", r.keys["portal"]+",*"), "open-iscsi's records are left")
	}
}

// controller returns the node that serves this one's controller calls, or nil if none need be made.
func (n *node) controller() *node {
	if !n.r.attaches {
		return nil
	}
	for _, other := range append([]*node{n}, n.r.nodes...) {
		if !slices.Contains(other.flags, "node") {
			return other
		}
	}
	return nil
}

func (n *node) nodeID() (string, error) {
	info, err := n.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	return info.GetNodeId(), err
}

func (m *mount) export() error {
	controller := m.n.controller()
	if controller == nil {
		return nil
	}
	id, err := m.n.nodeID()
	if err != nil {
		return err
	}
	m.n.attaching.Lock()
	defer m.n.attaching.Unlock()
	m.attachment, err = controller.Attach(ctx, m.spec(), id)
	return err
}

func (m *mount) unexport() error {
	controller := m.n.controller()
	if controller == nil {
		return nil
	}
	id, err := m.n.nodeID()
	if err == nil {
		err = controller.Detach(ctx, m.spec(), id)
	}
	return err
}

// expand grows a mounted volume as Nomad does.
func (m *mount) expand(size int64) {
	r := m.n.r
	r.Helper()
	grown, err := m.n.expand(m.v, size)
	require.NoError(r, err)
	require.True(r, grown.GetNodeExpansionRequired())
	m.growHere(size)
}

func (m *mount) growHere(size int64) {
	m.n.r.Helper()
	reply, err := m.n.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{VolumeId: m.v.id, VolumePath: m.target, CapacityRange: &csi.CapacityRange{RequiredBytes: size}})
	require.NoError(m.n.r, err)
	require.Equal(m.n.r, size, reply.GetCapacityBytes())
}

// size returns the bytes that the stats give.
func (m *mount) size() int64 {
	m.n.r.Helper()
	stats, err := m.n.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: m.v.id, VolumePath: m.target})
	require.NoError(m.n.r, err)
	return stats.GetUsage()[0].GetTotal()
}

// wrapMkfs puts a script before the real mkfs, which it can run as $real. It returns how often mkfs has been run.
func (r *rig) wrapMkfs(script string) (runs func() int) {
	dir := r.newDir(r.dir)
	for _, name := range []string{"mkfs.ext4", "mkfs.xfs"} {
		program, err := exec.LookPath(name)
		require.NoError(r, err)
		text := fmt.Sprintf("#!/bin/sh\nPATH=%s\ncd %s\nreal=%s\necho >>runs\n%s\nexec $real \"$@\"\n", os.Getenv("PATH"), dir, program, script)
		r.write(filepath.Join(dir, name+".text"), text)
		r.command("", "install", filepath.Join(dir, name+".text"), filepath.Join(dir, name)) // no child of this process has it open for writing
	}
	r.env = append(r.env, "PATH="+dir)
	return func() int { return len(readIfThere(filepath.Join(dir, "runs"))) }
}
