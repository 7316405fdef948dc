package backend_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// The targets go through backend.All, so a new back end and a new key are fuzzed with no change here.

const marker = "Marker5Wz"

func nth[T any](list []T, n uint8) T { return list[int(n)%len(list)] }

func requireOneLine(t *testing.T, err error) {
	require.NotContains(t, err.Error(), "\n")
	require.Less(t, len(err.Error()), 3*config.MaxValue)
}

// An accepted value has one spelling, because records and IDs hold it and it is parsed again from there.
func FuzzEveryKeyOfEveryBackEnd(f *testing.F) {
	values := []string{
		"1", "0750", "4M", "true", "7d", "a=b,c=d", "/a/../b", "NAS.example.com", "[::1]:3260", `\\nas\apps\`, "10.0.0.1@tcp:/fs/a", " x\n",
		"iqn.2020-01.com.example:a",
	}
	for i, b := range backend.All {
		for k := range b.AllKeys() {
			f.Add(uint8(i), uint8(k), values[(i+k)%len(values)])
			f.Add(uint8(i), uint8(k), "/a /")
		}
	}
	f.Fuzz(func(t *testing.T, i, k uint8, value string) {
		keys := nth(backend.All, i).AllKeys()
		key := nth(keys, k)
		if key.Places&config.InSecrets != 0 {
			if _, err := keys.Read(config.InSecrets, map[string]string{key.Name: value + marker}); err != nil {
				requireOneLine(t, err)
				require.NotContains(t, err.Error(), marker)
			}
		}
		for _, place := range []config.Place{config.InStore, config.InParameters, config.InContext} {
			read, err := keys.Read(place, map[string]string{key.Name: value})
			if err != nil {
				requireOneLine(t, err)
				continue
			}
			again, err := keys.Read(place, read)
			require.NoError(t, err, "%s = %q became %q", key.Name, value, read)
			require.Equal(t, read, again, "from %q", value)
		}
	})
}

// Whoever made the ID, it leads to no folder outside its share, and to a store that a new volume's ID finds again.
func FuzzTheIDsOfEveryBackEnd(f *testing.F) {
	const ours = "p1:v:db-7bdc25d1694ef984782a:ff542987386f:2899617a227b:"
	for i := range backend.All {
		for _, id := range []string{
			"nas#apps#db##", "nas#apps#../db#x#retain", "//nas/apps#db##", "beegfs://mgmt/a/%2e%2e/b", "zone:10.0.0.1@tcp;/fs:/mnt:/a/db",
			ours + "@nas#/a%23b#vers=3", ours + "@//nas/apps#seal,port=1", ours + "@10.0.0.1@tcp:/fs", ours + "default",
		} {
			f.Add(uint8(i), id, "vers=4.1,ro")
		}
	}
	noStores, err := config.Load(config.Source{Complete: func(*config.Config) error { return nil }})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, i uint8, id, flags string) {
		b := nth(backend.All, i)
		finder := layout.NewFinder(b.Scheme, noStores)
		found, err := finder.Subject(volume.Ref{ID: id}, []string{flags, "x-token=" + marker})
		if err == nil && b.Locate != nil {
			_, err = b.Locate(found.Settings)
		}
		if err != nil {
			requireOneLine(t, err)
			require.NotContains(t, err.Error(), marker)
			return
		}
		require.NotContains(t, strings.Split(found.Keys.Text(layout.KeySubDir), "/"), "..")
		require.NotContains(t, found.Ref, marker)
		again, err := finder.Follow(found.Ref, nil, nil, nil)
		require.NoError(t, err, found.Ref)
		require.Equal(t, found.Ref, again.Ref)
	})
}

// The last file is given to each of the back end's further flags, and as democratic-csi's.
func FuzzTheFilesOfEveryBackEnd(f *testing.F) {
	for i := range backend.All {
		for _, files := range [][3]string{
			{"stores: {default: {path: /srv/a, mountOptions: [ro, noatime]}}", "stores: {default: {mountOptions: ro}}"},
			{"stores: {default: {server: nas, share: /a}}", "stores: {default: {username: a, password: 'b'}}"},
			{"stores: {default: {sysMgmtdHost: m, volDirBasePath: /a}}", "stores: {default: {connAuth: c2VjcmV0, encoding: base64}}"},
			{"config: {beegfsClientConf: {connUseRDMA: 'false'}}\nfileSystemSpecificConfigs: [{sysMgmtdHost: m, config: {connInterfaces: [a]}}]", "", "- {sysMgmtdHost: m, connAuth: secret}"},
			{"nodeSpecificConfigs: [{nodeList: [node], config: {connNetFilter: [10.0.0.0/8]}}]"},
			{"debug: true\nexascaler_map: {a: {exaFS: '10.0.0.1@tcp:/fs', mountPoint: /a, zone: z}}"},
			{"", "", "driver: nfs-client\nnfs: {shareHost: nas, shareBasePath: /a, dirPermissionsUser: root}\nnode: {mount: {mount_flags: ro}}"},
			{"a: &a [*a]", "stores: &a {b: *a}", "&a {driver: *a}"},
		} {
			f.Add(uint8(i), files[0], files[1], files[2])
		}
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, i uint8, settings, secrets, further string) {
		write := func(name, text string) string {
			path := filepath.Join(dir, name)
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			return path
		}
		b := nth(backend.All, i)
		source := config.Source{
			ConfigPath: write("config", settings), SecretsPath: write("secrets", secrets), Keys: b.AllKeys(), NodeID: "node",
			Dialect: b.Dialect, Flags: map[string]string{}, Complete: func(c *config.Config) error { return b.Complete(c, dir) },
		}
		sources := []config.Source{source, source}
		sources[1].Democratic = config.Democratic{Path: write("further", further), Backend: b.Name, Controls: true}
		for _, flag := range b.Dialect.AllFlags() {
			if flag.Key == nil {
				source.Flags = map[string]string{flag.Name: sources[1].Democratic.Path}
				sources = append(sources, source)
			}
		}
		for _, source := range sources {
			live, err := config.Load(source)
			if err != nil {
				requireOneLine(t, err)
				continue
			}
			require.NoError(t, live.Reload(), "the same files are refused the second time")
		}
	})
}
