package proof

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/layout"
)

var record = flag.Bool("proof.record", false, "add a store in today's format to testdata; one that is there is never replaced")

// fixture says what a recorded store holds. The store itself is the archive beside it.
type fixture struct {
	Volume, Clone, NeverMounted, Held, Snapshot, DeletedVolume, DeletedSnapshot recorded
	// Holder is the node that had Held mounted when it lost power.
	Holder string
}

type recorded struct {
	Name, ID string
	Content  []string
}

var (
	fixtureOwner = map[string]string{"uid": "1000", "gid": "1001", "mode": "0750"}
	// Neither may expire while the fixture is in use.
	forACentury = map[string]string{"keepFor": "36500d"}
	retained    = map[string]string{"onDelete": "retain"}
)

func (w *world) tar(args ...string) {
	out, err := exec.Command("tar", append([]string{"--numeric-owner", "--xattrs", "-C", w.base}, args...)...).CombinedOutput()
	require.NoError(w, err, "%s", out)
}

func TestEveryFormatThatWasEverWrittenStillOpens(t *testing.T) {
	for _, s := range []storage{local, image} {
		for format := 1; format <= layout.Format; format++ {
			name := fmt.Sprintf("format%d-%s", format, s.backend)
			t.Run(name, func(t *testing.T) {
				path := filepath.Join("testdata", name)
				if _, err := os.Stat(path + ".json"); *record && format == layout.Format && err != nil {
					newWorld(t, s).recordFixture(path)
				}
				newWorld(t, s).openFixture(path)
			})
		}
	}
}

func (w *world) recordFixture(path string) {
	p := w.start("first-node")
	f := fixture{Holder: p.name}
	filled := func(o order) recorded {
		v, content := p.filled(o)
		return recorded{v.name, v.id, content}
	}
	snapshot := func(name string, parameters map[string]string) recorded {
		id, err := p.snapshot(f.Volume.ID, name, parameters)
		require.NoError(w, err)
		return recorded{name, id, f.Volume.Content}
	}
	f.Volume = filled(order{name: "Données/db[0]", parameters: fixtureOwner})
	f.Held, f.DeletedVolume = filled(order{name: "held"}), filled(order{name: "deleted", parameters: forACentury})
	f.Snapshot, f.DeletedSnapshot = snapshot("monday", nil), snapshot("sunday", retained)
	f.Clone = recorded{"clone", p.mustCreate(order{name: "clone", cloneOf: f.Volume.ID}).id, f.Volume.Content}
	f.NeverMounted = recorded{"new", p.mustCreate(order{name: "new", parameters: fixtureOwner}).id, []string{". 40750 1000:1001"}}
	require.NoError(w, p.expand(f.NeverMounted.ID, 2*volumeSize, nil))
	require.NoError(w, p.delete(f.DeletedVolume.ID))
	require.NoError(w, p.deleteSnapshot(f.DeletedSnapshot.ID))
	p.mustMount(volume{id: f.Held.ID})
	w.eventually(func() error {
		if unsynced := w.glob(w.base, "work", "*"); len(unsynced) > 0 {
			return fmt.Errorf("the copies are not on disk yet: %s", unsynced)
		}
		return nil
	})
	p.powerOff()

	text, err := json.MarshalIndent(f, "", "\t")
	require.NoError(w, err)
	w.write(path+".json", string(text)+"\n")
	w.tar("--sparse", "--sort=name", "-czf", path+".tar.gz", ".")
}

func (w *world) openFixture(path string) {
	var f fixture
	text, err := os.ReadFile(path + ".json")
	require.NoError(w, err, "a new format needs a fixture; make it with -proof.record")
	require.NoError(w, json.Unmarshal(text, &f))
	w.tar("-xzf", path+".tar.gz")
	for _, heartbeat := range w.glob(w.base, "nodes", "*") { // a week of silence would void the hold
		require.NoError(w, os.Chtimes(heartbeat, time.Time{}, time.Now().Add(-time.Hour)))
	}
	p := w.start("later-node")

	sizes := map[string]int64{f.Volume.ID: volumeSize, f.Clone.ID: volumeSize, f.Held.ID: volumeSize, f.NeverMounted.ID: 2 * volumeSize}
	require.Equal(w, sizes, p.volumes())
	require.Equal(w, map[string]bool{f.Snapshot.ID: true}, p.snapshots())
	require.Equal(w, f.Volume.ID, p.mustCreate(order{name: f.Volume.Name, parameters: fixtureOwner}).id, "a name no longer finds its volume")
	id, err := p.snapshot(f.Volume.ID, f.Snapshot.Name, nil)
	require.NoError(w, err)
	require.Equal(w, f.Snapshot.ID, id)

	elsewhere := p.claim(volume{id: f.Volume.ID}, false)
	elsewhere.staging = p.path("csi/staging/other/db/rw-file-system-single-node-writer")
	require.NoError(w, os.MkdirAll(elsewhere.staging, 0o755))
	require.ErrorContains(w, elsewhere.mount(), `namespace "default"`)

	require.ErrorContains(w, p.delete(f.Held.ID), f.Holder)
	p.run("release", f.Holder)
	p.run("trash", "restore", f.DeletedVolume.Name)
	p.run("trash", "restore", f.DeletedSnapshot.ID)
	for _, v := range []recorded{f.Volume, f.Clone, f.NeverMounted, f.Held, f.DeletedVolume} {
		p.checkAndDelete(volume{id: v.ID}, v.Content)
	}
	for _, snapshot := range []recorded{f.Snapshot, f.DeletedSnapshot} {
		require.Equal(w, snapshot.Content, p.contentOfSnapshot(snapshot.ID))
		require.NoError(w, p.deleteSnapshot(snapshot.ID))
	}
	p.run("trash", "purge", "--all")
	w.requireNothingLeft()
}
