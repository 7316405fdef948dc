package proof

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	domain "github.com/pannier-csi/pannier/plugin/volume"
)

func TestRacingControllersAndNodesKeepToTheModel(t *testing.T) {
	runModel(t, sharedLocal, cmp.Or(*operations, 2500))
}

// thing is what the model knows of a volume or a snapshot.
type thing struct {
	// volume holds the request that made it. For a snapshot, cloneOf is its source.
	volume
	rows     string // every write that was acknowledged
	capacity int64
	claims   []*claim
}

func (th *thing) hasWriterBesides(node *plugin) bool {
	return !th.manyWriters && slices.ContainsFunc(th.claims, func(c *claim) bool { return !c.readOnly && c.node != node })
}

// model plays rounds. In each, a few calls race on a handful of names, and a process may be killed among them.
type model struct {
	*world
	random             *rand.Rand
	controllers, nodes []*plugin
	volumes, snapshots map[string]*thing
	deleted            []volume
	round              []*operation
	counts             map[string]int
	history            []string
}

// operation is one call of a round.
type operation struct {
	kind string
	on   *plugin
	// subject is the ID that it acts on or copies, and name that of what it makes.
	subject, name string
	call          func() error
	// apply checks the answer, and changes the model.
	apply func()
	// cutShort takes the place of the repeated call if the process is killed. It may be nil.
	cutShort func() error
	cut      bool
	err      error
	claim    *claim
	order    order
}

func runModel(t *testing.T, s storage, length int) {
	m := &model{
		world: newWorld(t, s), random: rand.New(rand.NewPCG(*seed, 0)),
		volumes: map[string]*thing{}, snapshots: map[string]*thing{}, counts: map[string]int{},
	}
	// Short, since a second writer waits for the first one's next heartbeat.
	m.config += map[bool]string{false: "takeoverAfter: 8s\n", true: "takeoverAfter: 30s\n"}[s.emulated]
	for i := range 2 {
		m.controllers = append(m.controllers, m.start(fmt.Sprint("controller-", i), "--mode", "controller"))
	}
	for i := range 3 {
		m.nodes = append(m.nodes, m.start(fmt.Sprint("node-", i), "--mode", "node"))
	}
	defer func() {
		if t.Log("seed", *seed, m.counts); t.Failed() {
			t.Logf("the last operations:\n%s", strings.Join(m.history[max(0, len(m.history)-30):], "\n"))
		}
	}()
	for m.counts["operations"] < length || m.counts["takeovers"] == 0 {
		m.play()
		m.write()
		if m.random.IntN(150) == 0 {
			m.reboot(pick(m, m.nodes), func() {})
		}
		// Seldom, since each takes all of takeoverAfter.
		if m.counts["operations"] >= min(1000, length/2)+5000*m.counts["takeovers"] && m.takeOver() {
			m.counts["takeovers"]++
			t.Log(m.counts)
		}
		m.checkStore()
	}
	require.Positive(t, m.counts["kills"])
	require.Positive(t, m.counts["writes"])
	m.deleteAll()
	m.requireNothingLeft()
}

func pick[T any](m *model, from []T) T { return from[m.random.IntN(len(from))] }

// byName orders things the same way in each run, which their random IDs would not.
func byName(things map[string]*thing) []*thing {
	return slices.SortedFunc(maps.Values(things), func(a, b *thing) int { return cmp.Compare(a.name, b.name) })
}

func (m *model) note(format string, args ...any) {
	m.history = append(m.history[max(0, len(m.history)-100):], fmt.Sprintf(format, args...))
}

func (m *model) play() {
	m.round = nil
	focus := m.random.IntN(modelNames)
	for range 1 + m.random.IntN(4) {
		if op := m.choose(focus); op != nil {
			m.round = append(m.round, op)
		}
	}
	if len(m.round) == 0 {
		return
	}
	moment := 2 * time.Millisecond
	if m.emulated {
		moment *= 50
	}
	var running sync.WaitGroup
	for _, op := range m.round {
		delay := time.Duration(m.random.Int64N(int64(moment / 4)))
		running.Go(func() {
			time.Sleep(delay)
			op.err = op.call()
		})
	}
	var victim *plugin
	if m.random.IntN(12) == 0 {
		victim = pick(m, m.round).on
		time.Sleep(time.Duration(m.random.Int64N(int64(moment))))
		require.NoError(m, syscall.Kill(victim.pid(), syscall.SIGKILL))
		// At once, since another node's call may be watching for this one's heartbeat.
		victim.restart()
		m.counts["kills"]++
	}
	running.Wait()
	m.note("round")
	for _, op := range m.round {
		if op.cut = op.on == victim && status.Code(op.err) == codes.Unavailable; op.cut {
			m.counts["calls cut short"]++
			m.note("  %s was killed in %s %s %s", op.on.name, op.kind, op.name, op.subject)
			if op.cutShort == nil {
				op.err = op.call()
			} else {
				require.NoError(m, op.cutShort())
			}
		}
		m.note("  %s: %s %s %s: %v", op.on.name, op.kind, op.name, op.subject, op.err)
	}
	// Mounts are entered before deletes are judged, and what was deleted is gone before its name is used again.
	slices.SortStableFunc(m.round, func(a, b *operation) int { return cmp.Compare(stageOf[a.kind], stageOf[b.kind]) })
	for _, op := range m.round {
		op.apply()
		m.counts["operations"]++
		if m.counts[op.kind]++; op.err != nil {
			m.counts["refusals"]++
		}
	}
}

