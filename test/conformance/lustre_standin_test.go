package conformance

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A stand-in for Lustre's client and for lctl, which answers as 2.17.57 does. It keeps a folder's project and layout
// in attributes, and knows nothing of stripes, df, or any write but the plugin's own trial. In its folder:
//
//	fs/<name>      the file system of that name, or a link to it
//	limits/<id>    a project's limit in KiB
//	state/<word>   how things stand: nomodule, down, unenforced, unaccounted, striped (folders), or before2.15
//	calls          a line for each mount and each run of lctl
func init() {
	standIns["mount.lustre"] = func(dir string, args []string) int { return int(fakeLustre(dir).mount(args[2], args[4])) }
	standIns["lustre-client"] = func(dir string, args []string) int { return int(fakeLustre(dir).answer(args[0], args[1])) }
	standIns["lctl"] = func(dir string, args []string) int { return int(fakeLustre(dir).lctl(args)) }
}

const (
	fakeServer       = "192.0.2.1@tcp"
	fakeLayout       = "trusted.standin.lov"
	projectAttribute = "trusted.projid"
	fakeInstance     = "ffff8e3c9c86d000"
	// The stand-in's programs are handed their file as this descriptor.
	fakeFile = "/proc/self/fd/3"
)

type (
	fakeLustre    string
	lustreStandIn struct{ group } // what needs servers in a chosen state
)

func TestLustreOnAStandIn(t *testing.T) {
	t.Parallel()
	run(t, standInLustre, everyStore{}, sharedStore{}, posixStore{}, stalledStore{}, lustreStandIn{}, lustreStore{
		layoutAttribute: fakeLayout, pool: "fast",
		project: func(_ *rig, path string) string { return projectOf(path) },
		limit:   func(r *rig, project string) int { return int(r.fakeLustre().limit(project)) },
	})
}

var standInLustre = backend{
	kind: "lustre",
	// Each question to the stand-in starts a program.
	emulated: true,
	newStore: func(r *rig) store {
		root := r.fakeLustre().path("fs", "testfs")
		require.NoError(r, os.MkdirAll(root, 0o755))
		return lustreAt(fakeServer+":/testfs", root, r.newDir(root))
	},
	stallable: func(r *rig) (store, store, func() func()) {
		disk, _, stall := local(true).stallable(r)
		require.NoError(r, os.Symlink(disk.root, r.fakeLustre().path("fs", "slow")))
		return lustreAt(fakeServer+":/slow", disk.root, disk.root), r.newStore(r), stall
	},
}

func (r *rig) fakeLustre() fakeLustre { return fakeLustre(r.useStandIn("lustre-client", "lctl")) }

func (f fakeLustre) path(parts ...string) string {
	return filepath.Join(string(f), filepath.Join(parts...))
}

func (f fakeLustre) is(state string) bool {
	_, err := os.Stat(f.path("state", state))
	return err == nil
}

