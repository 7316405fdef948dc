package proof

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/tree"
	domain "github.com/pannier-csi/pannier/plugin/volume"
)

// capped has the kernel end a process that takes more than 512 MiB, or 20 s of processor time, which unlike the
// clock's time does not depend on what else the machine is doing.
const capped = "ulimit -d 524288 && ulimit -t 20"

// patient keeps a stalled store from being given up on before a test has made all its calls.
const patient = "callTimeout: 4m\n"

func (w *world) startCapped() *plugin {
	p := w.prepare("node")
	p.shell = capped
	p.start()
	return p
}

func (w *world) requireRefusal(err error, code codes.Code, word string) {
	w.Helper()
	require.Equal(w, code, status.Code(err), "the answer was: %.500v", err)
	require.ErrorContains(w, err, word)
	require.Less(w, len(err.Error()), 2*domain.MaxID, "an error repeats its whole input")
}

// upTo adds numbered pieces to start for as long as a file may grow.
func upTo(start, piece, end string) string {
	var text strings.Builder
	text.WriteString(start)
	for i := 0; text.Len() < config.MaxFile-len(piece)-len(end)-20; i++ {
		text.WriteString(strings.ReplaceAll(piece, "#", fmt.Sprint(i)))
	}
	return text.String() + end
}

func nestedAliases() string {
	text := "stores:\n  default:\n    mountOptions:\n    - &a0 ro\n"
	for i := range 60 {
		text += fmt.Sprintf("    - &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return text
}

func TestAFileThatIsMadeToHurtIsRefusedWithinTheCaps(t *testing.T) {
	const third = config.MaxFile / 3
	long := strings.Repeat("x", third)
	for name, text := range map[string]string{
		"OneByteTooLarge":     "#" + strings.Repeat("x", config.MaxFile),
		"NestedLists":         strings.Repeat("[", config.MaxFile),
		"NestedMaps":          strings.Repeat("{a: ", config.MaxFile/4),
		"NestedBlocks":        strings.Repeat("- ", config.MaxFile/2),
		"NestedAliases":       nestedAliases(),
		"AnAliasOfItself":     "stores: &a {default: *a}",
		"ALongValueManyTimes": upTo("stores: {default: {mountOptions: [&a "+long, ",*a", "]}}"),
		"ALongStoreManyTimes": upTo("stores: {default: &a {mountOptions: ["+strings.Repeat(`"",`, third/3)+"]}", ", s#: *a", ", last: {typo: x}}"),
		"ManyKeysManyTimes":   upTo("stores: {default: &a {"+strings.Repeat("sizeEnforced: x,", third/16)+"}", ", s#: *a", ", last: {typo: x}}"),
		"ManyDocuments":       upTo("", "---\n", "typo: x"),
		"ManyUnknownStores":   upTo("stores: {", "s#: {mountOptions: ro},", "}"),
		"ALongKey":            "stores: {default: {? " + long + ": x}}",
		"ALongAlias":          "stores: *" + long,
		"ManyNodes":           upTo("[", "a,", "]"),
	} {
		for _, flag := range []string{"--config-path", "--secrets-path"} {
			t.Run(name+flag, func(t *testing.T) {
				p := newWorld(t, local).prepare("node")
				p.w.write(p.path("given.yaml"), text)
				p.shell, p.fileFlags = capped, []string{flag, p.path("given.yaml")}
				out, err := p.command("trash", "list").CombinedOutput()
				require.EqualError(t, err, "exit status 1", "%.500s", out)
				require.Less(t, len(out), 1000, "%.500s", out)
				require.Regexp(t, `^[^\n]*given\.yaml[^\n]*\n$`, string(out))
			})
		}
	}
}

func TestAFileOfTheLargestSizeIsRead(t *testing.T) {
	w := newWorld(t, local)
	w.config += strings.Repeat("\n", config.MaxFile-len(w.config))
	w.startCapped().mustCreate(order{name: "db"})
	require.Len(t, w.glob(w.base, "volumes/*"), 1)
}

func TestAFileThatNeverEndsIsRefused(t *testing.T) {
	p := newWorld(t, local).prepare("node")
	p.shell, p.fileFlags = capped, []string{"--config-path", "/dev/zero"}
	out, _ := p.command("trash", "list").CombinedOutput()
	require.Contains(t, string(out), "limit of 1 MiB")
}

func TestARequestWorksAtEachLimitAndIsRefusedPastIt(t *testing.T) {
	w := newWorld(t, local)
	p := w.startCapped()
	padded := func(start string, size int) string { return start + strings.Repeat("0", size-len(start)) }
	for _, limit := range []struct {
		most  int
		order func(size int) order
	}{
		{domain.MaxName, func(size int) order { return order{name: padded("é/../", size)} }},
		{config.MaxValue, func(size int) order { return order{parameters: map[string]string{"uid": padded("", size)}} }},
		{mount.MaxFlags, func(size int) order { return order{flags: []string{padded("x-", size)}} }},
	} {
		for _, size := range []int{limit.most, limit.most + 1, server.MaxRequest - 1000} {
			o := limit.order(size)
			o.name = cmp.Or(o.name, w.newName("volume"))
			v, err := p.create(o)
			if size > limit.most {
				w.requireRefusal(err, codes.InvalidArgument, fmt.Sprint(limit.most))
				continue
			}
			require.NoError(t, err)
			v.flags = nil
			require.NoError(t, p.mustMount(v).unmount())
		}
	}
	w.requireRefusal(p.delete(padded("p1:", domain.MaxID+1)), codes.InvalidArgument, fmt.Sprint(domain.MaxID))
	_, err := p.create(order{name: padded("", server.MaxRequest)})
	w.requireRefusal(err, codes.ResourceExhausted, fmt.Sprint(server.MaxRequest))

	many := map[string]string{}
	for i := range server.MaxRequest / 20 {
		many[fmt.Sprint("k", i)] = "v"
	}
	p.mustCreate(order{name: "secrets", secrets: many})
	_, err = p.create(order{name: "parameters", parameters: many})
	w.requireRefusal(err, codes.InvalidArgument, "unknown key")
	require.Len(t, p.volumes(), 4)
}

func (w *world) nest(dir string, depth int) {
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	for ; err == nil && depth > 0; depth-- {
		parent := fd
		require.NoError(w, unix.Mkdirat(parent, "d", 0o755))
		fd, err = unix.Openat(parent, "d", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		require.NoError(w, unix.Close(parent))
	}
	require.NoError(w, cmp.Or(err, unix.Close(fd)))
}

func TestFoldersAreCopiedToTheLimitAndDeletedAtAnyDepth(t *testing.T) {
	w := newWorld(t, local)
	p := w.startCapped()
	for _, depth := range []int{tree.MaxDepth, tree.MaxDepth + 1, 10 * tree.MaxDepth} {
		c := p.mustMount(p.mustCreate(order{name: w.newName("deep")}))
		w.nest(c.target, depth)
		require.NoError(t, c.unmount())
		clone, err := p.create(order{name: w.newName("clone"), cloneOf: c.id})
		if depth > tree.MaxDepth {
			require.ErrorContains(t, err, fmt.Sprint(tree.MaxDepth))
			require.Less(t, len(err.Error()), 1000)
		} else {
			require.NoError(t, cmp.Or(err, p.delete(clone.id)))
		}
		require.NoError(t, p.delete(c.id))
	}
	w.requireNothingLeft()
}

// flood makes count calls at once. It returns when the first has been answered, and wait returns all the errors.
func flood(count int, call func(i int) error) (wait func() []error, first error) {
	answers, answered := make([]error, count), make(chan error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() {
			answers[i] = call(i)
			answered <- answers[i]
		})
	}
	return func() []error {
		running.Wait()
		return slices.DeleteFunc(answers, func(err error) bool { return err == nil })
	}, <-answered
}

// stall makes each call that opens the file wait, as on a dead server, until resume.
func (w *world) stall(path string) (resume func()) {
	group, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC, unix.O_RDONLY)
	require.NoError(w, err)
	resume = sync.OnceFunc(func() { _ = unix.Close(group) })
	w.Cleanup(resume)
	require.NoError(w, unix.FanotifyMark(group, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM, unix.AT_FDCWD, path))
	return resume
}

func TestCallsPastTheLimitAreRefusedWhileProbesAndUnmountsGoOn(t *testing.T) {
	for name, load := range map[string]struct{ calls, bytes int }{
		"Many":  {server.MaxCalls + 1, 0},
		"Large": {100, server.MaxRequest - 1000},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, local)
			w.config += patient
			p := w.startCapped()
			c, busy := p.mustMount(p.mustCreate(order{name: "mounted"})), p.mustCreate(order{name: "busy"})
			resume := w.stall(w.folderOf(busy.id) + "/meta.json")
			req := &csi.ValidateVolumeCapabilitiesRequest{
				VolumeId: busy.id, VolumeCapabilities: []*csi.VolumeCapability{busy.capability()},
				Secrets: map[string]string{"padding": strings.Repeat("x", load.bytes)},
			}
			wait, first := flood(load.calls, func(int) error {
				_, err := p.ValidateVolumeCapabilities(ctx, req)
				return err
			})
			w.requireRefusal(first, codes.ResourceExhausted, "in flight")
			require.NoError(t, p.probe())
			require.NoError(t, c.unmount())
			resume()
			refusals := wait()
			require.Less(t, len(refusals), load.calls)
			for _, err := range refusals {
				w.requireRefusal(err, codes.ResourceExhausted, "in flight")
			}
			require.NoError(t, p.delete(busy.id))
		})
	}
}

