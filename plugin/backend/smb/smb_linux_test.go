package smb

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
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
		"an account with no password": {layout.Settings{Given: mount.Options{"guest", "user=bob"}}, mount.Options{"username=bob", "password="}},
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

func TestPermissionsAreLeftToTheServerOnlyWhereNobodyHasSetAny(t *testing.T) {
	for _, c := range []struct {
		values config.Values
		given  mount.Options
		noperm bool
	}{
		{noperm: true}, {given: mount.Options{"vers=3.1.1"}, noperm: true}, {given: mount.Options{"perm"}},
		{values: config.Values{"uid": "7"}}, {values: config.Values{"mode": "755"}}, {given: mount.Options{"file_mode=0600"}},
	} {
		at, err := locate(layout.Settings{Values: c.values.Over(config.Values{"source": "//nas/apps"}), Given: c.given})
		require.NoError(t, err)
		require.Equal(t, c.noperm, at.Remote.(remote).options.Has("noperm"), c)
	}
}

func TestAServerThatTakesConnectionsAndAnswersNothingIsKeptFromTheKernel(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	r := remote{source: "//127.0.0.1/apps", options: mount.Options{fmt.Sprint("port=", silent.Addr().(*net.TCPAddr).Port)}, login: login{guest: true}}
	err = r.Mount(ctx, filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, volume.Unreachable)
	require.ErrorContains(t, err, "does not answer")
}

const owner = "\x00\x00\x00\x01" + "\x00\x00\x00\x03LAB" + "\x00\x00\x00\x03ann"

// cacheUntil returns a cache with one ticket.
func cacheUntil(ends byte) string {
	const name, none = "\x00\x00\x00\x01" + owner, "\x00\x00\x00\x00"
	return "\x05\x04\x00\x02xx" + name +
		name + name + "\x00\x12\x00\x00\x00\x03key" + none + none + "\x00\x00\x00" + string(ends) + none + "\x00" + none +
		"\x00\x00\x00\x01\x00\x02\x00\x00\x00\x04addr" + none + "\x00\x00\x00\x06ticket" + none
}

func TestOlderTicketsNeverReplaceNewerOnes(t *testing.T) {
	dir, uid := t.TempDir(), fmt.Sprint(os.Getuid())
	for _, step := range [][2]byte{{5, 5}, {9, 9}, {7, 9}} {
		r := remote{options: mount.Options{"cruid=" + uid}, cacheDir: dir, login: login{tickets: config.NewSecret(cacheUntil(step[0]))}}
		require.NoError(t, r.installTickets())
		kept, err := os.ReadFile(filepath.Join(dir, "krb5cc_"+uid))
		require.NoError(t, err)
		require.Equal(t, tickets{owner, uint32(step[1])}, readTickets(string(kept)))
	}
}

func FuzzTickets(f *testing.F) {
	f.Add(cacheUntil(9))
	f.Add(cacheUntil(9)[:27])
	f.Add("\x05\x04\x00\x00\x00\x00\x00\x01\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, text string) {
		if found, longer := readTickets(text), readTickets(text+"more tickets"); found.principal != "" {
			require.Equal(t, found.principal, longer.principal)
			require.LessOrEqual(t, found.ends, longer.ends)
		}
	})
}
