package iscsi

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// controller keeps the kernel's target as the store's attachments say. An attachment is recorded before it is
// exported and forgotten after it is cut off, so the store always names every node that can write.
type controller struct {
	*disk.Files
	life context.Context

	mu      sync.Mutex
	watched map[string]*exports // by the volume's ID
	// trouble says, by store, why an export is missing.
	trouble map[string]error
}

// exports is what this process has seen of a volume's exports, by their tokens. It is used under the volume's lock.
type exports struct{ known map[string]served }

type served struct {
	since time.Time
	size  int64
}

func newController(life context.Context, files *disk.Files) *controller {
	c := &controller{Files: files, life: life, watched: map[string]*exports{}}
	files.HasWriter = c.hasWriter
	return c
}

func (c *controller) isWatched(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watched[id] != nil
}

// attached is an open volume with its attachments.
type attached struct {
	share.Disk
	*exports
	all   []share.Attachment
	image *os.File
	log   hclog.Logger
	// start loads the kernel's target.
	start func() error
}

// withAttachments ends the exports whose attachment is gone, and then runs task. With no task it mends the others.
func (c *controller) withAttachments(ctx context.Context, id string, task func(*attached) error) error {
	return c.WithDisk(ctx, id, func(k share.Disk) (err error) {
		v := &attached{Disk: k, log: c.Log, start: func() error { return startTarget(ctx) }}
		if v.all, err = k.Attachments(); err != nil {
			return err
		}
		v.exports = c.exportsOf(id, k.ID().Generation)
		defer func() {
			if v.image != nil {
				_ = v.image.Close()
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if len(v.known) == 0 {
				delete(c.watched, id)
			}
		}()
		if err := v.endStrays(); err != nil {
			return err
		}
		if task != nil {
			return task(v)
		}
		for _, a := range v.all {
			err = errors.Join(err, v.serve(a, false))
		}
		return err
	})
}

func (c *controller) exportsOf(id, generation string) *exports {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watched[id] == nil {
		c.watched[id] = &exports{map[string]served{}}
		for _, e := range allExports() {
			if e.generation == generation {
				c.watched[id].known[e.token] = served{since: time.Now()}
			}
		}
	}
	return c.watched[id]
}

func (v *attached) export(a share.Attachment) export { return export{v.ID().Generation, a.Token} }

func (v *attached) endStrays() error {
	for token := range v.known {
		if !slices.ContainsFunc(v.all, func(a share.Attachment) bool { return a.Token == token }) {
			if err := (export{v.ID().Generation, token}).close(); err != nil {
				return err
			}
			delete(v.known, token)
		}
	}
	for _, a := range v.all {
		if _, known := v.known[a.Token]; !known {
			v.known[a.Token] = served{since: time.Now()}
		}
	}
	return nil
}

func (v *attached) terms(a share.Attachment) (terms, error) {
	t := terms{portals: portalsOf(v.Values()), initiator: initiatorName(a.Holder), readOnly: a.Access == volume.MultiNodeReader, secrets: v.Secrets()}
	if len(t.portals) == 0 {
		return t, errNoPortal
	}
	if v.image == nil {
		data, err := v.Data()
		if err != nil {
			return t, err
		}
		defer data.Close()
		if v.image, err = data.OpenFile(disk.ImageFile, unix.O_RDONLY, 0); err != nil {
			return t, err
		}
	}
	info, err := v.image.Stat()
	if err == nil {
		t.image, t.size = v.image, info.Size()
	}
	return t, err
}

// serve makes an attachment's export, or brings it up to date. Its secrets change only when its node asks anew while
// it is logged out, since a session that reconnects uses those that it began with.
func (v *attached) serve(a share.Attachment, asked bool) error {
	t, err := v.terms(a)
	if err != nil {
		return err
	}
	e, last := v.export(a), v.known[a.Token]
	loggedIn := e.loggedIn(t.initiator)
	switch {
	case !e.serving():
		v.known[a.Token] = served{time.Now(), t.size}
		if err := v.start(); err != nil {
			return err
		}
		return e.open(t)
	case asked && !loggedIn:
		err = e.admit(t)
	case loggedIn:
		err = v.Saw(a)
	}
	if err = errors.Join(err, e.listen(t.portals)); asked || last.size != t.size {
		if err := e.adjust(t); err != nil {
			return err
		}
		v.known[a.Token] = served{last.since, t.size}
	}
	return err
}

func (v *attached) detach(a share.Attachment) error {
	if err := v.export(a).close(); err != nil {
		return err
	}
	if err := v.Detach(a); err != nil {
		return err
	}
	delete(v.known, a.Token)
	return nil
}

// watch brings the exports back after a reboot, and notes which nodes are alive.
func (c *controller) watch() {
	surveyed := map[string]bool{}
	for {
		current, trouble := c.Config.Current(), map[string]error{}
		c.mu.Lock()
		ids := slices.Collect(maps.Keys(c.watched))
		c.mu.Unlock()
		for _, name := range current.StoreNames() {
			if !surveyed[name] {
				found, err := c.survey(name)
				ids, surveyed[name] = append(ids, found...), err == nil // the store's health tells of a failure
			}
		}
		for _, text := range ids {
			err := unless(volume.NotFound, c.withAttachments(c.life, text, nil))
			if id, _ := volume.ParseID(text); err != nil && c.life.Err() == nil {
				trouble[id.Store], surveyed[id.Store] = cmp.Or(trouble[id.Store], err), surveyed[id.Store] && c.isWatched(text)
			}
		}
		c.mu.Lock()
		c.trouble = trouble
		c.mu.Unlock()
		if !pace.Sleep(c.life, layout.BeatEvery(current.Duration(config.TakeoverAfter))) {
			return
		}
	}
}

// survey lists a store's volumes that have an attachment or an export.
func (c *controller) survey(store string) (ids []string, err error) {
	details, err := c.Volumes(c.life, store)
	exported := map[string]bool{}
	for _, e := range allExports() {
		exported[e.generation] = true
	}
	for _, detail := range details {
		if id, _ := volume.ParseID(detail.ID); len(detail.Holds) > 0 || exported[id.Generation] {
			ids = append(ids, detail.ID)
		}
	}
	if err == nil && len(details) == 0 {
		err = errNothingYet
	}
	return ids, err
}

// errNothingYet makes the survey look again at a store that seems empty, since its disk may be mounted late.
var errNothingYet = errors.New("the store has no volume")
