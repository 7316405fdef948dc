package proof

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

// scenario is a call that changes something.
type scenario struct {
	name    string
	prepare func(*plugin) trial
	// wipes says that it begins with no store at all.
	wipes       bool
	needsShared bool
	// growsFileSystem needs CAP_SYS_RESOURCE on a disk, which a host of tests may lack and the guest has.
	growsFileSystem bool
}

// scenarios returns those that can run on the store.
func (s storage) scenarios() []scenario {
	return slices.DeleteFunc(slices.Clone(scenarios), func(sc scenario) bool {
		return sc.needsShared && !s.shared || s.backend == image.backend && sc.growsFileSystem != s.emulated
	})
}

// trial is one run of a scenario, ready for its call.
type trial struct {
	p *plugin
	// Either call is made, or command is run.
	call    func() error
	command []string
	// recover follows a failure, in place of the same call again. It may be nil, like meanwhile.
	recover func() error
	// meanwhile checks what must hold whether the call worked or not.
	meanwhile func()
	// check follows a success, and deletes all that the trial has made.
	check func()
}

var scenarios = []scenario{
	{name: "FirstCreate", prepare: creatingFirst, wipes: true},
	{name: "Create", prepare: creating},
	{name: "Clone", prepare: func(p *plugin) trial { return copying(p, false) }},
	{name: "RestoreSnapshot", prepare: func(p *plugin) trial { return copying(p, true) }},
	{name: "Snapshot", prepare: snapshotting},
	{name: "Expand", prepare: expanding, growsFileSystem: true},
	{name: "FirstMount", prepare: mountingFirst},
	{name: "Mount", prepare: mounting},
	{name: "MountThatIsGivenUp", prepare: givingUp},
	{name: "Unmount", prepare: unmounting},
	{name: "Delete", prepare: deleting},
	{name: "DeleteInUse", prepare: deletingInUse},
	{name: "DeleteSnapshot", prepare: deletingSnapshot},
	{name: "TrashRestore", prepare: undeleting},
	{name: "TrashPurge", prepare: purging},
	{name: "Release", prepare: releasing, needsShared: true},
}

// supervised makes the call between attach and detach.
func (tr trial) supervised(attach func(pid int), detach func()) error {
	if tr.command == nil {
		attach(tr.p.pid())
		defer detach()
		return tr.call()
	}
	held := *tr.p
	held.shell = "read -r _"
	cmd := held.command(tr.command...)
	return runHeld(tr.p.w, cmd, attach, detach)
}

// runHeld runs a command that waits for a line of input before it begins.
func runHeld(w *world, cmd *exec.Cmd, attach func(pid int), detach func()) error {
	input, err := cmd.StdinPipe()
	require.NoError(w, err)
	complaints, err := cmd.StderrPipe()
	require.NoError(w, err)
	require.NoError(w, cmd.Start())
	attach(cmd.Process.Pid)
	fmt.Fprintln(input)
	text, _ := io.ReadAll(complaints) // it ends with the process
	detach()
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, text)
	}
	return nil
}

func (tr trial) repeat() error {
	switch {
	case tr.recover != nil:
		return tr.recover()
	case tr.command != nil:
		tr.p.run(tr.command...)
		return nil
	}
	return tr.call()
}

// added returns the keys that now has and before had not.
func added[V int64 | bool](before, now map[string]V) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(now)), func(id string) bool {
		_, old := before[id]
		return old
	})
}

// making is a create whose volume, from the moment that it is listed, has that content and keeps its ID.
func making(p *plugin, o order, content []string, cleanUp func()) trial {
	before := p.volumes()
	var v volume
	var early []string
	return trial{
		p: p,
		call: func() (err error) {
			v, err = p.create(o)
			return err
		},
		meanwhile: func() {
			early = added(before, p.volumes())
			for _, id := range early {
				require.Equal(p.w, content, p.contentOf(volume{o, id}), "a volume is listed before it is whole")
			}
		},
		check: func() {
			require.Equal(p.w, []string{v.id}, added(before, p.volumes()))
			require.Subset(p.w, []string{v.id}, early)
			require.Equal(p.w, content, p.contentOf(v))
			require.NoError(p.w, p.delete(v.id))
			cleanUp()
		},
	}
}

func creating(p *plugin) trial {
	o := order{name: p.w.newName("new"), parameters: map[string]string{"onDelete": "purge", "uid": "1000", "gid": "1001", "mode": "0750"}}
	return making(p, o, []string{". 40750 1000:1001"}, func() {})
}