func (f fakeLustre) note(call string) {
	file, err := os.OpenFile(f.path("calls"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	orPanic(err)
	defer file.Close()
	fmt.Fprintln(file, call)
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}

var clientOption = regexp.MustCompile(`^((no|local)?flock|(no)?(user_xattr|lazystatfs|checksum|encrypt)|network=tcp[0-9]*)$`)

func (f fakeLustre) mount(target, data string) unix.Errno {
	f.note("mount " + data)
	options, device, found := strings.Cut(","+data, ",device=")
	servers, name, _ := strings.Cut(device, ":/")
	nids := strings.FieldsFunc(servers, func(r rune) bool { return r == ':' || r == ',' })
	notNumeric := func(nid string) bool {
		address, _, _ := strings.Cut(nid, "@")
		_, err := netip.ParseAddr(address)
		return err != nil
	}
	switch {
	case f.is("nomodule") || !found:
		return unix.ENODEV
	case slices.ContainsFunc(nids, notNumeric) || !slices.ContainsFunc(nids, func(nid string) bool { return !strings.HasSuffix(nid, "@tcp7") }):
		return unix.EINVAL
	case f.is("down"):
		return unix.ESHUTDOWN
	case slices.ContainsFunc(strings.Split(options, ",")[1:], func(option string) bool { return !clientOption.MatchString(option) }):
		return unix.EINVAL
	}
	errno, _ := unix.Mount(f.path("fs", name), target, "", unix.MS_BIND, "").(unix.Errno) //nolint:errorlint // it is the bare number
	return errno
}

func (f fakeLustre) lctl(args []string) unix.Errno {
	f.note("lctl " + strings.Join(args, " "))
	name, value, _ := strings.Cut(args[1], "=")
	errno := unix.ENOENT
	if known := regexp.MustCompile(`\.testfs-\*` + fakeInstance + `\.(pcc|checksums|lru_max_age)$`); args[0] == "set_param" && known.MatchString(name) {
		errno = 0
	}
	if words := strings.Fields(value); errno == 0 && words[0] == "add" {
		if _, err := os.Stat(words[1]); err != nil {
			errno = unix.ENOENT
		} else if !strings.Contains(value, "id=") {
			errno = unix.EINVAL
		}
	}
	if errno != 0 {
		fmt.Printf("error: set_param: setting '%s': %v\n", name, errno)
	}
	return errno
}

func projectOf(path string) string {
	value := make([]byte, 16)
	if n, err := unix.Getxattr(path, projectAttribute, value); err == nil {
		return string(value[:n])
	}
	return "0"
}

func (f fakeLustre) limit(project string) uint64 {
	text, _ := os.ReadFile(f.path("limits", project)) // no file, no limit
	kibibytes, _ := strconv.ParseUint(string(text), 10, 64)
	return kibibytes
}

// usage counts the project's files and folders, and all that is in those.
func (f fakeLustre) usage(project string) (files, bytes uint64) {
	all := func(entry fs.DirEntry) bool {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			bytes += uint64(info.Size())
		}
		return true
	}
	for _, dir := range find(f.path("fs"), fs.DirEntry.IsDir) {
		if projectOf(dir) == project {
			files += uint64(len(find(dir, all)))
			if f.is("striped") {
				files += 2
			}
		}
	}
	for _, file := range find(f.path("fs"), func(entry fs.DirEntry) bool { return entry.Type().IsRegular() }) {
		if projectOf(file) == project {
			files++
		}
	}
	return files, bytes
}

// answer takes its numbers and offsets from Lustre's headers, and not from the plugin.
func (f fakeLustre) answer(request, thread string) unix.Errno {
	data, err := io.ReadAll(os.Stdin)
	orPanic(err)
	defer func() { _, _ = os.Stdout.Write(data) }()
	order := binary.NativeEndian
	switch request {
	case "0x801c581f": // FS_IOC_FSGETXATTR
		project, _ := strconv.ParseUint(projectOf(fakeFile), 10, 32)
		order.PutUint32(data[12:], uint32(project))
	case "0x401c5820": // FS_IOC_FSSETXATTR
		info, err := os.Stat(fakeFile)
		orPanic(err)
		if inherits := order.Uint32(data)&0x200 != 0; inherits != info.IsDir() || order.Uint32(data[12:]) == 1<<32-1 {
			return unix.EINVAL
		}
		orPanic(unix.Setxattr(fakeFile, projectAttribute, fmt.Append(nil, order.Uint32(data[12:])), 0))
	case "0x8080667f", "0xc0086683": // OBD_IOC_GETDTNAME, and OBD_IOC_GETNAME_OLD
		if request == "0x8080667f" && f.is("before2.15") {
			return unix.ENOTTY
		}
		copy(data, "testfs-clilov-"+fakeInstance)
	case "0xc0b066a2": // OBD_IOC_QUOTACTL
		return f.quota(data)
	case "flush":
		return f.flush(thread)
	default:
		return unix.ENOTTY
	}
	return 0
}

func (f fakeLustre) quota(data []byte) unix.Errno {
	order := binary.NativeEndian
	command, project := order.Uint32(data), fmt.Sprint(order.Uint32(data[8:]))
	switch {
	case command == 0x800011 && strings.TrimRight(string(data[176:]), "\x00") == "fast":
	case command == 0x800011:
		return unix.ENOENT
	case command == 0x800015 && f.is("before2.15"):
		return unix.EFAULT
	case f.is("unaccounted"), order.Uint32(data[4:]) != 2:
		return unix.EOPNOTSUPP
	case command == 0x800007:
		files, bytes := f.usage(project)
		order.PutUint64(data[48:], f.limit(project))
		order.PutUint64(data[64:], bytes)
		order.PutUint64(data[88:], files)
	case command == 0x800008 && order.Uint32(data[112:]) == 1:
		orPanic(os.MkdirAll(f.path("limits"), 0o755))
		orPanic(os.WriteFile(f.path("limits", project), fmt.Append(nil, order.Uint64(data[48:])), 0o644))
	case command == 0x800015:
		orPanic(os.RemoveAll(f.path("limits", project)))
	default:
		return unix.EOPNOTSUPP
	}
	return 0
}

// flush lets a write overshoot by a mebibyte, and a writer with CAP_SYS_RESOURCE by any amount.
func (f fakeLustre) flush(thread string) unix.Errno {
	tid, err := strconv.ParseInt(thread, 10, 32)
	orPanic(err)
	var sets [2]unix.CapUserData
	orPanic(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(tid)}, &sets[0]))
	var file unix.Stat_t
	orPanic(unix.Stat(fakeFile, &file))
	path, err := os.Readlink(fakeFile)
	orPanic(err)
	limit := f.limit(projectOf(filepath.Dir(path))) << 10
	if limit > 0 && uint64(file.Size) > limit+mebibyte && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 && !f.is("unenforced") {
		return unix.EDQUOT
	}
	return 0
}
