package beegfs

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const onCreate = config.InStore | config.InParameters

var (
	keyChunkSize = &config.Key{
		Name: "stripePattern/chunkSize", Places: onCreate, Recorded: true, Parse: parseChunkSize,
		Help: "How much of a file goes to one target before the next: a power of two from `64k` to `2g`. `512k`, `512Ki` and `524288` are the same.",
	}
	keyTargets = &config.Key{
		Name: "stripePattern/numTargets", Places: onCreate, Recorded: true, Parse: parseCount,
		Help: "How many storage targets each file is spread over.",
	}
	keyPool = &config.Key{
		Name: "stripePattern/storagePoolID", Places: onCreate, Recorded: true, Parse: parseCount,
		Help: "The number of the storage pool for the volume's files.",
	}

	patternFlags = []struct {
		key          *config.Key
		flag7, flag8 string
	}{{keyChunkSize, "--chunksize=", "--chunk-size="}, {keyTargets, "--numtargets=", "--num-targets="}, {keyPool, "--storagepoolid=", "--pool="}}

	sizePattern = regexp.MustCompile(`^([0-9]{1,10}) ?(?:([kmg])i?)?b?$`)
)

// parseChunkSize returns bytes, the one form that means the same to both versions' programs.
func parseChunkSize(text string) (string, error) {
	if m := sizePattern.FindStringSubmatch(strings.ToLower(text)); m != nil {
		size, _ := strconv.ParseUint(m[1], 10, 64)
		size <<= map[string]int{"k": 10, "m": 20, "g": 30}[m[2]]
		if bits.OnesCount64(size) == 1 && size >= 64<<10 && size <= 2<<30 {
			return strconv.FormatUint(size, 10), nil
		}
	}
	return "", errors.New("is not a power of two from 64k to 2g; write one such as 512k or 1m")
}

// parseCount takes 0 for "not set", as BeeGFS does.
func parseCount(text string) (string, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return "", errors.New("is not a number from 1 to 65535; write digits only")
	}
	return strings.TrimLeft(strconv.FormatUint(n, 10), "0"), nil
}

// setPattern is the one thing that takes a program: the module has no call that sets a folder's pattern.
func (c client) setPattern(ctx context.Context, data tree.Dir, values config.Values) error {
	if !values.Has(keyChunkSize) && !values.Has(keyTargets) && !values.Has(keyPool) {
		return nil
	}
	path, err := pathInFileSystem(data)
	if err != nil {
		return err
	}
	version8, command := slices.ContainsFunc(mountedClients(), mounted.version8), c.command7
	if version8 {
		command = c.command8
	}
	var files memoryFiles
	defer files.close()
	tool, err := command(ctx, &files)
	if err != nil {
		return err
	}
	for _, f := range patternFlags {
		flag := f.flag7
		if version8 {
			flag = f.flag8
		}
		if values.Has(f.key) {
			tool.Args = append(tool.Args, flag+values.Text(f.key))
		}
	}
	tool.Args, tool.Files = append(tool.Args, path), files
	_, err = tool.Run(ctx)
	if exit, ok := errors.AsType[*host.ExitError](err); ok {
		// The reason comes last, after any licence notice.
		said := strings.Join(strings.Fields(exit.Output), " ")
		return volume.Refused.Errorf("%s would not set the stripe pattern: %s; correct the stripePattern keys, or check that the plugin's network reaches the servers",
			tool.Name, said[max(0, len(said)-300):])
	}
	if err != nil {
		return fmt.Errorf("cannot set the stripe pattern: %w", err)
	}
	return nil
}

// pathInFileSystem spares the program our mounts, which it would not find from the host's root.
func pathInFileSystem(dir tree.Dir) (string, error) {
	path, err := os.Readlink(descriptorPath(dir.FD()))
	if err != nil {
		return "", err
	}
	under, err := mount.Describe(path)
	if err != nil {
		return "", err
	}
	return "/" + strings.TrimLeft(strings.TrimPrefix(path, under.Mountpoint), "/"), nil
}

func (c client) command7(ctx context.Context, files *memoryFiles) (host.Tool, error) {
	settings, err := c.conf(ctx, files.childPath)
	if err != nil {
		return host.Tool{}, err
	}
	path, err := files.childPath(settings.String())
	return host.Tool{Name: "beegfs-ctl", Args: []string{"--cfgFile=" + path, "--unmounted", "--setpattern"}}, err
}

func (c client) command8(_ context.Context, files *memoryFiles) (host.Tool, error) {
	// The name, not its address, is what the certificate is for.
	args := []string{"--mgmtd-addr=" + net.JoinHostPort(c.host, c.server.Values[fieldGRPCPort]), "--mount=none"}
	for _, file := range []struct{ text, with, without string }{
		{c.secret.Reveal(), "--auth-file=", "--auth-disable"},
		{c.server.Secrets.Reveal(keyTLSCert), "--tls-cert-file=", "--tls-disable"},
	} {
		if file.text == "" {
			args = append(args, file.without)
			continue
		}
		path, err := files.childPath(file.text)
		if err != nil {
			return host.Tool{}, err
		}
		args = append(args, file.with+path)
	}
	return host.Tool{Name: "beegfs", Args: append(args, "entry", "set")}, nil
}
