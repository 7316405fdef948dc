package layout

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
)

func FuzzAHoldsNameReadsBackAsTheSameHold(f *testing.F) {
	for _, node := range []string{"node-1", "a%2Fb+c", "%", ""} {
		f.Add(node + "@0123456789abcdef.0123456789ab.x60")
	}
	f.Fuzz(func(t *testing.T, name string) {
		if hold, ok := ParseHold(name); ok {
			again, ok := ParseHold(hold.String())
			require.True(t, ok)
			require.Equal(t, hold, again)
			require.NotContains(t, hold.String(), "/")
		}
	})
}

func FuzzADamagedRecordNeverLetsDataBeReclaimed(f *testing.F) {
	for _, record := range []string{`{"id":"x","parameters":{"onDelete":"purge"}}`, `{"parameters":{"onDelete":"purge"}}`, `{"format":1,"id":"0123456789ab"}`, `{"id":`, "null"} {
		f.Add([]byte(record))
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		meta, damaged := ReadMeta(volume.ID{Key: "db"}, record)
		require.NotEmpty(t, meta.ID)
		if damaged {
			require.EqualValues(t, Retain, meta.Values().Text(KeyOnDelete))
		}
		if identity, err := StoreIdentity(record); err == nil {
			require.Regexp(t, TokenPattern, identity)
		}
	})
}
