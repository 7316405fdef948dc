package config

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/pannier-csi/pannier/plugin/pace"
)

// stamps says what each file was, with nil for one that was not there.
type stamps map[string]os.FileInfo

func (s Source) stamps() stamps {
	found := stamps{}
	for _, path := range slices.AppendSeq([]string{s.ConfigPath, s.SecretsPath, s.Democratic.Path}, maps.Values(s.paths())) {
		if path != "" {
			found[path], _ = os.Stat(path) // a reload says what is wrong with it
		}
	}
	return found
}

func (s stamps) equal(other stamps) bool {
	return maps.EqualFunc(s, other, func(a, b os.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	})
}

// Watch calls changed when a file is no longer what the last reload read, until ctx ends. It waits for the files to
// stand still for one interval, so that it meets none half written. It polls, because Kubernetes changes a file by
// swapping a link further up its path.
func (l *Live) Watch(ctx context.Context, interval time.Duration, changed func()) {
	for before := l.source.stamps(); len(before) > 0 && pace.Sleep(ctx, interval); {
		now := l.source.stamps()
		l.mu.Lock()
		read := l.stamps
		l.mu.Unlock()
		if now.equal(before) && !now.equal(read) {
			changed()
		}
		before = now
	}
}
