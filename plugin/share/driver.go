package share

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Orchestrator is what a driver needs to know about the system that calls it.
type Orchestrator interface {
	// HostPath turns a path in a call into the path at which this process finds it.
	HostPath(path string) string
	// Namespace returns the namespace that a staging path belongs to, if it says.
	Namespace(staging string) string
	// Contained reports whether the plugin's mounts have to leave a container.
	Contained() bool
	// CheckRepeat refuses a create that names an existing volume, unless it repeats the call that made it.
	CheckRepeat(ctx context.Context, name, id string) error
	// CheckAlone refuses to make a volume in a store of this node's own if calls for it may be sent to other nodes.
	CheckAlone(ctx context.Context) error
}

// Options configures a Driver.
type Options struct {
	Backend      Backend
	Config       *config.Live
	NodeID       string
	StateDir     string
	Orchestrator Orchestrator
	Log          hclog.Logger
	// Zone is this node's zone, if the cluster has zones.
	Zone string
	// ControllerOnly says that the driver will not serve as a node.
	ControllerOnly bool
	// NodeOnly says that it will not serve as a controller.
	NodeOnly bool
	// Images is needed to make or grow the volumes of a back end of disks.
	Images Images
}

// Driver is the controller and the node of a folder back end.
type Driver struct {
	Options
	Tally       Tally
	finder      *layout.Finder
	state       *state
	journal     *journal
	cache       *mount.Cache
	binder      mount.Binder
	propagation mount.Propagation
	targets     volume.Locks
	stages      stages
	copies      copies
	records     records
	handles     handles
	reloads     reloads
	chores      pace.Chores
	// life ends when the driver is closed. Work that outlasts its call runs under it.
	life  context.Context
	close context.CancelFunc

	mu       sync.Mutex
	monitors map[string]*monitor
}

var (
	_ volume.Controller = (*Driver)(nil)
	_ volume.Node       = (*Driver)(nil)
	_ volume.Inspector  = (*Driver)(nil)
)

// New returns a driver. It touches no store.
func New(opts Options) (*Driver, error) {
	st, err := openState(opts.StateDir)
	if err != nil {
		return nil, fmt.Errorf("cannot use --data-dir: %w; run as root, or name a folder that can be written", err)
	}
	d := &Driver{
		Options: opts, finder: layout.NewFinder(opts.Backend.Scheme, opts.Config), state: st,
		journal:  &journal{state: st, uses: map[string]use{}, unsynced: map[string]bool{}},
		cache:    mount.NewCache(st.path("mounts"), st.secret),
		binder:   mount.Binder{Scratch: st.path("scratch")},
		stages:   stages{byPath: map[string]stage{}},
		copies:   copies{jobs: map[string]*job{}},
		monitors: map[string]*monitor{},
	}
	d.life, d.close = context.WithCancel(context.Background())
	d.journal.load()
	return d, nil
}

// Plugin returns the driver as all that a process serves.
func (d *Driver) Plugin() volume.Plugin {
	return volume.Plugin{Controller: d, Node: d, Inspector: d, Groups: d.Backend.Groups, Start: d.Start, Close: d.Close}
}

// Start begins the background work: heartbeats, health checks and, for a controller, emptying the trash.
func (d *Driver) Start() {
	controller := !d.NodeOnly
	d.binder.ClearScratch()
	d.sweep()
	d.every(d.beatEvery, d.beat)
	d.every(func() time.Duration { return 3 * d.beatEvery() }, d.sweep)
	d.every(d.beatEvery, d.journal.sync)
	d.every(func() time.Duration { return time.Hour }, func() { d.recall(controller) })
	d.every(d.checkEvery, d.patrol)
	d.every(func() time.Duration { return d.idleAfter() / 5 }, d.dropIdle)
	if controller {
		d.every(func() time.Duration { return time.Second }, d.reclaimDue)
	}
}

func (d *Driver) every(interval func() time.Duration, chore func()) {
	go pace.Every(d.life, interval, chore)
}

// Close ends the background work, gives running copies a moment to drop their holds, and writes finished ones to
// disk. It unmounts nothing.
func (d *Driver) Close() {
	d.close()
	d.copies.waitAll(2 * time.Second)
	ctx, cancel := context.WithTimeout(context.Background(), d.stallAfter())
	defer cancel()
	d.syncAll(ctx)
}

// Unmount drops the cached mounts that are not in use, for a command that is about to exit.
func (d *Driver) Unmount() {
	d.handles.closeAll()
	d.cache.DropIdle(context.Background(), 0, nil)
}

// All periods follow from two settings.
func (d *Driver) silence() time.Duration    { return d.Config.Current().Duration(config.TakeoverAfter) }
func (d *Driver) beatEvery() time.Duration  { return layout.BeatEvery(d.silence()) }
func (d *Driver) checkEvery() time.Duration { return 2 * d.beatEvery() }
func (d *Driver) idleAfter() time.Duration  { return 60 * d.beatEvery() }
func (d *Driver) stallAfter() time.Duration {
	return d.Config.Current().Duration(config.CallTimeout) / 5
}
