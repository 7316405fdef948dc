//go:build linux

package mount

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
)

func TestFlagsAreSplitAndFstabWordsDropped(t *testing.T) {
	flags, options, err := ParseFlags([]string{" RO, _netdev,defaults", "", "Vers=4.2,x-systemd.automount,rw", `context="u:r:t:s0:c1,c2"`, "password=MiXed"})
	require.NoError(t, err)
	require.True(t, flags.ReadOnly(), "rw must not undo ro")
	require.Equal(t, Options{"vers=4.2", `context="u:r:t:s0:c1,c2"`, "password=MiXed"}, options)
}

func TestBadFlagsAreRefusedWithoutBeingShown(t *testing.T) {
	for _, flag := range []string{"canary\nro", `canary="`, `canary="a,ip=127.0.0.9,b"`, `context="canary,ip=127.0.0.9"`, "canary\x00", strings.Repeat("canary", MaxFlags)} {
		_, _, err := ParseFlags([]string{flag})
		require.ErrorIs(t, err, volume.Invalid)
		require.NotContains(t, err.Error(), "canary")
	}
}

func TestTheLastOptionForASettingWins(t *testing.T) {
	options := Options{"hard", "nfsvers=4", "nolock", "tcp", "soft", "vers=3", "lock"}
	settled := options.Settle(map[string]string{"nfsvers": "vers", "tcp": "proto=tcp"}, map[string]string{"soft": "hard"})
	require.Equal(t, Options{"lock", "proto=tcp", "soft", "vers=3"}, settled)
}

func FuzzParseFlags(f *testing.F) {
	f.Add(`ro,a="b,c", D=e,,rw`)
	f.Add(`"a,"b","`)
	f.Fuzz(func(t *testing.T, text string) {
		_, options, err := ParseFlags([]string{text})
		if err != nil || len(strings.Join(options, ",")) > MaxFlags {
			return
		}
		_, again, err := ParseFlags(options)
		require.NoError(t, err)
		require.True(t, slices.Equal(options, again), "an option must stay one option: %q", again)
	})
}
