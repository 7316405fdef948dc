package nomad

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	sweepEvery = 2 * time.Second
	// Mounts leak while no plugin runs, so an allocation that was seen running needs another look only rarely.
	recheckRunning   = 5 * time.Minute
	recheckUnsettled = 10 * time.Second
	betweenQuestions = 20 * time.Millisecond
	// Nomad's own unmount has the first turn.
	grace = 5 * time.Second
	// A client that learns that an allocation is forgotten drops it first and stops its tasks afterwards. A plugin
	// that cannot see those tasks waits for several times Nomad's longest kill_timeout.
	blindGrace = 3 * time.Minute
)

// Janitor unmounts the volumes of allocations that ended while no plugin could be told. Unmounting drops the hold
// that keeps a second writer out, so it acts only when nothing of the allocation can still be writing.
type Janitor struct {
	Client    *api.Client
	AllocID   string // the plugin's own
	SeesTasks bool   // whether the host's processes are visible
	Mounts    func() []volume.Mount
	Unpublish func(ctx context.Context, id, target string) error
	Log       hclog.Logger

	allocs  map[string]*watched
	problem atomic.Pointer[string]
	warn    sync.Once
}

type watched struct {
	mounts  []volume.Mount
	next    time.Time // when to ask again
	over    time.Time // since when every answer has been that it is over
	failure error     // of the last question
}

// Problem says why Nomad would not tell about one of the allocations, or nothing.
func (j *Janitor) Problem() string {
	if problem := j.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// Run sweeps until ctx ends. A signal makes it look at every mount again.
func (j *Janitor) Run(ctx context.Context, again <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-again:
			for _, w := range j.allocs {
				w.next = time.Time{}
			}
		case <-time.After(sweepEvery):
		}
		j.Sweep(ctx, time.Now())
	}
}

// Sweep asks about the allocations that are due at now, and unmounts for those that have been over for long enough.
func (j *Janitor) Sweep(ctx context.Context, now time.Time) {
	j.watch()
	defer j.note()
	inhabited := sync.OnceValues(Inhabited)
	for id, w := range j.allocs {
		if now.Before(w.next) || ctx.Err() != nil {
			continue
		}
		fate, err := j.fate(ctx, id)
		w.failure = err
		if !fate.Over() {
			w.over, w.next = time.Time{}, now.Add(recheckUnsettled)
			// No answer may be a restart of the client; a refusal lasts until someone changes a policy.
			if fate == Running || StatusCode(err) == http.StatusForbidden {
				w.next = now.Add(recheckRunning)
			}
			time.Sleep(betweenQuestions)
			continue
		}
		if w.over.IsZero() {
			w.over = now
		}
		wait := grace
		if fate == Forgotten && !j.SeesTasks {
			wait = blindGrace
		}
		w.next = now.Add(grace)
		if now.Sub(w.over) < wait {
			continue
		}
		if alive, err := inhabited(); err != nil || alive[id] {
			w.next = now.Add(recheckUnsettled)
			continue
		}
		j.release(ctx, id, fate, w.mounts)
	}
}

func (j *Janitor) watch() {
	if j.allocs == nil {
		j.allocs = map[string]*watched{}
	}
	for _, w := range j.allocs {
		w.mounts = w.mounts[:0]
	}
	for _, m := range j.Mounts() {
		id := AllocOf(m.Target)
		if id == "" {
			continue
		}
		if j.allocs[id] == nil {
			j.allocs[id] = &watched{}
		}
		j.allocs[id].mounts = append(j.allocs[id].mounts, m)
	}
	maps.DeleteFunc(j.allocs, func(_ string, w *watched) bool { return len(w.mounts) == 0 })
}

// fate believes that an allocation is forgotten only from a Nomad that has this plugin running. Another cluster
// knows neither, and the tasks of a lost client go on after the servers have forgotten them.
func (j *Janitor) fate(ctx context.Context, id string) (Fate, error) {
	fate, _, err := FateOf(ctx, j.Client, id)
	if fate != Forgotten {
		return fate, err
	}
	own, _, err := FateOf(ctx, j.Client, j.AllocID)
	if err == nil && own != Running {
		err = errors.New("this plugin's own allocation is " + string(own) + " in Nomad")
	}
	if err != nil {
		return Unsettled, err
	}
	return Forgotten, nil
}

func (j *Janitor) note() {
	problem := ""
	for _, w := range j.allocs {
		if w.failure != nil && !errors.Is(w.failure, context.Canceled) {
			problem = max(problem, w.failure.Error()) // the same one each time
		}
	}
	if problem != "" {
		j.warn.Do(func() {
			j.Log.Warn("cannot tell whether a mount's allocation has ended, so the mount stays; "+
				"with ACLs on, give the job the policy consul/acl/nomad-plugin.hcl", "error", problem)
		})
	}
	j.problem.Store(&problem)
}

func (j *Janitor) release(ctx context.Context, allocID string, fate Fate, mounts []volume.Mount) {
	for _, m := range mounts {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		err := j.Unpublish(ctx, m.ID, m.Target)
		cancel()
		if err != nil {
			j.Log.Warn("cannot unmount for an allocation that has ended", "alloc", allocID, "target", m.Target, "error", err)
		} else {
			j.Log.Info("unmounted for an allocation that has ended", "alloc", allocID, "fate", fate, "volume", m.ID)
		}
	}
}
