package lustre

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
)

const (
	trialName = "trial"
	// A trial writes up to 8 MiB past a limit of 1 KiB, slowly enough for the limit to reach every server.
	trialBlock  = 256 << 10
	trialBlocks = 32
	trialPause  = 50 * time.Millisecond
	// findingLasts is how long the outcome is taken to hold for a file system.
	findingLasts = 5 * time.Minute
)

type finding struct {
	sync.Mutex
	at       time.Time
	enforced bool
}

var findings = struct {
	sync.Mutex
	byFileSystem map[string]*finding
}{byFileSystem: map[string]*finding{}}

// enforces tries a write, because with enforcement off every question that a client can ask gets the usual answer.
func (p projects) enforces(home tree.Dir, project uint32) (bool, error) {
	findings.Lock()
	f := cmp.Or(findings.byFileSystem[p.fileSystem], &finding{})
	findings.byFileSystem[p.fileSystem] = f
	findings.Unlock()

	f.Lock()
	defer f.Unlock()
	if time.Since(f.at) > findingLasts {
		enforced, err := try(home, project)
		if err != nil {
			return false, explainQuota(err)
		}
		f.at, f.enforced = time.Now(), enforced
	}
	return f.enforced, nil
}

func try(home tree.Dir, project uint32) (enforced bool, err error) {
	dir, err := home.MkdirOpen(trialName, 0o700)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	if err := assignFolder(dir, project); err != nil {
		return false, err
	}
	f, err := dir.OpenFile(trialName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return false, err
	}
	if err = setLimit(home, project, 1); err == nil {
		done := make(chan error)
		go func() { done <- overfill(f) }()
		if err = <-done; errors.Is(err, unix.EDQUOT) {
			enforced, err = true, nil
		}
	}
	// A removed file would count against the new volume for some seconds, and a truncated one does not.
	err = cmp.Or(err, f.Truncate(0))
	_ = f.Close() // it may repeat the refusal
	return enforced, cmp.Or(err, dir.Unlink(trialName), home.Rmdir(trialName))
}

// overfill writes as a task does, without CAP_SYS_RESOURCE, which passes any limit. Its thread ends with its goroutine.
func overfill(f *os.File) error {
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective &^= 1 << unix.CAP_SYS_RESOURCE
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	block := make([]byte, trialBlock)
	for range trialBlocks {
		_, _ = rand.Read(block) // a server that compresses would not count zeros
		if _, err := f.Write(block); err != nil {
			return err
		}
		if err := flush(f); err != nil {
			return err
		}
		time.Sleep(trialPause)
	}
	return nil
}
