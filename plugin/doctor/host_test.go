package doctor

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/test/sandbox"
)

// files stands in for a host's /proc, /etc and programs.
type files map[string]string

func (f files) write(t *testing.T, root string) {
	t.Helper()
	for path, text := range f {
		require.NoError(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
		require.NoError(t, os.WriteFile(root+path, []byte(text), 0o600))
	}
}

func examineHost(t *testing.T, host Host) []Finding {
	t.Helper()
	return Examine(t.Context(), host, &status.Cluster{}, nil).Findings
}

func TestEachMissingModuleAndHelperIsNamedWithItsMend(t *testing.T) {
	const dep = "/lib/modules/6.1.0-9/modules.dep"
	for name, c := range map[string]struct {
		backend, options string
		before           files
		mend             string
		after            files
	}{
		"no nfs module": {"nfs", "", files{dep: "kernel/fs/nfsd/nfsd.ko:\n"},
			"apt-get install -y --reinstall linux-image-6.1.0-9 && modprobe nfs", files{"/proc/filesystems": "nodev\tnfs\n"}},
		"no cifs module on Ubuntu": {"smb", "", files{dep: "", "/etc/os-release": "ID=ubuntu\n"},
			"apt-get install -y --reinstall linux-modules-extra-6.1.0-9 && modprobe cifs", files{dep: "kernel/fs/smb/client/cifs.ko.zst:\n"}},
		"a barred module": {"smb", "", files{"/etc/modprobe.d/cis.conf": "# blacklist nfs\r\ninstall cifs /bin/false\r\n"},
			"modprobe --ignore-install cifs", files{"/proc/filesystems": "nodev\tcifs\n"}},
		"no statd on Red Hat": {"nfs", "NFSVERS=3,hard", files{"/usr/bin/dnf": "", "/run/systemd/system/x": ""},
			"dnf install -y nfs-utils && systemctl start rpc-statd", files{"/proc/7/comm": "rpc.statd\n"}},
		"statd stopped under a live mount": {"nfs", "", files{"/sbin/rpc.statd": "", "/proc/self/mountinfo": "9 1 0:5 / /m rw - nfs nas:/a rw,vers=3,local_lock=none\n"},
			"{ rpcinfo -p >/dev/null 2>&1 || rpcbind; } && rpc.statd", files{"/proc/7/comm": "rpc.statd\n"}},
		"gssd stopped": {"nfs", "vers=4.2,sec=krb5p", files{"/usr/sbin/rpc.gssd": "", "/etc/krb5.keytab": "", "/run/systemd/system/x": ""},
			"systemctl start rpc-gssd", files{"/proc/7/comm": "rpc.gssd\n"}},
		"no keytab": {"nfs", "sec=krb5", files{"/usr/sbin/rpc.gssd": ""},
			"# put this host's own /etc/krb5.keytab in place, then run `pannier doctor` again", files{"/proc/7/comm": "rpc.gssd\n"}},
		"no cifs.upcall": {"smb", "sec=krb5", files{"/sbin/request-key": ""},
			"apt-get install -y --reinstall cifs-utils", files{"/usr/sbin/cifs.upcall": ""}},
		"NFS 3 without locks needs nothing": {backend: "nfs", options: "vers=3,nolock"},
		"NFS 4 needs nothing":               {backend: "nfs", options: "vers=4.2"},
		"local needs nothing":               {backend: "local", before: files{dep: ""}},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			files{
				"/proc/sys/kernel/osrelease": "6.1.0-9\n", "/proc/filesystems": "\text4\nnodev\tnfsd\n", "/proc/self/mountinfo": "",
				dep: "kernel/fs/nfs/nfs.ko:\nkernel/fs/smb/client/cifs.ko.xz:\n",
			}.write(t, root)
			c.before.write(t, root)
			host := Host{Root: root, Backend: c.backend, Stores: func(context.Context) ([]ConfiguredStore, error) {
				return []ConfiguredStore{{volume.Health{Store: "nas", State: volume.Passing}, strings.Split(c.options, ",")}}, nil
			}}
			if findings := examineHost(t, host); c.mend != "" {
				require.Len(t, findings, 1)
				require.Equal(t, c.mend, findings[0].Mend)
			}
			c.after.write(t, root)
			require.Empty(t, examineHost(t, host))
		})
	}
}

func TestAPrivateMountIsFoundAndItsMendSharesIt(t *testing.T) {
	root, dir := t.TempDir(), filepath.Join(sandbox.TempDir(t), "it's $HOME")
	require.NoError(t, os.Symlink("/proc", root+"/proc"))
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, unix.Mount("data", dir, "tmpfs", 0, ""))
	require.NoError(t, unix.Mount("", dir, "", unix.MS_PRIVATE, ""))
	host := Host{Root: root, Backend: "local", DataDir: dir + "/not/made/yet", NomadDataDir: "/var/lib/nomad"}
	require.Empty(t, examineHost(t, host), "without containers, propagation does not matter")

	files{"/usr/bin/podman": ""}.write(t, root)
	findings := examineHost(t, host)
	require.Len(t, findings, 1)
	require.Equal(t, Propagation, findings[0].Check)
	out, err := exec.Command("sh", "-c", findings[0].Mend).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Empty(t, examineHost(t, host))
}

func TestNomadsDataDirIsTooLongExactlyWhenNoSocketFits(t *testing.T) {
	base := sandbox.TempDir(t)
	for _, length := range []int{42, 43} {
		dir := base + "/" + strings.Repeat("d", length-len(base)-1)
		const alloc = "00000000-1111-2222-3333-444444444444"
		socketDir := dir + "/client/csi/plugins/" + alloc
		require.NoError(t, os.MkdirAll(socketDir, 0o755))
		socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		require.NoError(t, err)
		fits := unix.Bind(socket, &unix.SockaddrUnix{Name: socketDir + "/csi.sock"}) == nil
		require.NoError(t, unix.Close(socket))
		require.Equal(t, length == 42, fits)

		root := t.TempDir()
		files{dir + "/client/state.db": "", "/proc/self/mountinfo": "9 1 0:5 / " + dir + "/alloc/" + alloc + "/plugin/secrets rw - tmpfs tmpfs rw\n"}.write(t, root)
		for _, given := range []string{"", dir + "/"} {
			require.Equal(t, fits, len(examineHost(t, Host{Root: root, NomadDataDir: given})) == 0)
		}
	}
}

func TestAnyNameStaysOneWordInAMend(t *testing.T) {
	for _, word := range []string{"", "db[0]", "it's", `a"b\`, "$(id) `id` $HOME", "a;b|c&d>e", "*", "~", "#x", "two\nlines", "é"} {
		out, err := exec.Command("sh", "-c", command("printf", "<%s>", word)).Output()
		require.NoError(t, err)
		require.Equal(t, "<"+word+">", string(out))
	}
}
