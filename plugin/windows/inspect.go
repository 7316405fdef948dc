package windows

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// check is the last look at a root.
type check struct {
	volume.Health
	at time.Time
}

// stages returns one stage for each root in use.
func (n *Node) stages() map[remote]use {
	stages := map[remote]use{}
	for _, u := range n.ledger.find(func(u use) bool { return n.current(u) && !u.Ended && u.Staging == "" }) {
		stages[u.Source.root()] = u
	}
	return stages
}

// patrol starts a check of each root in use.
func (n *Node) patrol() {
	for root, u := range n.stages() {
		n.chores.Once("check "+string(root), func() { n.check(n.life, u) })
	}
}

func (n *Node) check(call context.Context, u use) {
	root := u.Source.root()
	found := volume.Health{Store: string(root), Shared: true, State: volume.Passing, Reason: "mapped"}
	if _, ok := n.health.get(string(root)); !ok {
		n.health.set(string(root), check{found, time.Now()}) // so that a first check can be overdue
	}
	err := n.work(call, root.server(), func() error {
		ctx, cancel := n.hostContext()
		defer cancel()
		if err := n.repair(ctx, root); err != nil {
			return err
		}
		size, _, usable, err := room(root)
		found.Bytes, found.Free = int64(size), int64(usable)
		if err != nil && !n.Host.Leads(ctx, u.Path) {
			return volume.Unreachable.Errorf("the store is unreachable: %w; check its server, the network and the account", err)
		}
		return nil
	})
	if err != nil {
		n.health.set(string(root), check{failed(root, err), time.Now()})
	} else {
		n.health.set(string(root), check{found, time.Now()})
	}
}

func failed(root remote, err error) volume.Health {
	return volume.Health{Store: string(root), Shared: true, State: volume.Critical, Cause: volume.KindOf(err), Reason: err.Error()}
}

// Health lists the shares in use. No other is mapped, since a login to a server would shut other users' volumes out.
func (n *Node) Health() (all []volume.Health) {
	for _, root := range slices.Sorted(maps.Keys(n.stages())) {
		last, ok := n.health.get(string(root))
		if ok && time.Since(last.at) > max(n.silence(), 10*time.Second) {
			last.Health = failed(root, volume.Unreachable.Errorf("the store is unreachable: it has stopped answering; check its server and the network"))
		}
		if ok {
			all = append(all, last.Health)
		}
	}
	return all
}

// Check is Health after a new check of each share.
func (n *Node) Check(ctx context.Context) []volume.Health {
	for _, u := range n.stages() {
		n.check(ctx, u)
	}
	return n.Health()
}

// Mounts lists the published volumes.
func (n *Node) Mounts() (mounts []volume.Mount) {
	for _, u := range n.ledger.find(func(u use) bool { return n.current(u) && !u.Ended && u.Staging != "" }) {
		mounts = append(mounts, volume.Mount{ID: u.ID, Target: u.Path})
	}
	return mounts
}

// Stats returns the room in a volume's share. Windows counts no inodes.
func (n *Node) Stats(ctx context.Context, id, path string) (volume.Stats, error) {
	path = withDrive(path)
	u, noted := n.ledger.get(use{ID: id, Path: path, Boot: n.holder.Boot()})
	if !noted || u.Ended {
		if u.Source = linkTarget(linkedFrom(path)); u.Source == "" || n.linkedForAnother(use{ID: id, Path: path, Boot: n.holder.Boot()}) {
			return volume.Stats{}, volume.NotFound.Errorf("volume %.200q is not published on %s; give the path that it was published on", id, path)
		}
	}
	answer := make(chan volume.Stats, 1)
	err := n.work(ctx, u.Source.server(), func() error {
		size, free, usable, err := room(u.Source)
		answer <- volume.Stats{Bytes: int64(size), BytesUsed: int64(size - free), BytesFree: int64(usable)}
		return onServer(u.Source, err)
	})
	if err != nil {
		return volume.Stats{}, err
	}
	return <-answer, nil
}

// linkedFrom returns the staging path that a target leads to.
func linkedFrom(target string) string {
	staging, _ := os.Readlink(target)
	return staging
}

var errNotSurveyed = volume.Unsupported.Errorf("a Windows node does not list or measure a store's volumes; ask the controller")

// Copies is empty, since only a controller copies.
func (*Node) Copies() []volume.Copy { return nil }

// Elect leaves the measuring of stores to the Linux plugins.
func (*Node) Elect(context.Context, string, time.Duration) (bool, error) { return false, nil }

// Volumes is for the Linux plugins to answer.
func (*Node) Volumes(context.Context, string) ([]volume.Detail, error) { return nil, errNotSurveyed }

// Usage is for the Linux plugins to answer.
func (*Node) Usage(context.Context, string, func(context.Context) error) (volume.Usage, error) {
	return volume.Usage{}, errNotSurveyed
}
