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
	fraction   = flag.Uint64("proof.one-in", 0, "try one in so many of the faults and races; 1 is all (default as many as suit the store's speed)")
	onlyFault  = flag.String("proof.fault", "", "try only the faults with this in their name, such as kill")
	rounds     = flag.Int("proof.rounds", 0, "how often to mount and unmount (default as often as suits the store's speed)")
	operations = flag.Int("proof.operations", 0, "the length of the model test (default a short run)")
	patience   = flag.Duration("proof.patience", 2*time.Minute, "bounds every wait; only a failure takes that long")
)

// A tracer lets go by ending its thread, and Go never ends the first thread, so no tracer may get that one.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) { sandbox.Main(m) }