func TestCopiesPastTheLimitAreRefused(t *testing.T) {
	w := newWorld(t, local)
	w.config += patient
	p := w.startCapped()
	source, _ := p.filled(order{name: "source"})
	resume := w.stall(w.folderOf(source.id) + "/data/rows")
	wait, first := flood(2*share.MaxCopies, func(i int) error {
		_, err := p.create(order{name: fmt.Sprint("clone-", i), cloneOf: source.id})
		return err
	})
	w.requireRefusal(first, codes.ResourceExhausted, fmt.Sprint(share.MaxCopies))
	resume()
	refusals := wait()
	for _, err := range refusals {
		w.requireRefusal(err, codes.ResourceExhausted, fmt.Sprint(share.MaxCopies))
	}
	require.LessOrEqual(t, len(refusals), share.MaxCopies)
	require.Len(t, p.volumes(), 1+2*share.MaxCopies-len(refusals))
}

func TestAHugeRecordInTheStoreIsNotRead(t *testing.T) {
	w := newWorld(t, local)
	p := w.startCapped()
	damaged, other := p.mustCreate(order{name: "damaged"}), p.mustCreate(order{name: "other"})
	require.NoError(t, os.Truncate(w.folderOf(damaged.id)+"/meta.json", 1<<40))
	require.Contains(t, p.volumes(), other.id, "one damaged record hides the store's other volumes")
}
