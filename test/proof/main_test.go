package proof

import (
	"flag"
	"runtime"
	"testing"
	"time"

	"github.com/pannier-csi/pannier/test/sandbox"
)

var (
	seed       = flag.Uint64("proof.seed", 1, "picks the model's calls, and the faults that are tried where not all are")
	thorough   = flag.Bool("proof.all", false, "try every fault and every mount round on the slow back ends too")
	operations = flag.Int("proof.operations", 0, "the length of the model test (default a short run)")
	patience   = flag.Duration("proof.patience", 2*time.Minute, "bounds every wait; only a failure takes that long")
)

// A tracer lets go by ending its thread, and Go never ends the first thread, so no tracer may get that one.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) { sandbox.Main(m) }
