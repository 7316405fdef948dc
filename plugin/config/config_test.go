package config_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pannier-csi/pannier/plugin/config"
	_ "github.com/pannier-csi/pannier/test/seeded"
)

var (
	password = &config.Key{Name: "password", Places: config.InSecrets}
	keys     = config.Keys{
		password,
		{Name: "server", Places: config.Anywhere},
		{Name: "mode", Aliases: []string{"mountPermissions"}, Places: config.Anywhere, Parse: config.Mode},
		{Name: "shared", Places: config.InStore, Parse: config.Bool},
		{Name: "options", Places: config.InStore, List: true},
	}
)

const clean = "takeoverAfter: 30s\nstores:\n  nas:\n    server: \"a\"\n    mode: \"0750\"\n    shared: true\n    options: [x, y=1]\n"

func write(t require.TestingT, dir, settings, secrets string) config.Source {
	source := config.Source{
		ConfigPath: filepath.Join(dir, "config"), SecretsPath: filepath.Join(dir, "secrets"),
		Keys: keys, Complete: func(*config.Config) error { return nil },
	}
	require.NoError(t, os.WriteFile(source.ConfigPath, []byte(settings), 0o600))
	require.NoError(t, os.WriteFile(source.SecretsPath, []byte(secrets), 0o600))
	return source
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	for name, text := range map[string]string{
		"clean":           clean,
		"Windows":         "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"empty lines":     "\n---\n" + strings.ReplaceAll(clean, "\n", "  \n\n") + "---\n",
		"unquoted":        strings.ReplaceAll(clean, `"`, ""),
		"no leading zero": strings.ReplaceAll(clean, `"0750"`, "750"),
		"letter case":     "TAKEOVERAFTER: 30S\nStores:\n  NAS:\n    Server: a\n    MountPermissions: 0o750\n    SHARED: Yes\n    Options: x,y=1\n",
		"JSON":            `{"takeoverAfter": "30s", "stores": {"nas": {"server": "a", "mode": 750, "shared": true, "options": ["x", "y=1"]}}}`,
	} {
		live, err := config.Load(write(t, t.TempDir(), text, ""))
		require.NoError(t, err, name)
		require.Equal(t, 30*time.Second, live.Current().Duration(config.TakeoverAfter), name)
		require.Equal(t, config.Values{"server": "a", "mode": "0750", "shared": "true", "options": "x,y=1"}, live.Current().Stores["nas"].Values, name)
	}
}

func TestABadFileIsRefusedWithItsLineAndMend(t *testing.T) {
	for text, want := range map[string]string{
		"stores:\n  nas:\n    servr: a":                `line 3: unknown key "servr"; did you mean "server"?`,
		"store:\n  nas: {}":                            `did you mean "stores"?`,
		"server: a":                                    "put it under `stores:`",
		"stores:\n  nas: {}\n  NAS: {}":                `line 3: store "nas" is given twice`,
		"stores:\n  nas: {server: a, Server: b}":       "given twice",
		"stores:\n  nas: {password: a}":                "move it to secrets",
		"stores:\n  nas:\n    server: [a, b]":          "takes one value",
		"stores:\n  nas:\n    server: <no value>":      "the template found nothing",
		"stores:\n\tnas: {}":                           "indent with spaces",
		"stores:\n  - nas":                             "line 2: expected `key: value`",
		"takeoverAfter: 60":                            "a number and a unit",
		"stores: {}\n---\nstores: {}":                  "second YAML document",
		"stores: &a {nas: *a}":                         "line 1",
		strings.Repeat("[", 100_000):                   "not valid YAML",
		"# " + strings.Repeat("long ", config.MaxFile): "limit of 1 MiB",
	} {
		_, err := config.Load(write(t, t.TempDir(), text, ""))
		require.ErrorContains(t, err, want)
	}
}

