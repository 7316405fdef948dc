package volume_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pannier-csi/pannier/plugin/volume"
	_ "github.com/pannier-csi/pannier/test/seeded"
)

// Stores on users' disks depend on these.
func TestKeysAndIDsKeepTheirForm(t *testing.T) {
	require.Equal(t, "db-7bdc25d1694ef984782a", volume.Key("db"))
	id, err := volume.ParseID("p1:s:db-7bdc25d1694ef984782a:ff542987386f:2899617a227b:@fd00::1#/apps#vers=3")
	require.NoError(t, err)
	require.Equal(t, volume.ID{
		Snapshot: true, Key: "db-7bdc25d1694ef984782a", Generation: "ff542987386f", StoreID: "2899617a227b", Store: "@fd00::1#/apps#vers=3",
	}, id)
}

func TestNamesThatLookAlikeGetKeysOfTheirOwn(t *testing.T) {
	keys := map[string]bool{}
	names := []string{"db", "DB", "db[0]", "db-0", "DB_0", "Db 0", "db ", "..", ".", "é", "e\u0301", strings.Repeat("a", 99) + "1", strings.Repeat("a", 99) + "2"}
	for _, name := range names {
		keys[strings.ToLower(volume.Key(name))] = true
	}
	require.Len(t, keys, len(names))
}

func TestAnyNameGivesAnIDThatReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := volume.ID{
			Snapshot: rapid.Bool().Draw(t, "snapshot"), Key: volume.Key(rapid.String().Draw(t, "name")),
			Generation: volume.Token(), StoreID: volume.Token(), Store: rapid.StringMatching(`[ -~]{1,40}`).Draw(t, "store"),
		}
		require.Regexp(t, "^"+volume.KeyPattern+"$", id.Key)
		read, err := volume.ParseID(id.String())
		require.NoError(t, err)
		require.Equal(t, id, read)
	})
}

func TestAnIDFromANewerVersionIsNotTakenForNothing(t *testing.T) {
	const id = "p2:v:whatever"
	require.True(t, volume.Ours(id))
	_, err := volume.ParseID(id)
	require.ErrorIs(t, err, volume.Refused)
	require.ErrorContains(t, err, "upgrade")
}

func FuzzParseID(f *testing.F) {
	for _, key := range []string{"db-7bdc25d1694ef984782a", "..", "a/b", "", "db\n"} {
		f.Add("p1:v:" + key + ":ff542987386f:2899617a227b:default")
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := volume.ParseID(text)
		if err != nil {
			require.Less(t, len(err.Error()), 2500)
			return
		}
		require.Equal(t, text, id.String())
		require.Regexp(t, `^[a-z0-9-]+/[0-9a-f]{12}$`, id.Key+"/"+id.Generation)
	})
}
