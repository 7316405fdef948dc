//go:build linux

package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// IsMounted reports whether a mount lies on the folder at path. It reads no mount table and asks no file server,
// and it sees binds of the same device.
func IsMounted(path string) (bool, error) {
	own, err := idAt(path, unix.O_NOFOLLOW)
	switch {
	case errors.Is(err, unix.ENOENT):
		return false, nil
	case err != nil && volume.KindOf(err) == volume.Unreachable:
		return true, nil // only a mount can be stale
	case err != nil:
		return false, err
	}
	parent, err := idAt(filepath.Dir(path), 0)
	return own != parent, err
}

func idAt(path string, flags int) (int, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	return idOf(fd)
}

// idOf returns the kernel's number for the mount that fd is on. statx would give it too, but BeeGFS asks its server
// even when told not to, and waits for as long as that is dead.
func idOf(fd int) (int, error) {
	info, err := unix.Open("/proc/self/fdinfo/"+strconv.Itoa(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("cannot read /proc/self/fdinfo: %s", err.Error()) // no number, lest it pass for the folder's
	}
	defer unix.Close(info)
	var text [256]byte
	n, err := unix.Read(info, text[:])
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text[:n]), "mnt_id:")
	line, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(strings.TrimSpace(line))
}

// Points returns every mount point. It reads the whole table, so it is for background work.
func Points() (map[string]bool, error) {
	points := map[string]bool{}
	_, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		points[info.Mountpoint] = true
		return true, false
	})
	return points, err
}

// Describe returns the table's entry for the mount that the folder at path is on.
func Describe(path string) (*mountinfo.Info, error) {
	id, err := idAt(path, 0)
	if err != nil {
		return nil, err
	}
	found, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) { return info.ID != id, info.ID == id })
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s is on a mount that the mount table does not list", path)
	}
	return found[0], nil
}

// Propagation checks that mounts made inside a container will reach the host.
type Propagation struct{ shared sync.Map }

// Check refuses a folder that is not on a shared mount. It reads the table once for each mount that passes.
func (p *Propagation) Check(path string) error {
	id, err := idAt(path, 0)
	if _, known := p.shared.Load(id); known || errors.Is(err, unix.ENOENT) {
		return nil // a missing folder is for the caller to report
	}
	info, err := Describe(path)
	if err != nil {
		return err
	}
	if !strings.Contains(info.Optional, "shared:") {
		return volume.Refused.Errorf("%s is not a shared mount, so volumes mounted there would not leave the plugin's container; "+
			"run `mount --make-rshared /` on the host and mount the folder with bidirectional propagation", info.Mountpoint)
	}
	p.shared.Store(id, true)
	return nil
}