func creatingFirst(p *plugin) trial {
	p.kill()
	require.NoError(p.w, sandbox.RemoveAll(p.path("data")))
	for _, path := range p.w.glob(p.w.base, "*") {
		require.NoError(p.w, os.RemoveAll(path))
	}
	if p.w.nfsVersion != "" {
		require.NoError(p.w, os.RemoveAll(p.w.base))
	}
	p.start()
	return creating(p)
}

func copying(p *plugin, throughSnapshot bool) trial {
	source, content := p.filled(order{name: p.w.newName("source")})
	o := order{name: p.w.newName("copy"), cloneOf: source.id}
	if throughSnapshot {
		o.snapshot = p.mustSnapshot(source)
	}
	return making(p, o, content, func() {
		if throughSnapshot {
			require.Equal(p.w, content, p.contentOfSnapshot(o.snapshot))
			require.NoError(p.w, p.deleteSnapshot(o.snapshot))
		}
		p.checkAndDelete(source, content)
	})
}

func (p *plugin) mustSnapshot(v volume) string {
	p.w.Helper()
	id, err := p.snapshot(v.id, p.w.newName("snapshot"), purged)
	require.NoError(p.w, err)
	return id
}

func (p *plugin) checkAndDelete(v volume, content []string) {
	p.w.Helper()
	require.Equal(p.w, content, p.contentOf(v))
	require.NoError(p.w, p.delete(v.id))
}

// snapshotting copies a volume that is mounted, and whose task must be able to go on writing.
func snapshotting(p *plugin) trial {
	source, content := p.filled(order{name: p.w.newName("source")})
	c, name := p.mustMount(source), p.w.newName("snapshot")
	var id string
	return trial{
		p: p,
		call: func() (err error) {
			id, err = p.snapshot(source.id, name, purged)
			return err
		},
		meanwhile: func() {
			for id, ready := range p.snapshots() {
				if ready {
					require.Equal(p.w, content, p.contentOfSnapshot(id), "a snapshot is ready before it is whole")
				}
			}
		},
		check: func() {
			require.Equal(p.w, map[string]bool{id: true}, p.snapshots())
			c.requireWritable()
			require.NoError(p.w, c.unmount())
			p.checkAndDelete(source, content)
			require.Equal(p.w, content, p.contentOfSnapshot(id))
			require.NoError(p.w, p.deleteSnapshot(id))
		},
	}
}

func expanding(p *plugin) trial {
	const grown = 4 * volumeSize
	v, content := p.filled(order{name: p.w.newName("small")})
	c := p.mustMount(v)
	return trial{
		p:         p,
		call:      func() error { return p.expand(v.id, grown, c) },
		meanwhile: func() { require.Contains(p.w, []int64{volumeSize, grown}, p.volumes()[v.id]) },
		check: func() {
			require.EqualValues(p.w, grown, p.volumes()[v.id])
			var room unix.Statfs_t
			require.NoError(p.w, unix.Statfs(c.target, &room))
			require.Greater(p.w, int64(room.Blocks)*room.Bsize, int64(grown/2))
			require.NoError(p.w, c.unmount())
			p.checkAndDelete(v, content)
		},
	}
}

func (c *claim) requireWritable() {
	w, path := c.node.w, filepath.Join(c.target, "written")
	w.Helper()
	written := make(chan error, 1)
	go func() { written <- errors.Join(os.WriteFile(path, []byte("x"), 0o600), os.Remove(path)) }()
	select {
	case err := <-written:
		require.NoError(w, err)
	case <-time.After(*patience):
		_ = exec.Command("fsfreeze", "--unfreeze", c.target).Run() // or the test's own process could never end
		require.Fail(w, "the volume is left frozen")
	}
}

// requireGuarded checks that the volume cannot be deleted if it is mounted.
func (c *claim) requireGuarded() {
	if w := c.node.w; len(w.mountsBelow(c.target)) > 0 {
		require.ErrorContains(w, c.node.delete(c.id), "in use")
	}
}

func mountingWith(p *plugin, v volume, content []string) trial {
	c := p.claim(v, false)
	return trial{p: p, call: c.mount, meanwhile: c.requireGuarded, check: func() {
		require.Len(p.w, p.w.mountsBelow(c.target), 1)
		c.requireGuarded()
		c.requireWritable()
		require.Equal(p.w, content, p.w.describe(c.target))
		require.NoError(p.w, c.unmount())
		p.checkAndDelete(v, content)
	}}
}

// mountingFirst is the mount that formats a disk.
func mountingFirst(p *plugin) trial {
	return mountingWith(p, p.mustCreate(order{name: p.w.newName("empty")}), []string{". 40777 0:0"})
}

