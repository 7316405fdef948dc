package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (everyStore) DeleteRefusesAMountedVolume(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db", params: settings{"onDelete": "purge"}})
	writer, reader := n.mount(v), n.mount(v.as(singleReader))
	writer.write("rows", "kept")
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "in use", n.id)

	// Nomad also unstages here, although the reader is still there.
	writer.unmount()
	n.restart()
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "in use")
	require.Equal(r, "kept", reader.read("rows"))

	reader.unmount()
	n.delete(v)
	require.Empty(r, n.volumes())
	r.refused(n.mountError(v), codes.NotFound)
}

func (sharedStore) OfADeleteAndAMountThatRaceOnlyOneWins(r *rig) {
	controller, n := r.start(), r.start()
	for i := range r.count(60, 3) {
		v := controller.create(volume{name: fmt.Sprint("v", i), params: settings{"onDelete": "purge"}})
		m := n.claim(v)
		require.NoError(r, m.stage())
		publishing := background(m.publish)
		jitter(r.count(2, 100))
		deleted := controller.tryDelete(v)
		if published := publishing(); published == nil {
			r.refused(deleted, codes.FailedPrecondition)
			require.NoError(r, m.touch())
		} else {
			require.NoError(r, deleted)
			r.refused(published, codes.NotFound)
		}
		m.unmount()
	}
}

func (everyStore) DeleteSparesNeighboursForeignFilesAndLinkTargets(r *rig) {
	n := r.start()
	doomed := n.fill(volume{name: "p/a/v1", params: settings{"onDelete": "purge"}}, "doomed")
	neighbour := n.fill(volume{name: "p/b/v2"}, "neighbour")
	foreign := []string{filepath.Join(r.root, "p", "notes"), filepath.Join(r.base, "notes"), filepath.Join(r.base, "volumes", "notes", "notes")}
	for _, path := range foreign {
		r.write(path, "kept")
	}
	data := r.dataDir("doomed")
	relative, err := filepath.Rel(data, r.dataDir("neighbour"))
	require.NoError(r, err)
	require.NoError(r, os.Link(foreign[0], filepath.Join(data, "hard-link")))
	if r.kind != "smb" { // Samba shows such links to its clients as the folders that they lead to
		require.NoError(r, os.Symlink(relative, filepath.Join(data, "relative")))
		require.NoError(r, os.Symlink(r.root, filepath.Join(data, "absolute")))
	}

	n.delete(doomed)
	r.awaitReclaim("doomed")
	r.awaitReclaim("hard-link")
	r.awaitReclaim("absolute")
	for _, path := range foreign {
		require.Equal(r, "kept", r.read(path))
	}
	n.holds(neighbour, "neighbour")
	require.Equal(r, []string{neighbour.id}, n.volumes())
}

func (everyStore) NoForgedIDDeletesAnything(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"onDelete": "purge"}}, "rows")
	r.write(filepath.Join(r.root, "canary"), "kept")
	snapshot := n.snapshot(v, "monday")

	fields := strings.Split(v.id, ":")
	for i := 1; i < len(fields); i++ {
		for _, forged := range []string{"", ".", "..", "/", "../..", fields[i] + "/..", r.root} {
			id := strings.Join(append(append(fields[:i:i], forged), fields[i+1:]...), ":")
			require.Contains(r, []codes.Code{codes.InvalidArgument, codes.FailedPrecondition}, status.Code(n.tryDelete(volume{id: id})), id)
			require.Error(r, n.validate(volume{id: id}), id)
		}
	}
	for _, id := range []string{"db", ".", "..", "volumes", "canary", strings.Repeat("x", 100)} {
		require.NoError(r, n.tryDelete(volume{id: id}), id)
		require.NoError(r, n.deleteSnapshot(id), id)
	}
	// Either answer will do, so long as nothing goes.
	_, _, _ = n.tryDelete(volume{id: r.root}), n.tryDelete(volume{id: snapshot}), n.deleteSnapshot(v.id)

	require.Equal(r, "kept", r.read(filepath.Join(r.root, "canary")))
	n.holds(v, "rows")
	n.holds(n.create(volume{name: "restored", snapshot: snapshot}), "rows")
}

func (everyStore) AnotherPluginsVolumeIsNeverDeleted(r *rig) {
	r.write(filepath.Join(r.root, "old", "rows"), "kept")
	n := r.start()
	for _, id := range []string{"127.0.0.1#nfs#old##", "127.0.0.1/share#old##", "127.0.0.1#nfs#../..##"} {
		r.refused(n.tryDelete(volume{id: id}), codes.FailedPrecondition, "deregister")
	}
	if !r.disks {
		r.refused(n.createError(volume{name: "old"}), codes.FailedPrecondition, "subDir")
	}
	require.Equal(r, "kept", r.read(filepath.Join(r.root, "old", "rows")))
}

func (folderStore) AFolderGivenBySubDirIsUsedAndNeverDeleted(r *rig) {
	r.write(filepath.Join(r.root, "apps", "old", "rows"), "rows")
	n := r.start()
	v := n.create(volume{name: "old", params: settings{"subDir": "apps/old", "onDelete": "purge"}})
	n.holds(v, "rows")
	n.delete(v)
	n.cli("trash", "purge", "--all")
	require.Equal(r, "rows", r.read(filepath.Join(r.root, "apps", "old", "rows")))

	own, err := filepath.Rel(r.root, filepath.Join(r.base, "volumes"))
	require.NoError(r, err)
	for _, folder := range []string{"..", "apps/../..", own} {
		r.refused(n.createError(volume{name: "escape", params: settings{"subDir": folder}}), codes.InvalidArgument, "subDir")
	}
}

func (posixStore) ALinkLeadsNoMountOutOfTheStore(r *rig) {
	outside := r.newDir(r.dir)
	require.NoError(r, os.Symlink(outside, filepath.Join(r.root, "link")))
	n := r.start()
	v, err := n.tryCreate(volume{name: "escape", params: settings{"subDir": "link/inner"}})
	if err == nil {
		err = n.mountError(v)
	}
	require.Error(r, err)
	require.Empty(r, r.names(outside))
}

func (everyStore) UnpublishRemovesAMountPointAndNoFile(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")

	busy := n.mount(v)
	file, err := os.Open(busy.path("rows"))
	require.NoError(r, err)
	_ = busy.unpublish() // it may refuse a busy mount or detach it
	require.NoError(r, file.Close())
	busy.unmount()
	n.holds(v, "rows")

	plain := n.claim(v)
	plain.write("stray", "kept")
	_ = plain.unpublish() // it may report the folder or leave it
	require.Equal(r, "kept", plain.read("stray"))
	require.NoError(r, os.Remove(plain.path("stray")))
}

func (hostFolder) AStoreOfANewerFormatIsLeftAlone(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", params: settings{"onDelete": "purge"}}, "rows")
	n.stop()
	record := filepath.Join(r.base, "store.json")
	newer := strings.Replace(strings.ReplaceAll(r.read(record), " ", ""), `"format":1`, `"format":99`, 1)
	require.Contains(r, newer, `"format":99`)
	r.write(record, newer)

	n = r.start()
	r.refused(n.tryDelete(v), codes.FailedPrecondition, "upgrade")
	r.refused(n.createError(volume{name: "new"}), codes.FailedPrecondition, "upgrade")
	require.Equal(r, "rows", r.read(filepath.Join(r.dataDir("rows"), "rows")))
}