func TestAPasswordIsReadAsTypedOrRefusedWithoutBeingShown(t *testing.T) {
	load := func(value string) (*config.Live, error) {
		return config.Load(write(t, t.TempDir(), clean, "stores:\n  nas:\n    password: "+value+"\n"))
	}
	for _, typed := range []string{"0123", "no", "null", "~", "1e3", "a#b", "a,b", `a\n`, "2027-01-02"} {
		live, err := load(typed)
		require.NoError(t, err)
		require.Equal(t, typed, live.Current().Stores["nas"].Secrets.Reveal(password))
	}
	for _, typed := range []string{"can #ary", "#canary", "&canary", "&can ary", "!canary", "*canary", "can: ary", "{canary}", "'canary", "x\n    canary: y"} {
		_, err := load(typed)
		require.Error(t, err, typed)
		require.NotRegexp(t, `\b(can|ary|canary)\b`, err.Error())
	}
}

func TestAnyPasswordSurvivesBeingRenderedAsJSON(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[ -~\n\t\x{a0}-\x{2fff}\x{1f600}-\x{1f64f}]{1,40}`).Draw(t, "password")
		quoted, err := json.Marshal(text)
		require.NoError(t, err)
		live, err := config.Load(write(t, dir, clean, "stores: {nas: {password: "+string(quoted)+"}}"))
		require.NoError(t, err)
		require.Equal(t, text, live.Current().Stores["nas"].Secrets.Reveal(password))
	})
}

func TestAReloadSwapsBothFilesOrNeither(t *testing.T) {
	dir := t.TempDir()
	const secrets = "stores: {nas: {password: old}}"
	live, err := config.Load(write(t, dir, clean, secrets))
	require.NoError(t, err)
	before := live.Current()
	for _, broken := range [][2]string{{"stores: {nas: {server: b}}", "{"}, {"", ""}, {clean, ""}, {"stores: {other: {}}", secrets}} {
		write(t, dir, broken[0], broken[1])
		require.Error(t, live.Reload())
		require.Error(t, live.Rejected())
		require.Same(t, before, live.Current())
	}
	write(t, dir, "stores: {nas: {server: b}}", "stores: {nas: {password: new}}")
	require.NoError(t, live.Reload())
	require.NoError(t, live.Rejected())
	require.Equal(t, "b", live.Current().Stores["nas"].Values["server"])
	require.Equal(t, "new", live.Current().Stores["nas"].Secrets.Reveal(password))
}

func TestMountOptionsThatYAMLCutsAtACommaAreNotShown(t *testing.T) {
	_, err := config.Load(write(t, t.TempDir(), "stores: {nas: {server: username=a,password=canary}}", ""))
	require.ErrorContains(t, err, "in quotes")
	require.NotContains(t, err.Error(), "canary")
}

func TestASecretNeverPrints(t *testing.T) {
	store := struct{ hidden config.Store }{config.Store{Secrets: config.Hide(config.Values{"password": "canary"})}}
	encoded, err := json.Marshal(store.hidden)
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprintf("%v %+v %#v %v %s", store, store, store, store.hidden, encoded), "canary")
}

func FuzzLoad(f *testing.F) {
	f.Add(clean, "stores: {nas: {password: x}}")
	f.Add("stores: &a {nas: *a}", "? [a]\n: b")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, settings, secrets string) {
		live, err := config.Load(write(t, dir, settings, secrets))
		if err != nil {
			require.Contains(t, err.Error(), dir, "an error names its file")
			return
		}
		require.GreaterOrEqual(t, live.Current().Duration(config.TakeoverAfter), time.Second)
	})
}

func FuzzRead(f *testing.F) {
	f.Add("MountPermissions", "750")
	f.Add("mode", "0o7777")
	f.Add("serve", "")
	f.Fuzz(func(t *testing.T, name, value string) {
		values, err := keys.Read(config.InParameters, map[string]string{name: value})
		if err != nil {
			require.Contains(t, err.Error(), "key")
			return
		}
		again, err := keys.Read(config.InParameters, values)
		require.NoError(t, err)
		require.Equal(t, values, again)
	})
}