func mounting(p *plugin) trial {
	v, content := p.filled(order{name: p.w.newName("full")})
	return mountingWith(p, v, content)
}

// givingUp does as Nomad does, which never repeats a mount but cleans up after it.
func givingUp(p *plugin) trial {
	v, content := p.filled(order{name: p.w.newName("full")})
	c := p.claim(v, false)
	return trial{p: p, call: c.mount, recover: c.unmount, check: func() {
		require.NoError(p.w, c.unmount())
		require.NoDirExists(p.w, c.target)
		p.checkAndDelete(v, content)
	}}
}

func unmounting(p *plugin) trial {
	c := p.mustMount(p.mustCreate(order{name: p.w.newName("used")}))
	p.w.fillSample(c.target, c.name)
	if p.w.backend == image.backend { // a sparse disk whose store fills up keeps only what was synced
		require.NoError(p.w, syncFileSystem(c.target))
	}
	content := p.w.describe(c.target)
	return trial{p: p, call: c.unmount, meanwhile: c.requireGuarded, check: func() {
		require.NoDirExists(p.w, c.target)
		p.checkAndDelete(c.volume, content)
	}}
}

// kept leaves a deleted volume in the trash.
var kept = map[string]string{"onDelete": "trash"}

func deleting(p *plugin) trial {
	v, content := p.filled(order{name: p.w.newName("doomed"), parameters: kept})
	return trial{p: p, call: func() error { return p.delete(v.id) }, check: func() {
		require.NotContains(p.w, p.volumes(), v.id)
		p.run("trash", "restore", v.id)
		p.checkAndDelete(v, content)
		p.run("trash", "purge", v.id)
	}}
}

// deletingInUse has worked once it is refused.
func deletingInUse(p *plugin) trial {
	v, content := p.filled(order{name: p.w.newName("used")})
	c := p.mustMount(v)
	call := func() error {
		err := p.delete(v.id)
		require.Error(p.w, err, "a mounted volume was deleted")
		if strings.Contains(err.Error(), "in use") {
			return nil
		}
		return err
	}
	return trial{p: p, call: call, check: func() {
		c.requireGuarded()
		require.Equal(p.w, content, p.w.describe(c.target))
		require.NoError(p.w, c.unmount())
		p.checkAndDelete(v, content)
	}}
}

func deletingSnapshot(p *plugin) trial {
	v, content := p.filled(order{name: p.w.newName("source")})
	id, err := p.snapshot(v.id, p.w.newName("doomed"), kept)
	require.NoError(p.w, err)
	return trial{p: p, call: func() error { return p.deleteSnapshot(id) }, check: func() {
		require.Empty(p.w, p.snapshots())
		p.checkAndDelete(v, content)
		p.run("trash", "restore", id)
		require.Equal(p.w, content, p.contentOfSnapshot(id))
		require.NoError(p.w, p.deleteSnapshot(id))
		p.run("trash", "purge", id)
	}}
}

func (p *plugin) trashed() (volume, []string) {
	v, content := p.filled(order{name: p.w.newName("deleted"), parameters: kept})
	require.NoError(p.w, p.delete(v.id))
	return v, content
}

func (p *plugin) inTrash(id string) bool { return strings.Contains(p.run("trash", "list"), id) }

func undeleting(p *plugin) trial {
	v, content := p.trashed()
	command := []string{"trash", "restore", v.id}
	again := func() error {
		if p.inTrash(v.id) {
			p.run(command...)
		}
		return nil
	}
	return trial{p: p, command: command, recover: again, check: func() {
		p.checkAndDelete(v, content)
		p.run("trash", "purge", v.id)
	}}
}

func purging(p *plugin) trial {
	v, content := p.trashed()
	whole := func() {
		if p.inTrash(v.id) {
			p.run("trash", "restore", v.id)
			p.checkAndDelete(v, content)
		}
	}
	return trial{p: p, command: []string{"trash", "purge", "--all"}, meanwhile: whole, check: func() {
		require.False(p.w, p.inTrash(v.id))
	}}
}

func releasing(p *plugin) trial {
	v, content := p.filled(order{name: p.w.newName("held")})
	gone := p.w.start(p.w.newName("gone"))
	gone.mustMount(v)
	gone.powerOff()
	require.NoError(p.w, sandbox.RemoveAll(gone.path("")))
	p.w.plugins = p.w.plugins[:1]
	return trial{p: p, command: []string{"release", "--force", gone.name}, check: func() { p.checkAndDelete(v, content) }}
}
