package config_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/config"
)

func TestAFlagsDefaultReachesEveryStoreThatIsSilent(t *testing.T) {
	source := write(t, t.TempDir(), "stores: {own: {mode: 0700}, plain: {server: a}}", "")
	source.Defaults = map[string]string{"mode": "0750"}
	live, err := config.Load(source)
	require.NoError(t, err)
	for store, mode := range map[string]string{"own": "0700", "plain": "0750", "": "0750"} {
		require.Equal(t, mode, live.Current().Store(store).Values["mode"], store)
	}
}

func TestAFlagWithAKeyWinsOverTheDefaultStoresFile(t *testing.T) {
	source := write(t, t.TempDir(), "stores: {default: {server: a, mode: 0700}}", "stores: {default: {password: word}}")
	source.Dialect = &config.Dialect{Flags: []config.Flag{{Name: "host", Key: keys[1]}}}
	source.Flags = map[string]string{"host": "b"}
	live, err := config.Load(source)
	require.NoError(t, err)
	store := live.Current().Store("default")
	require.Equal(t, config.Values{"server": "b", "mode": "0700"}, store.Values)
	require.Equal(t, "word", store.Secrets.Reveal(password))
}

func TestDemocraticCSIsFileGivesTheDefaultStoreAndEveryMountsFlags(t *testing.T) {
	dir := t.TempDir()
	source := write(t, dir, "", "")
	for _, name := range []string{"share", "uid", "gid", "mountOptions"} {
		source.Keys = append(source.Keys, &config.Key{Name: name, Places: config.InStore})
	}
	source.Democratic = config.Democratic{Path: filepath.Join(dir, "driver"), Backend: "nfs", Controls: true}
	require.NoError(t, os.WriteFile(source.Democratic.Path, []byte(`
driver: nfs-client
instance_id:
nfs: {shareHost: nas, shareBasePath: /apps, controllerBasePath: /storage, dirPermissionsMode: 0770, dirPermissionsUser: root, dirPermissionsGroup: 50}
node: {mount: {mount_flags: "vers=3,noatime"}}
`), 0o600))
	live, err := config.Load(source)
	require.NoError(t, err)
	require.Equal(t, config.Values{"mountOptions": "vers=3,noatime"}, live.Current().Store("").Values)
	require.Equal(t, config.Values{"server": "nas", "share": "/apps", "mode": "0770", "uid": "0", "gid": "50", "mountOptions": "vers=3,noatime"},
		live.Current().Store("default").Values)

	require.NoError(t, os.WriteFile(source.Democratic.Path, []byte("\n"), 0o600))
	require.ErrorContains(t, live.Reload(), "is empty")
	require.Equal(t, "nas", live.Current().Store("default").Values["server"])
}

func TestAWatchReportsAChangeOnceAndOnlyWhenTheFileStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		live, err := config.Load(write(t, dir, clean, ""))
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		changes := make(chan error, 10)
		go live.Watch(ctx, time.Second, func() { changes <- live.Reload() })
		time.Sleep(3500 * time.Millisecond)
		for text := "stores:\n"; len(text) < 12; text += "\n" {
			write(t, dir, text, "")
			time.Sleep(time.Second)
		}
		require.Empty(t, changes)
		write(t, dir, "stores: {nas: {server: b}}", "")
		time.Sleep(time.Minute)
		require.Len(t, changes, 1)
		require.NoError(t, <-changes)
		require.Equal(t, "b", live.Current().Stores["nas"].Values["server"])
	})
}
