package beegfs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	fsType = "beegfs"

	// Clients get UDP ports below those that Linux hands out, and above Nomad's dynamic ones.
	firstPort, portCount = 32001, 767
	portTries            = 8

	containerLabel = "context=system_u:object_r:container_file_t:s0"
)

// client is the kernel's client of one file system. It shows the root, whatever the store's folder.
type client struct {
	host    string
	server  config.Store
	secret  config.Secret
	options mount.Options
}

func newClient(s layout.Settings, options mount.Options) (client, error) {
	c := client{host: s.Text(keyHost), options: options}
	var named bool
	if c.server, named = s.Config.Servers[c.host]; !named {
		c.server = s.Config.Servers[anyHost]
	}
	own, err := secretBytes(s.Secrets)
	if err != nil {
		return c, volume.Invalid.Errorf("secrets: %w", err)
	}
	c.secret = config.NewSecret(cmp.Or(own, c.server.Secrets.Reveal(keyConnAuth)))
	return c, nil
}

func (c client) Identity() string {
	parts := []string{fsType, c.host, c.server.Values[serverConf], strings.Join(c.options, ",")}
	for _, key := range confFiles {
		parts = append(parts, c.server.Values[key])
	}
	return strings.Join(append(parts, c.secret.Reveal()), "\x00")
}

// ports lists the UDP ports that the client on point may have. They follow from the point, so that a new process
// knows its client again. None is tested first: the client's sockets are the host's, and ours may be a container's.
func ports(point string) []int {
	sum := sha256.Sum256([]byte(filepath.Base(point)))
	var list []int
	for pair := range slices.Chunk(sum[:2*portTries], 2) {
		list = append(list, firstPort+int(binary.BigEndian.Uint16(pair))%portCount)
	}
	return list
}

func (c client) Mount(ctx context.Context, target string) error {
	if err := c.mount(ctx, target); err != nil {
		return fmt.Errorf("cannot mount the BeeGFS at %s: %w", c.host, err)
	}
	return nil
}

func (c client) mount(ctx context.Context, target string) error {
	var files memoryFiles
	defer files.close()
	settings, err := c.conf(ctx, files.ownPath)
	if err != nil {
		return err
	}
	options := c.options
	if _, err := os.Stat(host.Path("/sys/fs/selinux/enforce")); err == nil && !options.Has("context") && !settings.on(confSELinux) {
		options = append(slices.Clone(options), containerLabel) // or no container could use its volume
	}
	shift, _ := strconv.Atoi(settings[confPortShift])
	for _, port := range ports(target) {
		settings[confClientPort7] = strconv.Itoa(port - shift)
		var path string
		if path, err = files.ownPath(settings.String()); err != nil {
			return err
		}
		err = withCause(settings[keyHost.Name], func() error {
			return mount.FileSystem(fsType, "beegfs_nodev", target, append(mount.Options{"cfgFile=" + path}, options...))
		})
		if !errors.Is(err, errPortTaken) {
			break
		}
	}
	if wait, set := settings[confSanityCheck]; err == nil && set && strings.Trim(wait, "0") == "" {
		return checkRoot(ctx, target)
	}
	return err
}

// checkRoot does the check that the module was told to skip, without which a wrong secret would mount.
func checkRoot(ctx context.Context, target string) error {
	root, err := tree.Open(target)
	if err == nil {
		err = root.Refresh()
		root.Close()
	}
	if err == nil {
		return nil
	}
	_, _ = mount.Remove(context.WithoutCancel(ctx), target, true)
	return volume.Unreachable.Errorf("its root cannot be read (%v), so the secret is wrong or a server is down; check connAuth and the servers, or leave %s out to be told which",
		errors.Unwrap(err), confSanityCheck)
}

// conf returns all settings but the client's port. keep holds a text in memory, and returns a path to it.
func (c client) conf(ctx context.Context, keep func(text string) (string, error)) (conf, error) {
	settings := parseConf(c.server.Values[serverConf])
	var err error
	if secret := c.secret.Reveal(); secret != "" {
		settings[confNoAuth] = "false" // on 8.x it would win over the secret
		settings[confAuthFile], err = keep(secret)
	} else if !settings.on(confNoAuth) {
		err = volume.Refused.Errorf("no connAuth secret is set for this sysMgmtdHost; add one to the file of --%s or to the store's secrets, "+
			"or if its servers take none, set %s: true under %s", flagConnAuth, confNoAuth, fieldConf)
	}
	for _, key := range confFiles {
		if text := c.server.Values[key]; text != "" && err == nil {
			settings[key], err = keep(text)
		}
	}
	if err == nil {
		settings[keyHost.Name], err = resolve(ctx, c.host)
	}
	return settings, err
}

// resolve returns an address, since the module looks up no name.
func resolve(ctx context.Context, name string) (string, error) {
	addr, err := mount.Lookup(ctx, name)
	if err != nil {
		return "", volume.Unreachable.Errorf("the management server is unreachable: %w; check sysMgmtdHost and this host's DNS", err)
	}
	return addr.String(), nil
}

// memoryFiles are files that no disk ever holds, and that end with the process at the latest.
type memoryFiles []*os.File

func (m *memoryFiles) add(text string) (*os.File, error) {
	fd, err := unix.MemfdCreate(fsType, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot make a file in memory: %w", err)
	}
	f := os.NewFile(uintptr(fd), fsType)
	*m = append(*m, f)
	_, err = f.WriteString(text)
	return f, err
}

// ownPath returns the path at which this process, and the module during its mount(2), reads text.
func (m *memoryFiles) ownPath(text string) (string, error) {
	f, err := m.add(text)
	return descriptorPath(int(f.Fd())), err
}

// childPath returns the path at which a program that is given all the files reads text.
func (m *memoryFiles) childPath(text string) (string, error) {
	const firstExtra = 3
	_, err := m.add(text)
	return descriptorPath(firstExtra + len(*m) - 1), err
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (m *memoryFiles) close() {
	for _, f := range *m {
		_ = f.Close()
	}
}
