package share

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pannier-csi/pannier/plugin/volume"
	_ "github.com/pannier-csi/pannier/test/seeded"
)

func TestAnyNodeIDGivesAHoldThatEveryServerCanName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := hold{
			node: shortNode(rapid.StringN(1, 256, 256).Draw(t, "node")), holder: "0123456789abcdef", mount: volume.Token(),
			kind:    rapid.SampledFrom([]holdKind{reading, writing, writingOnly, copying}).Draw(t, "kind"),
			silence: time.Duration(rapid.IntRange(1, 1e6).Draw(t, "silence")) * time.Second,
		}
		require.Regexp(t, `^[\w.~%+@-]{1,255}$`, h.String())
		read, ok := parseHold(h.String())
		require.True(t, ok)
		require.Equal(t, h, read)
	})
}

func TestOnlyASoleWriterOnAnotherNodeExcludesAWriter(t *testing.T) {
	var excluded []string
	for _, a := range []holdKind{reading, writing, writingOnly, copying} {
		for _, b := range []holdKind{reading, writing, writingOnly, copying} {
			require.False(t, hold{holder: "1", kind: a}.excludes(hold{holder: "1", kind: b}))
			if (hold{holder: "1", kind: a}).excludes(hold{holder: "2", kind: b}) {
				excluded = append(excluded, string(a+b))
			}
		}
	}
	require.Equal(t, []string{"wx", "xw", "xx"}, excluded)
}

func FuzzParseTrashed(f *testing.F) {
	for _, expires := range []string{"1798891200000", "retain", "archive", "never"} {
		f.Add("1798804800000." + expires + ".volume.db-7bdc25d1694ef984782a.ff542987386f")
	}
	f.Fuzz(func(t *testing.T, name string) {
		if item, ok := parseTrashed(name); ok {
			again, ok := parseTrashed(item.String())
			require.True(t, ok)
			require.Equal(t, item, again)
			require.Equal(t, item.policy != toTrash, item.expires.IsZero())
		}
	})
}

func FuzzParseSubDir(f *testing.F) {
	for _, text := range []string{"a/b/", "/", "../a", `a\..\b`, "a/./b", "${pv.metadata.name}"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if clean, err := parseSubDir(text); err == nil {
			require.NotRegexp(t, `^/|(^|/)\.\.?(/|$)`, clean)
		}
	})
}
