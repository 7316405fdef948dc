package lustre

import (
	"encoding/binary"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/config"
)

var sources = map[string]string{
	"192.0.2.1:/testfs":                      "192.0.2.1@tcp:/testfs",
	"192.0.2.1@TCP0:/testFS/":                "192.0.2.1@tcp:/testFS",
	"MGS.example.com@tcp10://fs//a/./b":      "mgs.example.com@tcp10:/fs/a/b",
	"192.0.2.1@tcp, 192.0.2.2@o2ib0:b:/fs/a": "192.0.2.1@tcp,192.0.2.2@o2ib:b@tcp:/fs/a",
	"0@lo:/fs":                               "0@lo:/fs",
	"2001:db8::1@tcp:[2001:db8::2]@tcp1:/fs": "2001:db8::1@tcp:2001:db8::2@tcp1:/fs",
	"192.0.2.1@tcp:testfs":                   "",
	"192.0.2.1:988:/fs":                      "",
	"192.0.2.1@tcp::/fs":                     "",
	"192.0.2.1@tcp,device=x:/fs":             "",
	"192.0.2.1@tcp:/muchtoolongname":         "",
	"192.0.2.1@tcp:/fs/../other":             "",
	":/fs":                                   "",
}

func TestASourceHasOneSpellingOrIsRefused(t *testing.T) {
	for given, want := range sources {
		got, err := keySource.Parse(given)
		require.Equal(t, want, got, given)
		require.Equal(t, want == "", err != nil, given)
	}
}

// An ID holds the spelling, which must lead to the same place when it is read again.
func FuzzASourcesSpellingIsStable(f *testing.F) {
	for given := range sources {
		f.Add(given)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := parseSource(text); err == nil {
			second, err := parseSource(first.String())
			require.NoError(t, err)
			require.Equal(t, first, second)
		}
	})
}

func encoded(given map[string]string) ([]byte, error) {
	values, err := keys.Read(config.InParameters, given)
	if err == nil {
		err = tidy(values)
	}
	if err != nil {
		return nil, err
	}
	l, err := layoutOf(values)
	if err != nil || len(l.components) == 0 {
		return nil, err
	}
	return l.encode(), nil
}

// The values are those that `lfs setstripe` of 2.17.57 left on a folder, without the object numbers.
func TestLayoutsAreEncodedAsLfsDoes(t *testing.T) {
	const progressive = "d00bd60bc0000000000000000000020000000000000000000000000000000000" +
		"000000000000000000000000000000000000400000000000800000002000000000000000000000000000000000000000" +
		"00000000000000000000400000000000ffffffffffffffffa00000002000000000000000000000000000000000000000" +
		"d00bd10b0100000000000000000000000000000000000000000000000100ffff" +
		"d00bd10b010000000000000000000000000000000000000000000000ffffffff"
	for _, c := range []struct {
		given map[string]string
		want  string
	}{
		{map[string]string{"stripeCount": "2", "stripeSize": "4 MiB"}, "d00bd10b0100000000000000000000000000000000000000000040000200ffff"},
		{map[string]string{"stripeCount": "1", "pool": "testfs.fast"}, "d00bd30b0100000000000000000000000000000000000000000000000100ffff66617374000000000000000000000000"},
		{map[string]string{"layout": "-E 4M -c 1 -E -1 -c -1"}, progressive},
		{map[string]string{"layout": "-E4m\n--component-end=EOF --stripe-count -1", "stripeCount": "1"}, progressive},
	} {
		got, err := encoded(c.given)
		require.NoError(t, err)
		require.Equal(t, c.want, hex.EncodeToString(got), c.given)
	}
}

var badLayouts = map[string]string{
	"-c 2":                          "start with -E",
	"-E 4M":                         "end of the file",
	"-E 8M -E 4M -E -1":             "do not rise",
	"-E 1000 -E -1":                 "multiple of 64K",
	"-E 99999999P -E -1":            "multiple of 64K",
	"-E 3M -S 2M -E -1":             "multiple of its stripe size",
	"-E 1M -E -1 -L mdt":            "-L mdt",
	"-E -1 -Z lz4":                  `"-Z"`,
	"-E -1 -c":                      "stripe count",
	"-E -1 -S 4G":                   "below 4G",
	"-E -1 -p a-much-too-long-name": "pool",
}

func TestABadLayoutIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range badLayouts {
		_, err := encoded(map[string]string{"layout": text})
		require.ErrorContains(t, err, cause, text)
	}
}

func FuzzAnAcceptedLayoutStatesItsOwnSize(f *testing.F) {
	f.Add("-E 1M -L mdt -E 1G -p fast -S 1M -E eof -c 4")
	for text := range badLayouts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if data, err := encoded(map[string]string{"layout": text}); err == nil && len(data) > 32 {
			require.EqualValues(t, len(data), binary.NativeEndian.Uint32(data[4:]))
		}
	})
}

func TestOneEndOfAProjectRangeImpliesTheOther(t *testing.T) {
	for want, given := range map[[2]uint32]config.Values{
		{1 << 24, 1<<31 - 1}:    {},
		{1, 5000}:               {"maxProjectId": "5000"},
		{10000, 1<<32 - 2}:      {"minProjectId": "10000", "maxProjectId": "4294967295"},
		{3000000000, 1<<32 - 2}: {"minProjectId": "3000000000"},
		{7, 7}:                  {"projectId": "7", "minProjectId": "10000"},
	} {
		p, err := projectsOf(given, source{})
		require.NoError(t, err)
		require.Equal(t, want, [2]uint32{p.first, p.last})
	}
	_, err := projectsOf(config.Values{"minProjectId": "9", "maxProjectId": "8"}, source{})
	require.ErrorContains(t, err, "minProjectId")
}

func TestADefaultQuotaDoesNotMakeEveryProjectLookUsed(t *testing.T) {
	require.True(t, quotaRequest{HardKiB: 1024}.limited())
	require.False(t, quotaRequest{HardKiB: 1024, KiBTime: usesDefault, HardFiles: 10, FilesTime: usesDefault}.limited())
}
