// Package windows is the SMB node of a Windows host. Windows has no mounts: a share's root is mapped for the whole
// host, a stage is a link to a folder of it, and a publish is a link to the stage.
package windows

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Options configures a Node.
type Options struct {
	Config   *config.Live
	NodeID   string
	StateDir string
	Host     Host
	System   System
	// Privacy says that the host's mappings are encrypted.
	Privacy bool
	Log     hclog.Logger
}

// System is what a node has to know about the Windows that it runs on.
type System struct {
	// Boot differs each time that the host starts.
	Boot string
	// ListingsLast is how long the SMB client may answer from an old listing of a folder.
	ListingsLast time.Duration
}

// Node links SMB volumes on this host.
type Node struct {
	Options
	finder *layout.Finder
	ledger *ledger
	holder layout.Holder
	watch  layout.Watch
	// servers has a lock for each server, which covers its mappings and every call that waits for it. paths has
	// one for each link. Whoever needs both takes the server's first.
	servers, paths volume.Locks
	// life ends when the node is closed. Work that outlasts its call runs under it.
	life    context.Context
	close   context.CancelFunc
	started time.Time
	chores  pace.Chores

	// These are in memory alone, by root.
	accounts table[smb.Account] // the login that last worked
	broken   table[bool]        // a failed attempt to map it again may have removed it
	denied   table[bool]        // the server refused a login that no call had asked for
	health   table[check]
	// listed has the time at which each folder of holds was last read.
	listed table[time.Time]
}

var (
	_ volume.Node      = (*Node)(nil)
	_ volume.Inspector = (*Node)(nil)
)

// New returns a node. It touches no server.
func New(opts Options) (*Node, error) {
	l, err := openLedger(opts.StateDir)
	if err != nil {
		return nil, fmt.Errorf("cannot use --data-dir: %w; name a folder of the host that can be written", err)
	}
	n := &Node{
		Options: opts, finder: layout.NewFinder(smb.Scheme, opts.Config), ledger: l,
		holder: layout.NewHolder(opts.System.Boot, l.secret), started: time.Now(),
	}
	n.life, n.close = context.WithCancel(context.Background())
	return n, nil
}

// Start begins the heartbeats, the health checks and the clearing up after crashes and reboots.
func (n *Node) Start() {
	go n.every(1, n.beat)
	go n.every(2, n.patrol)
	go n.every(3, n.sweep)
}

// Close ends the background work. Links and mappings stay.
func (n *Node) Close() { n.close() }

func (n *Node) silence() time.Duration   { return n.Config.Current().Duration(config.TakeoverAfter) }
func (n *Node) beatEvery() time.Duration { return layout.BeatEvery(n.silence()) }

func (n *Node) every(beats int, chore func()) {
	pace.Every(n.life, func() time.Duration { return time.Duration(beats) * n.beatEvery() }, chore)
}

// work runs task under a server's lock. A call to a dead server cannot be interrupted, so the caller may stop waiting,
// but the task keeps the lock until it ends: threads do not pile up, and no mapping appears behind the node's back.
func (n *Node) work(ctx context.Context, server string, task func() error) error {
	unlock, err := n.servers.Lock(ctx, server)
	if err == nil {
		done := make(chan error, 1)
		go func() {
			defer unlock()
			done <- task()
		}()
		select {
		case err = <-done:
			return err
		case <-ctx.Done():
		}
	}
	return volume.TimedOut.Errorf("the server %s did not answer in time; check that it is up and reachable", server)
}

// table is a map that many goroutines use. The zero value is ready.
type table[T any] struct{ entries sync.Map }

func (t *table[T]) get(key string) (value T, ok bool) {
	found, _ := t.entries.Load(key)
	value, ok = found.(T)
	return value, ok
}

func (t *table[T]) set(key string, value T) { t.entries.Store(key, value) }

func (t *table[T]) drop(key string) { t.entries.Delete(key) }
