package layout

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
		h := Hold{
			Node: ShortNode(rapid.StringN(1, 256, 256).Draw(t, "node")), Holder: "0123456789abcdef", Mount: volume.Token(),
			Kind:    rapid.SampledFrom([]HoldKind{Reading, Writing, WritingOnly, Copying}).Draw(t, "kind"),
			Silence: time.Duration(rapid.IntRange(1, 1e6).Draw(t, "silence")) * time.Second,
		}
		require.Regexp(t, `^[\w.~%+@-]{1,255}$`, h.String())
		read, ok := ParseHold(h.String())
		require.True(t, ok)
		require.Equal(t, h, read)
	})
}

func TestOnlyASoleWriterOnAnotherNodeExcludesAWriter(t *testing.T) {
	var excluded []string
	for _, a := range []HoldKind{Reading, Writing, WritingOnly, Copying} {
		for _, b := range []HoldKind{Reading, Writing, WritingOnly, Copying} {
			require.False(t, Hold{Holder: "1", Kind: a}.Excludes(Hold{Holder: "1", Kind: b}))
			if (Hold{Holder: "1", Kind: a}).Excludes(Hold{Holder: "2", Kind: b}) {
				excluded = append(excluded, string(a+b))
			}
		}
	}
	require.Equal(t, []string{"wx", "xw", "xx"}, excluded)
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
