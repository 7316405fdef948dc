package smb

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// remote is a share, and how to mount it.
type remote struct {
	source   string
	options  mount.Options
	login    login
	cacheDir string
}

func (r remote) Identity() string {
	return strings.Join(slices.Concat([]string{"smb", r.source, strconv.FormatBool(r.login.guest), r.login.tickets.Reveal()}, r.options, r.login.options()), "\x00")
}

func (r remote) Mount(ctx context.Context, target string) error {
	if err := r.mount(ctx, target); err != nil {
		return fmt.Errorf("cannot mount %s: %w", r.source, r.explain(err))
	}
	return nil
}

func (r remote) mount(ctx context.Context, target string) error {
	if err := r.login.check(); err != nil {
		return err
	}
	host, _, _ := strings.Cut(strings.TrimPrefix(r.source, "//"), "/")
	port, _ := r.options.Get("port")
	addr, err := mount.Greet(ctx, host, cmp.Or(port, "445"), hello())
	if err != nil {
		return err
	}
	if r.login.tickets.Reveal() != "" {
		if err := r.installTickets(); err != nil {
			return err
		}
	}
	// Without this a reconnect looks for tickets in the container of whichever task meets it.
	options := r.options
	if r.login.kerberos && !options.Has("upcall_target") {
		options = append(slices.Clip(options), "upcall_target=mount")
	}
	for _, recent := range []string{"", "upcall_target=mount", "closetimeo=0"} { // older kernels refuse these, the newer first
		if at := slices.Index(options, recent); at >= 0 {
			options = slices.Concat(options[:at], options[at+1:])
		} else if recent != "" {
			continue
		}
		err = mount.FileSystem("cifs", r.source, target, slices.Concat(mount.Options{"ip=" + addr.String()}, options, r.login.options()))
		if !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	return err
}

// hello is an SMB2 NEGOTIATE request (MS-SMB2, 2.2.3). The kernel mounts one SMB share at a time, so a server that takes
// connections and answers nothing must be found out beforehand, or it would hold up the mounts of all others.
func hello() []byte {
	const header, body, signingEnabled = 64, 36, 1
	dialects := []uint16{0x0202, 0x0210, 0x0300, 0x0302}
	message, order := make([]byte, header+body), binary.LittleEndian
	copy(message, "\xfeSMB")
	order.PutUint16(message[4:], header)
	order.PutUint16(message[header:], body)
	order.PutUint16(message[header+2:], uint16(len(dialects)))
	order.PutUint16(message[header+4:], signingEnabled)
	_, _ = rand.Read(message[header+12 : header+28]) // the client's GUID
	for _, dialect := range dialects {
		message = order.AppendUint16(message, dialect)
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func (r remote) explain(err error) error {
	if _, explained := errors.AsType[volume.Kind](err); explained {
		return err
	}
	switch errno, _ := errors.AsType[unix.Errno](err); {
	case r.login.kerberos && slices.Contains([]unix.Errno{unix.ENOKEY, unix.EACCES, unix.EKEYEXPIRED, unix.EKEYREJECTED}, errno):
		return volume.Denied.Errorf("bad credentials: no Kerberos ticket was accepted (%v); install cifs-utils and keyutils on the host, name the server as its principal does, and renew cruid's ticket cache, or remove it from %s if its tickets are void", err, r.cacheDir)
	case slices.Contains([]unix.Errno{unix.EACCES, unix.EPERM, unix.EKEYEXPIRED, unix.EKEYREVOKED}, errno):
		return volume.Denied.Errorf("bad credentials: the server refused the login (%v); check username, password and domain, and that the account may use this share", err)
	case errno == unix.ENOENT, errno == unix.ENXIO, errno == unix.ENOTDIR:
		return volume.Refused.Errorf("the server has no such share or folder; check the key source")
	case errno == unix.EOPNOTSUPP:
		return volume.Refused.Errorf("the server and the mount options agree on no SMB version or security; set vers= and sec= to what the server offers")
	case errno == unix.EINVAL, errno == unix.ERANGE:
		return volume.Invalid.Errorf("the kernel rejects one of the mount options; check mount_flags and mountOptions against mount.cifs(8), give uid and gid as numbers, or see `dmesg`")
	}
	return volume.KindOf(err).Errorf("the server is unreachable or failing: %v; check that its SMB service is up", err)
}

// options returns the login as the kernel reads it: the password comes last, with each comma doubled.
func (l login) options() mount.Options {
	options := mount.Options{"username=" + l.username}
	if l.domain != "" {
		options = append(options, "domain="+l.domain)
	}
	if l.guest && l.username == "" {
		return mount.Options{"username=", "password="}
	}
	if l.kerberos && !l.guest {
		// The kernel insists on a name, though the ticket says who logs in.
		options[0] = "username=" + cmp.Or(l.username, "root")
		return options
	}
	return append(options, "password="+strings.ReplaceAll(l.password.Reveal(), ",", ",,"))
}
