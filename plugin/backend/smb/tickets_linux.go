package smb

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var installing sync.Mutex

// installTickets puts the ticket cache where the host's cifs.upcall looks, now and at each reconnect. It replaces
// only a cache of the same principal, so no volume logs in as another, and no user of the host loses a cache.
func (r remote) installTickets() error {
	text, _ := r.options.Get("cruid")
	uid, err := strconv.Atoi(cmp.Or(text, "0"))
	if err != nil || uid < 0 {
		return volume.Invalid.Errorf("the mount option cruid is not a user number; give one such as 1000")
	}
	installing.Lock()
	defer installing.Unlock()
	dir, err := tree.Open(r.cacheDir)
	if err != nil {
		return volume.Unsupported.Errorf("cannot keep Kerberos tickets: %w; make the folder, or set %s", err, keyCacheDir.Name)
	}
	defer dir.Close()
	name, cache := "krb5cc_"+strconv.Itoa(uid), r.login.tickets.Reveal()
	there, err := dir.ReadFile(name, 1<<20)
	switch old, given := readTickets(string(there)), readTickets(cache); {
	case errors.Is(err, fs.ErrNotExist):
	case old.principal != given.principal:
		return volume.Refused.Errorf("%s/%s holds another principal's tickets; give this volume a cruid of its own, or remove that file", r.cacheDir, name)
	case old.ends > given.ends: // other volumes reconnect by them
		return nil
	}
	temp := name + "." + volume.Token()
	f, err := dir.OpenFile(temp, os.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(cache)
	if err = errors.Join(err, f.Chown(uid, -1), f.Close()); err == nil {
		err = dir.Rename(temp, dir, name)
	}
	return errors.Join(err, dir.Unlink(temp))
}
