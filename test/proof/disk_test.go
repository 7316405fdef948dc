package proof

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// onExt4 puts the store on a file system of its own.
func (w *world) onExt4() {
	file := filepath.Join(w.dir, "disk")
	for _, args := range [][]string{{"mkfs.ext4", "-q", "-m0", "-N600", file, "96M"}, {"mount", "-o", "loop", file, w.base}} {
		out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
		require.NoError(w, err, "%s", out)
	}
	require.NoError(w, os.Remove(filepath.Join(w.base, "lost+found")))
}

// hardships are states of a real file system, where faults are a tracer's pretence.
var hardships = map[string]func(w *world) (mend func()){
	"NoBlocks": func(w *world) func() {
		f, err := os.Create(filepath.Join(w.base, "ballast"))
		require.NoError(w, err)
		defer f.Close()
		require.NoError(w, w.syncStore())
		for at, size := int64(0), int64(64*mebibyte); size >= 1024; {
			if unix.Fallocate(int(f.Fd()), 0, at, size) == nil {
				at += size
			} else {
				size /= 2
			}
		}
		return func() { require.NoError(w, errors.Join(os.Remove(f.Name()), w.syncStore())) }
	},
	"NoInodes": func(w *world) func() {
		ballast := filepath.Join(w.base, "ballast")
		err := os.Mkdir(ballast, 0o700)
		for i := 0; err == nil; i++ {
			err = os.WriteFile(filepath.Join(ballast, fmt.Sprint(i)), nil, 0o600)
		}
		require.ErrorIs(w, err, unix.ENOSPC)
		return func() { require.NoError(w, os.RemoveAll(ballast)) }
	},
	"ReadOnly": func(w *world) func() {
		// Covering it spares the files that are open, as a file server's switch to read-only does.
		require.NoError(w, unix.Mount(w.base, w.base, "", unix.MS_BIND, ""))
		require.NoError(w, unix.Mount("", w.base, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
		return func() { require.NoError(w, unix.Unmount(w.base, unix.MNT_DETACH)) }
	},
}

func (w *world) syncStore() error { return syncFileSystem(w.base) }

func syncFileSystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

func TestAFullOrReadOnlyStoreLosesNothingAndSaysWhatToMend(t *testing.T) {
	for _, s := range []storage{local, image} {
		for name, impose := range hardships {
			t.Run(s.backend+"/"+name, func(t *testing.T) {
				w := newWorld(t, s)
				w.onExt4()
				p := w.start("node")
				refused := 0
				for _, sc := range s.scenarios() {
					if sc.wipes {
						continue
					}
					tr := sc.prepare(p)
					mend := impose(w)
					err := tr.supervised(func(int) {}, func() {})
					mend()
					if tr.meanwhile != nil {
						tr.meanwhile()
					}
					if err != nil {
						refused++
						require.Regexp(t, "make room|must be writable", err.Error(), sc.name)
						require.NoError(t, tr.repeat(), sc.name)
					}
					tr.check()
				}
				require.Positive(t, refused)
				for _, left := range []string{"volumes", "snapshots"} {
					require.Empty(t, w.glob(w.base, left, "*/*"))
				}
			})
		}
	}
}