// racing reports whether the round has another operation that matches.
func (m *model) racing(self *operation, matches func(*operation) bool) bool {
	return slices.ContainsFunc(m.round, func(op *operation) bool { return op != self && matches(op) })
}

func rowsIn(dir string) (string, error) {
	rows, err := os.ReadFile(filepath.Join(dir, "rows"))
	if os.IsNotExist(err) {
		return "", nil
	}
	return string(rows), err
}

func (m *model) requireRows(th *thing, dir string) {
	m.Helper()
	rows, err := rowsIn(dir)
	require.NoError(m, err)
	require.Equal(m, th.rows, rows, "the rows of %s in %s", th.id, dir)
}

// write appends a row through some of the mounts, as their jobs would.
func (m *model) write() {
	for _, v := range byName(m.volumes) {
		if len(v.claims) == 0 || m.random.IntN(4) > 0 {
			continue
		}
		c := pick(m, v.claims)
		f, err := os.OpenFile(filepath.Join(c.target, "rows"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if c.readOnly {
			require.ErrorIs(m, err, syscall.EROFS)
			continue
		}
		require.NoError(m, err)
		row := fmt.Sprintln(m.counts["writes"])
		_, err = f.WriteString(row)
		require.NoError(m, cmp.Or(err, f.Close()))
		v.rows += row
		m.counts["writes"]++
		m.note("%s writes to %s", c.node.name, v.id)
	}
}

// reboot takes a node's mounts away with its process, and starts it again after meanwhile.
func (m *model) reboot(node *plugin, meanwhile func()) {
	m.note("%s loses power", node.name)
	node.powerOff()
	for _, v := range m.volumes {
		v.claims = slices.DeleteFunc(v.claims, func(c *claim) bool { return c.node == node })
	}
	meanwhile()
	node.start()
	m.counts["reboots"]++
}

// takeOver lets a writing node die and another take its volume, if there is such a node.
func (m *model) takeOver() bool {
	for _, v := range byName(m.volumes) {
		for _, heir := range m.nodes {
			if !v.hasWriterBesides(heir) {
				continue
			}
			dead := v.claims[slices.IndexFunc(v.claims, func(c *claim) bool { return !c.readOnly })].node
			m.reboot(dead, func() {
				require.ErrorContains(m, m.controllers[0].delete(v.id), "in use")
				v.claims = append(v.claims, heir.mustMount(v.volume))
			})
			return true
		}
	}
	return false
}

func (w *world) folderOf(id string) string {
	parsed, err := domain.ParseID(id)
	require.NoError(w, err)
	return filepath.Join(w.base, parsed.Noun()+"s", parsed.Key, parsed.Generation)
}

// checkStore compares the model with the store as its own host sees it, and now and then with a controller's lists.
func (m *model) checkStore() {
	for _, things := range []map[string]*thing{m.volumes, m.snapshots} {
		for id, th := range things {
			require.DirExists(m, filepath.Join(m.folderOf(id), "data"))
			m.requireRows(th, filepath.Join(m.folderOf(id), "data"))
			m.eventually(func() error {
				holds, err := os.ReadDir(filepath.Join(m.folderOf(id), "holds"))
				if len(holds) != len(th.claims) {
					return fmt.Errorf("%s has %d mounts and the holds %v", id, len(th.claims), holds)
				}
				return err
			})
		}
	}
	require.Len(m, m.glob(m.base, "volumes/*/*"), len(m.volumes))
	require.Len(m, m.glob(m.base, "snapshots/*/*"), len(m.snapshots))
	if m.random.IntN(10) > 0 {
		return
	}
	sizes, ready, controller := map[string]int64{}, map[string]bool{}, pick(m, m.controllers)
	for id, v := range m.volumes {
		sizes[id] = v.capacity
	}
	for id := range m.snapshots {
		ready[id] = true
	}
	require.Equal(m, sizes, controller.volumes())
	require.Equal(m, ready, controller.snapshots())
}

func (m *model) deleteAll() {
	for id, v := range m.volumes {
		for _, c := range v.claims {
			require.NoError(m, c.unmount())
		}
		m.eventually(func() error { return m.controllers[0].delete(id) })
	}
	for id := range m.snapshots {
		require.NoError(m, m.controllers[1].deleteSnapshot(id))
	}
}
