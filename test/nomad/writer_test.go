//go:build linux

package nomad_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
)

// writerScript appends "<allocation> <count>" to /data/log without end, and prints each count once it is written.
// It exits at the first write that fails. It pauses on a silent pipe, because starting sleep is costly under emulation.
const writerScript = `mkfifo /local/silent; exec 3<>/local/silent
n=0; while :; do n=$((n+1)); echo "$NOMAD_ALLOC_ID $n" >>/data/log; echo $n; read -t 0.25 <&3 || true; done`

// writer is a job that keeps writing to a volume.
type writer struct {
	*lab.Job
	c      *cluster
	volume string
	alloc  *nomad.AllocationListStub
}

func (c *cluster) startWriter(t *testing.T, task lab.Task) *writer {
	t.Helper()
	task.Name, task.Script = fmt.Sprint("writer-", jobCount.Add(1)), writerScript
	w := &writer{Job: c.Run(t, task), c: c, volume: task.Volume}
	w.follow(t)
	return w
}

// follow waits for a running allocation other than the present one, and for that to write.
func (w *writer) follow(t *testing.T) {
	t.Helper()
	lab.Wait(t, "a new allocation of "+*w.ID, func() error {
		alloc := w.Await(t, running, 1)[0]
		if w.alloc != nil && w.alloc.ID == alloc.ID {
			return fmt.Errorf("%s still counts as running", alloc.ID)
		}
		w.alloc = alloc
		return nil
	})
	w.requireWriting(t)
}

func (w *writer) node() *lab.Node { return w.c.NodeOf(w.alloc) }

func (w *writer) written() int { return strings.Count(w.c.Log(w.alloc, "stdout"), "\n") }

// requireWriting waits for more writes. The task is never restarted, so they show that none has failed so far.
func (w *writer) requireWriting(t *testing.T) {
	t.Helper()
	before := w.written()
	lab.Wait(t, "allocation "+w.alloc.ID+" to write", func() error {
		if w.written() < before+3 {
			return fmt.Errorf("it stopped at line %d: %s", w.written(), w.c.Log(w.alloc, "stderr"))
		}
		return nil
	})
}

// finish stops the job, has another read the log, and returns the allocations that wrote it, in order.
func (w *writer) finish(t *testing.T) []string {
	t.Helper()
	w.requireWriting(t)
	written := w.written()
	w.Stop(t)
	w.c.AwaitUnclaimed(t, w.volume)
	log := w.c.sh(t, w.volume, "cat /data/log")
	require.Contains(t, log, fmt.Sprint(w.alloc.ID, " ", written))
	return turns(t, log)
}

// turns checks that no line of a writer's log is missing and that no two allocations wrote at the same time.
// It returns the allocations in order.
func turns(t *testing.T, log string) (allocs []string) {
	t.Helper()
	next := 0
	for line := range strings.Lines(log) {
		alloc, count, _ := strings.Cut(strings.TrimSpace(line), " ")
		if len(allocs) == 0 || allocs[len(allocs)-1] != alloc {
			require.NotContains(t, allocs, alloc, "two allocations wrote at once")
			allocs, next = append(allocs, alloc), 1
		}
		require.Equal(t, strconv.Itoa(next), count, "a line of %s is missing", alloc)
		next++
	}
	return allocs
}
