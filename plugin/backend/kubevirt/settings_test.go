package kubevirt

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pannier-csi/pannier/plugin/volume"
	_ "github.com/pannier-csi/pannier/test/seeded"
)

// Disks in users' clusters depend on this.
func TestObjectNamesKeepTheirForm(t *testing.T) {
	const generated = "pvc-0b1c2d3e-1111-4222-8333-444455556666"
	f := family[*drive]{prefix: "pvc"}
	require.Equal(t, "pvc-db-7bdc25d1694ef984782a-0", f.objectName("db", 0))
	require.Equal(t, generated, f.objectName(generated, 0))
	require.NotEqual(t, generated, f.objectName(generated, 1))
}

func TestAnyNameGivesADiskThatKubeVirtAccepts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := family[*drive]{prefix: rapid.StringMatching(`[a-z]([a-z0-9-]{0,22}[a-z0-9])?`).Draw(t, "prefix")}
		name := rapid.String().Draw(t, "name")
		object := f.objectName(name, rapid.IntRange(0, 1e9).Draw(t, "n"))
		require.Regexp(t, `^[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$`, object)
		require.Regexp(t, "^"+f.prefix+"-(.*-)?"+volume.Digest(name), object)
	})
}

func TestLabelsAreASelectorAndNothingMore(t *testing.T) {
	labels, err := parseLabels(" b = 2 ,\r\nexample.com/a=,b=2, ")
	require.NoError(t, err)
	require.Equal(t, "b=2,example.com/a=", labels)
	for _, text := range []string{"a", "a!=b", "a==b", "a=b c", "=b", "a=1,a=2", "a in (b)"} {
		_, err := parseLabels(text)
		require.Error(t, err, text)
	}
}

func TestEnforcementAllowsWhatItNames(t *testing.T) {
	for text, allowed := range map[string][]string{
		"":                                     {"", "fast", "slow"},
		"# nothing yet\n":                      {"", "fast", "slow"},
		"allowAll: true":                       {"", "fast", "slow"},
		"AllowDefault: yes\nallowList:\n":      {""},
		"allowAll: false\r\nallowList: [fast]": {"fast"},
		"{}":                                   nil,
	} {
		e, err := parseEnforcement(text)
		require.NoError(t, err, text)
		var got []string
		for _, class := range []string{"", "fast", "slow"} {
			if e.checkClass(class) == nil {
				got = append(got, class)
			}
		}
		require.Equal(t, allowed, got, text)
	}
	for _, text := range []string{"allowAll: maybe", "allowList: fast", "allowList: [[a]]", "fast", "storageSnapshotMapping: [{class: a}]", "allowAll: ["} {
		_, err := parseEnforcement(text)
		require.ErrorContains(t, err, enforcementVariable, text)
	}
}

func FuzzSettings(f *testing.F) {
	for _, text := range []string{"a=b,c.d/e=", "allowList: &a [*a]", "storageSnapshotMapping: [{storageClasses: [a], volumeSnapshotClasses: [b]}]"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if labels, err := parseLabels(text); err == nil {
			again, err := parseLabels(labels)
			require.NoError(t, err)
			require.Equal(t, labels, again)
		}
		if _, err := parseEnforcement(text); err != nil {
			require.ErrorContains(t, err, enforcementVariable)
		}
		require.LessOrEqual(t, len(unitSerial([]byte(text))), len(text))
	})
}
