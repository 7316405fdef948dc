package windows

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASourceHasOneRootWhateverItsCaseOrAddress(t *testing.T) {
	for source, root := range map[string]remote{
		"//nas/Apps/Deep/er": "//nas/apps",
		"//fe80::1%4/apps":   "//fe80--1s4.ipv6-literal.net/apps",
	} {
		r, err := remoteOf(source)
		require.NoError(t, err)
		require.Equal(t, root, r.root())
	}
	_, err := remoteOf("//nas/apps./x")
	require.ErrorContains(t, err, `key "source"`)
}

func TestOnlyALinkToAServerHasATarget(t *testing.T) {
	for text, want := range map[string]remote{
		`\\nas\apps\a\`: "//nas/apps/a", `\\?\UNC\nas\apps\`: "//nas/apps", `\\?\\\nas\apps\`: "//nas/apps",
		`C:\var\lib\kubelet\x`: "", `\\?\C:\var\lib`: "", `\\?\Volume{1}\a\`: "", `\\nas\`: "",
	} {
		link := filepath.Join(t.TempDir(), "link")
		require.NoError(t, os.Symlink(text, link))
		require.Equal(t, want, linkTarget(link), text)
	}
}

func FuzzRegisteredFolder(f *testing.F) {
	for _, text := range []string{`a\b`, `.\pannier`, "Pannier./volumes", "a/. ./b", "a:b", `\\a\\..\\..`, "pannier2"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if folder, err := registeredFolder(text); err == nil {
			require.NotRegexp(t, `(?i)^/|\\|:|[. ](/|$)|^pannier(/|$)`, folder)
		}
	})
}
