package share

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/layout"
)

func FuzzParseTrashed(f *testing.F) {
	for _, expires := range []string{"1798891200000", "retain", "archive", "never"} {
		f.Add("1798804800000." + expires + ".volume.db-7bdc25d1694ef984782a.ff542987386f")
	}
	f.Fuzz(func(t *testing.T, name string) {
		if item, ok := parseTrashed(name); ok {
			again, ok := parseTrashed(item.String())
			require.True(t, ok)
			require.Equal(t, item, again)
			require.Equal(t, item.policy != layout.ToTrash, item.expires.IsZero())
		}
	})
}
