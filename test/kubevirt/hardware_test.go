package kubevirt

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// socket is where a volume is plugged into a VM.
type socket struct{ vm, volume string }

// hardware is what is under the stand-in's VMs.
type hardware interface {
	plug(at socket, d device, image string) error
	unplug(at socket) error
	resize(at socket, bytes int64) error
}

type noHardware struct{}

func (noHardware) plug(socket, device, string) error { return nil }
func (noHardware) unplug(socket) error               { return nil }
func (noHardware) resize(socket, int64) error        { return nil }

// loops plugs in loop devices. Each VM has a folder that its plugin sees as /sys/block, where they show their serial
// numbers as virtio disks do.
type loops struct {
	dir     string
	devices map[socket]string
}

func (r *rig) useLoops() {
	l := loops{r.dir, map[socket]string{}}
	r.with(func() { r.hardware = l })
	r.Cleanup(func() {
		r.with(func() {
			for at := range r.plugged {
				require.NoError(r, r.unplug(at))
			}
		})
	})
}

func sysBlock(dir, vm string) string { return filepath.Join(dir, "sys-"+vm) }

// asVM is a script that makes its mount namespace look like a VM's.
const asVM = `mkdir -p "$0" && mount --make-private /sys && mount --bind "$0" /sys/block && exec "$@"`

func (l loops) entry(at socket) string {
	return filepath.Join(sysBlock(l.dir, at.vm), filepath.Base(l.devices[at]))
}

func (l loops) plug(at socket, d device, image string) error {
	out, err := exec.Command("losetup", "--find", "--show", image).Output()
	if err != nil {
		return err
	}
	l.devices[at] = strings.TrimSpace(string(out))
	return errors.Join(os.MkdirAll(l.entry(at), 0o755), os.WriteFile(filepath.Join(l.entry(at), "serial"), []byte(d.Serial[:20]), 0o644))
}

func (l loops) unplug(at socket) error {
	return errors.Join(os.RemoveAll(l.entry(at)), exec.Command("losetup", "--detach", l.devices[at]).Run())
}

func (l loops) resize(at socket, _ int64) error {
	return exec.Command("losetup", "--set-capacity", l.devices[at]).Run()
}
