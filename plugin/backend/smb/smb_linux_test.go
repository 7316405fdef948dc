package smb

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
)

func TestEverySpellingOfASourceIsOne(t *testing.T) {
	for _, text := range []string{"//nas/Apps/x", `\\NAS\Apps\x\`, "nas/Apps//x", "smb://nas/Apps/x"} {
		source, err := parseSource(text)
		require.NoError(t, err)
		require.Equal(t, "//nas/Apps/x", source)
	}
	for _, text := range []string{"//nas", "//user:secret@nas/apps", "//nas:445/apps", "//nas/apps/../other"} {
		_, err := parseSource(text)
		require.Error(t, err, text)
	}
}

func TestALoginComesFromOnePlace(t *testing.T) {
	secrets := config.Hide(config.Values{"username": `CORP\ann`, "password": "a,b"})
	ann := mount.Options{"username=ann", "domain=CORP", "password=a,,b"}
	for name, c := range map[string]struct {
		settings layout.Settings
		want     mount.Options
	}{
		"the store's":                 {layout.Settings{Secrets: secrets, StoreSecrets: true}, ann},
		"among the store's options":   {layout.Settings{Secrets: config.Hide(config.Values{"mountOptions": "x"}), StoreSecrets: true, Configured: mount.Options{"user=bob%x"}}, mount.Options{"username=bob", "password=x"}},
		"secrets before flags":        {layout.Settings{Secrets: secrets, Given: mount.Options{"user=bob", "pass=x"}}, ann},
		"flags before the store's":    {layout.Settings{Secrets: secrets, StoreSecrets: true, Given: mount.Options{"user=bob%x"}}, mount.Options{"username=bob", "password=x"}},
		"no password for another":     {layout.Settings{Secrets: secrets, StoreSecrets: true, Given: mount.Options{"username=bob"}}, mount.Options{"username=bob", "password="}},
		"a guest sends none of these": {layout.Settings{Secrets: secrets, StoreSecrets: true, Given: mount.Options{"guest"}}, mount.Options{"username=", "password="}},
	} {
		c.settings.Values = config.Values{"source": "//nas/apps"}
		at, err := locate(c.settings)
		require.NoError(t, err, name)
		r, ok := at.Remote.(remote)
		require.True(t, ok)
		require.Equal(t, c.want, r.login.options(), name)
		require.False(t, r.options.Has("username", "password"), name)
	}
}

func FuzzPrincipal(f *testing.F) {
	const owner = "\x00\x00\x00\x01" + "\x00\x00\x00\x03LAB" + "\x00\x00\x00\x03ann"
	const cache = "\x05\x04\x00\x02xx" + "\x00\x00\x00\x01" + owner
	require.Equal(f, owner, principal(cache+"tickets"))
	f.Add(cache)
	f.Add(cache[:len(cache)-1])
	f.Add("\x05\x04\x00\x00\x00\x00\x00\x01\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, text string) {
		if found := principal(text); found != "" {
			require.Equal(t, found, principal(text+"more tickets"))
		}
	})
}
