package conformance

import (
	"encoding/json"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

type trashed struct {
	ID, Name, Kind, Store string
	Deleted, Expires      time.Time
}

// trash lists the trash by name.
func (n *node) trash(flags ...string) map[string]trashed {
	n.r.Helper()
	var entries []trashed
	require.NoError(n.r, json.Unmarshal([]byte(n.cli(append([]string{"trash", "list", "--json"}, flags...)...)), &entries))
	byName := map[string]trashed{}
	for _, entry := range entries {
		byName[entry.Name] = entry
	}
	return byName
}

func (everyStore) ADeleteCanBeUndoneForADay(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db[0]"}, "rows")
	snapshot := n.snapshot(v, "monday")
	n.delete(v)
	require.NoError(r, n.deleteSnapshot(snapshot))
	require.Empty(r, n.volumes())

	trash := n.trash()
	entry := trash["db[0]"]
	require.Equal(r, trashed{v.id, "db[0]", "volume", "default", entry.Deleted, entry.Expires}, entry)
	require.Equal(r, 24*time.Hour, entry.Expires.Sub(entry.Deleted))
	require.Equal(r, "snapshot", trash["monday"].Kind)

	n.cli("trash", "restore", "db[0]")
	n.cli("trash", "restore", snapshot)
	n.holds(v, "rows")
	require.Equal(r, v.id, n.create(v).id)
	n.holds(n.create(volume{name: "restored", snapshot: snapshot}), "rows")
	r.refused(n.tryDelete(n.mount(v).v), codes.FailedPrecondition, "in use")
}

func (everyStore) OnDeleteDecidesHowLongTheDataStays(r *rig) {
	n := r.start()
	for name, params := range map[string]settings{
		"purged": {"onDelete": "purge"}, "expired": {"keepFor": "1s"}, "trashed": {"ondelete": "delete"},
		"retained": {"onDelete": "retain", "keepFor": "1s"}, "archived": {"onDelete": "Archive", "keepFor": "1s"},
	} {
		n.delete(n.fill(volume{name: name, params: params}, name))
	}
	r.awaitReclaim("purged")
	r.awaitReclaim("expired")
	trash := n.trash()
	require.NotZero(r, trash["trashed"].Expires)
	for _, name := range []string{"retained", "archived"} {
		require.Contains(r, trash, name)
		require.Zero(r, trash[name].Expires)
		require.Len(r, r.copies(name), 1)
	}

	n.cli("trash", "purge", "retained")
	require.Empty(r, r.copies("retained"))
	require.Len(r, r.copies("archived"), 1)
	require.Len(r, r.copies("trashed"), 1)
}

func (hostFolder) RestoreNeverReplacesOrGuesses(r *rig) {
	n := r.start()
	first := n.fill(volume{name: "db"}, "first")
	n.delete(first)
	second := n.fill(volume{name: "db"}, "second")
	n.cli("trash", "restore", first.id)
	n.holds(first, "first")
	n.holds(second, "second")
	require.Equal(r, second.id, n.create(second).id)

	n.delete(first)
	n.holds(second, "second")
	n.delete(second)
	_, err := n.tryCLI("trash", "restore", "db")
	require.ErrorContains(r, err, "ID")
	_, err = n.tryCLI("trash", "restore", "unheard-of")
	require.ErrorContains(r, err, "unheard-of")
	// With nothing named, purge may take only what has expired.
	_, _ = n.tryCLI("trash", "purge")

	n.cli("trash", "restore", first.id)
	n.holds(first, "first")
	require.Len(r, r.copies("second"), 1)
	n.cli("trash", "purge", "--all")
	require.Empty(r, n.trash())
	require.Empty(r, r.copies("second"))
	n.holds(first, "first")
}
