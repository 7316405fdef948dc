package beegfs

import (
	"errors"
	"io"
	"os"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var errPortTaken = volume.Refused.Errorf("each of the %d UDP ports that were tried for the client is taken; free some between %d and %d",
	portTries, firstPort, firstPort+portCount-1)

// withCause calls the module, whose every failure is ECANCELED, and finds the reason in the kernel's log. The module
// marks each line with the calling thread's name and number. The number is not the one that a container sees, so the
// thread gets a name of its own.
func withCause(address string, call func() error) error {
	log, logErr := unix.Open(mount.KernelFile("/dev/kmsg"), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if logErr == nil {
		defer unix.Close(log)
		_, logErr = unix.Seek(log, 0, io.SeekEnd)
	}
	thread := "pannier-" + volume.Token()[:7]
	err := asThread(thread, call)
	switch {
	case !errors.Is(err, unix.ECANCELED):
		return err
	case logErr != nil:
		return volume.Refused.Errorf("the client gave up, and /dev/kmsg cannot be read to learn why (%v); see `dmesg` on the host, or run the plugin with `privileged = true`", logErr)
	}
	return cause(readRecords(log), thread, address)
}

func asThread(name string, call func() error) error {
	const comm = "/proc/thread-self/comm"
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	usual, err := os.ReadFile(comm)
	if err == nil {
		err = os.WriteFile(comm, []byte(name), 0)
	}
	if err != nil {
		return err
	}
	defer func() { _ = os.WriteFile(comm, []byte(strings.TrimSpace(string(usual))), 0) }()
	return call()
}

func readRecords(log int) string {
	var text strings.Builder
	record := make([]byte, 8192)
	for {
		n, err := unix.Read(log, record)
		if errors.Is(err, unix.EPIPE) {
			continue // some were overwritten
		}
		if n <= 0 {
			return text.String()
		}
		text.Write(record[:n])
	}
}

var invalidKey = regexp.MustCompile(`The config argument '([^']*)' is invalid`)

func cause(log, thread, address string) error {
	var own []string
	hungUp := false
	for line := range strings.Lines(log) {
		if _, rest, ours := strings.Cut(line, "beegfs: "+thread+"("); ours {
			_, message, _ := strings.Cut(rest, "): ")
			own = append(own, strings.TrimSpace(message))
		}
		// One of the client's own threads says this.
		hungUp = hungUp || strings.Contains(line, "Receive failed from beegfs-mgmtd") && strings.Contains(line, address)
	}
	said := strings.Join(own, " ")
	has := func(text string) bool { return strings.Contains(said, text) }
	switch key := invalidKey.FindStringSubmatch(said); {
	case key != nil:
		return volume.Refused.Errorf("this host's module does not take the key %q, or its value; correct it under %s or in the client conf template", key[1], fieldConf)
	case has("Binding UDP socket to port"):
		return errPortTaken
	case has("Auth file is empty or too small"):
		return volume.Refused.Errorf("the secret has fewer than the %d bytes that BeeGFS needs; check the file that %s names", leastSecret, confAuthFile)
	case has("Couldn't find any usable NIC"):
		return volume.Refused.Errorf("this host has no network interface that the client may use; check connInterfaces in the plugin's config")
	case has("user-space helper daemon failed"):
		return volume.Unsupported.Errorf("beegfs-helperd is down on this host, or has another secret; run `systemctl start beegfs-helperd`, with %s = true in its conf", confNoAuth)
	case has("Waiting for management server initialization timed out"):
		return volume.Unreachable.Errorf("the management server is unreachable; check that beegfs-mgmtd is up at %s, and that TCP and UDP pass both ways", address)
	case has("Retrieval of root directory entry failed") && hungUp:
		return volume.Denied.Errorf("the management server rejects the secret; check connAuth against its connAuthFile, " +
			"bearing in mind that encoding raw adds a newline and base64 does not")
	case has("Retrieval of root directory entry failed"):
		return volume.Unreachable.Errorf("the metadata server is unreachable; check that beegfs-meta is up and registered, and that connAuth is right")
	case has("Retrieval of storage server free space info failed"):
		return volume.Unreachable.Errorf("a storage server is unreachable; check that each beegfs-storage is up and registered")
	}
	return volume.Refused.Errorf("the client gave up, saying %q; see `dmesg` on the host, and beegfs-helperd's log if logType sends it there", said[max(0, len(said)-300):])
}
