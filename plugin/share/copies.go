package share

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	copiesPerStore = 4
	// MaxCopies is how many copies may be running or waiting.
	MaxCopies = 256
	// workStaleAfter is how long another controller's unfinished work may lie untouched before it is removed.
	workStaleAfter = time.Hour
)

// job is a copy. It outlasts the call that began it, and a repeated call joins it.
type job struct {
	about    volume.Copy
	progress tree.Progress
	snapshot volume.ID
	cancel   context.CancelFunc
	done     chan struct{}
	// These are set before done is closed.
	made  string
	err   error
	ended time.Time
}

// fills returns the entry that gets the build's data. A snapshot's was recorded before its copy began.
func (j *job) fills(b *build) volume.ID { return cmp.Or(j.snapshot, b.id) }

func (j *job) finished() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

func (j *job) wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

type copies struct {
	mu   sync.Mutex
	jobs map[string]*job
}

func (c *copies) find(name string) *job {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.jobs[name]
}

// collect reports, once, that the volume was made by a job whose result no call has delivered yet.
func (c *copies) collect(name, id string) bool {
	j := c.find(name)
	if j == nil {
		return false
	}
	select {
	case <-j.done: // the volume is in place, so the job is about to end, unless another controller made it
	case <-time.After(time.Second):
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	mine := c.jobs[name] == j && j.made == id
	if mine {
		delete(c.jobs, name)
	}
	return mine
}

func (c *copies) running() []*job {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.jobs)), (*job).finished)
}

func (c *copies) waitAll(limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for _, j := range c.running() {
		_ = j.wait(ctx)
	}
}

// Copies lists the running copies, oldest first.
func (d *Driver) Copies() []volume.Copy {
	var all []volume.Copy
	for _, j := range d.copies.running() {
		about := j.about
		about.Files, about.Bytes = j.progress.Files.Load(), j.progress.Bytes.Load()
		all = append(all, about)
	}
	slices.SortFunc(all, func(a, b volume.Copy) int { return a.Started.Compare(b.Started) })
	return all
}

// startCopy returns the running job of that name, or starts run as one. run returns the ID of what it made.
func (d *Driver) startCopy(name string, about volume.Copy, run func(context.Context, *job) (string, error)) (*job, error) {
	d.copies.mu.Lock()
	defer d.copies.mu.Unlock()
	maps.DeleteFunc(d.copies.jobs, func(_ string, j *job) bool {
		return j.finished() && (j.err != nil || j.about.Kind == "snapshot" || time.Since(j.ended) > 24*time.Hour)
	})
	if j := d.copies.jobs[name]; j != nil && !j.finished() {
		return j, nil
	}
	busy := 0
	for _, j := range d.copies.jobs {
		if !j.finished() {
			busy++
		}
	}
	if busy >= MaxCopies {
		return nil, volume.Full.Errorf("%d copies are running or waiting, which is the limit; try again when `pannier status` shows fewer", busy)
	}
	ctx, cancel := context.WithCancel(d.life)
	about.Started = time.Now()
	j := &job{about: about, cancel: cancel, done: make(chan struct{})}
	d.copies.jobs[name] = j
	go func() {
		defer cancel()
		defer close(j.done)
		if j.made, j.err = run(ctx, j); j.err != nil {
			d.Log.Error("a copy failed", "kind", about.Kind, "name", about.Name, "error", j.err)
		}
		j.ended = time.Now()
	}()
	return j, nil
}

// copyFrom holds the source, copies its data into the build that begin makes, and lets finish put that in place.
func (d *Driver) copyFrom(ctx context.Context, j *job, id volume.ID, from, to *site,
	begin func(to *store, source *entry) (*build, error), finish func(*build) error,
) (string, error) {
	made, err := attempt(ctx, d, from, d.monitor(from.label()), func(st *store) (string, error) {
		source, err := st.entry(id)
		if err != nil {
			return "", err
		}
		defer source.close()
		if err := source.checkSynced(); err != nil {
			return "", err
		}
		release, err := source.holdForCopy(ctx)
		if err != nil {
			return "", err
		}
		release = sync.OnceFunc(release)
		defer release()
		data, err := source.data()
		if missing(err) {
			return "", source.notReady()
		}
		if err != nil {
			return "", err
		}
		defer data.Close()
		target, err := d.open(ctx, to, d.monitor(to.label()))
		if err != nil {
			return "", err
		}
		defer target.close()
		if err := target.establish(); err != nil {
			return "", err
		}
		b, err := begin(target, source)
		if err != nil {
			return "", err
		}
		defer b.abandon(ctx)
		if err := b.copyIn(ctx, j, source.ID, data); err != nil {
			return "", err
		}
		release() // whoever sees the finished copy may delete its source at once
		if err := target.markUnsynced(b.work, j.fills(b)); err != nil {
			return "", err
		}
		return b.ID, finish(b)
	})
	return made, to.wrap(err)
}

func (e *entry) holdForCopy(ctx context.Context) (release func(), err error) {
	d := e.st.d
	target := "copy " + volume.Token()
	h := d.newHold(target, layout.Copying)
	u := e.st.newUse(e.id.String(), target)
	u.Copy, u.Hold = true, h.String()
	hs, err := e.holds()
	if err != nil {
		return nil, err
	}
	defer hs.Close()
	if err := errors.Join(ctx.Err(), d.journal.add(u)); err != nil {
		d.journal.remove(u)
		return nil, err
	}
	release = func() {
		d.journal.end(u)
		_ = e.st.unhold(e.id, u) // the sweep tries again
	}
	if err := hs.claim(h, nil); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (b *build) copyIn(ctx context.Context, j *job, sourceID string, source tree.Dir) error {
	ctx, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer stop()
	keeper.Go(func() {
		for pace.Sleep(ctx, workStaleAfter/6) {
			_ = touch(b.work, b.name)
		}
	})
	select {
	case b.st.monitor.copySlots <- struct{}{}:
		defer func() { <-b.st.monitor.copySlots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := b.makeData(); err != nil {
		return err
	}
	data, err := b.data()
	if err != nil {
		return err
	}
	defer data.Close()
	if b.st.d.Backend.Disks {
		return b.st.d.Images.Copy(ctx, sourceID, source, data, &j.progress)
	}
	if b.st.Layouts == nil {
		err = b.prepare(ctx, data, b.st.Settings.Values)
	}
	if err == nil {
		err = tree.Copy(ctx, source, data, tree.CopyOptions{Progress: &j.progress, NoOwners: b.st.NoOwners, Layouts: b.st.Layouts})
	}
	if err == nil && b.st.Layouts != nil {
		err = b.prepare(ctx, data, b.Parameters)
	}
	return err
}
