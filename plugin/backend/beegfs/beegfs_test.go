package beegfs

import (
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// files holds the text of each file, by its flag.
type files map[string]string

const (
	flagConfig  = "config-path"
	flagSecrets = "secrets-path"
	first       = "192.0.2.1"
	second      = "192.0.2.2"
)

func (f files) load(t *testing.T) (*config.Config, error) {
	dir, paths := t.TempDir(), map[string]string{}
	for _, flag := range []string{flagConfig, flagSecrets, flagConnAuth, flagTLSCerts, flagTemplate} {
		paths[flag] = filepath.Join(dir, flag)
		require.NoError(t, os.WriteFile(paths[flag], []byte(f[flag]), 0o600))
	}
	live, err := config.Load(config.Source{
		ConfigPath: paths[flagConfig], SecretsPath: paths[flagSecrets], Keys: Backend.AllKeys(), Dialect: dialect, NodeID: "node-0", Flags: paths,
		Complete: func(c *config.Config) error { return Backend.Complete(c, dir) },
	})
	if err != nil {
		return nil, err
	}
	return live.Current(), nil
}

func (f files) client(t *testing.T, host string) client {
	t.Helper()
	loaded, err := f.load(t)
	require.NoError(t, err)
	c, err := newClient(layout.Settings{Values: config.Values{keyHost.Name: host}, Config: loaded}, nil)
	require.NoError(t, err)
	return c
}

func TestBlocksWinInTheOrderThatTheVendorsCodeApplies(t *testing.T) {
	f := files{flagConfig: `
nodeSpecificConfigs:
  - nodeList: [node-0]
    fileSystemSpecificConfigs:
      - {sysMgmtdHost: 192.0.2.1, config: {beegfsClientConf: {tuneMsgBufNum: 4}, connInterfaces: []}}
    config: {beegfsClientConf: {connMaxInternodeNum: 2, connRDMABufNum: 2, tuneMsgBufNum: 2}, connInterfaces: [eth2]}
  - nodeList: [node-1]
    config: {beegfsClientConf: {logLevel: 5}}
fileSystemSpecificConfigs:
  - sysMgmtdHost: 192.0.2.1
    config: {beegfsClientConf: {connRDMABufNum: 3, tuneMsgBufNum: 3}, connInterfaces: [ib0, ib1]}
config:
  beegfsClientConf: {logLevel: 1, connMaxInternodeNum: 1, connRDMABufNum: 1, tuneMsgBufNum: 1}
  connInterfaces: [eth1]
  connNetFilter: [192.0.2.0/24]
`}
	named, other := f.client(t, first).server.Values, f.client(t, second).server.Values
	require.Subset(t, parseConf(named[serverConf]), conf{"logLevel": "1", "connMaxInternodeNum": "2", "connRDMABufNum": "3", "tuneMsgBufNum": "4"})
	require.Subset(t, named, config.Values{"connInterfacesFile": "ib0\nib1\n", "connNetFilterFile": "192.0.2.0/24\n"})
	require.Subset(t, parseConf(other[serverConf]), conf{"logLevel": "1", "connRDMABufNum": "2", "tuneMsgBufNum": "2"})
	require.Equal(t, "eth2\n", other["connInterfacesFile"])
}

func TestAConfigGivesTheSameClientHoweverItWasSaved(t *testing.T) {
	want := files{flagConfig: "config:\n  beegfsClientConf:\n    connUseRDMA: \"true\"\n"}.client(t, first).Identity()
	for _, text := range []string{
		"config:\n  beegfsClientConf:\n    connUseRDMA: true",
		"\ufeff---\r\nCONFIG:\r\n\r\n  beegfsclientconf:\r\n    connuserdma: Yes # fast\r\n",
		`{"config": {"beegfsClientConf": {"connUseRDMA": true, "connClientPortUDP": 8004, "sysMgmtdHost": "192.0.2.9"}}}`,
		"nodeSpecificConfigs: [{nodeList: [node-0], config: {beegfsClientConf: {connUseRDMA: on}}}]",
	} {
		require.Equal(t, want, files{flagConfig: text}.client(t, first).Identity(), text)
	}
}

func TestRawSecretsGainANewlineAndBase64OnesDoNot(t *testing.T) {
	for item, want := range map[string]string{
		"connAuth: secret1":                                   "secret1\n",
		"connAuth: 012345\r\n  encoding: raw # usual":         "012345\n",
		"connAuth: |\n    secret1":                            "secret1\n\n",
		"connAuth: c2VjcmV0MQ==\n  encoding: base64":          "secret1",
		"Encoding: BASE64\n  connAuth: |\n    AAEC\n    /w==": "\x00\x01\x02\xff",
	} {
		f := files{flagConnAuth: "- sysMgmtdHost: " + first + "\n  " + item + "\n"}
		require.Equal(t, want, f.client(t, first).secret.Reveal(), item)
		require.Empty(t, f.client(t, second).secret.Reveal())
	}
}

func TestASecretServesAllFoldersOfItsFileSystemAndNoOther(t *testing.T) {
	authFile := filepath.Join(t.TempDir(), "conn.auth")
	require.NoError(t, os.WriteFile(authFile, []byte("secret1\n"), 0o600))
	for _, f := range []files{
		{flagConfig: "stores: {fast: {sysMgmtdHost: 192.0.2.1, volDirBasePath: /a}}", flagSecrets: "stores: {fast: {connAuth: secret1}}"},
		{flagTemplate: "sysMgmtdHost = 192.0.2.1\nconnAuthFile = " + authFile},
		{flagTemplate: "connAuthFile = " + authFile, flagConfig: "fileSystemSpecificConfigs: [{sysMgmtdHost: 192.0.2.1}]"},
	} {
		require.Equal(t, "secret1\n", f.client(t, first).secret.Reveal())
		require.Empty(t, f.client(t, second).secret.Reveal())
	}
}

func TestABadFileIsNamedInOneLineThatShowsNoSecret(t *testing.T) {
	const host = "- sysMgmtdHost: 192.0.2.1\n  "
	for _, c := range []struct{ flag, text, want string }{
		{flagConfig, "config:\n  connInterface: [ib0]", `line 2: unknown key "connInterface"; did you mean "connInterfaces"?`},
		{flagConfig, "config:\nbeegfsClientConf:\nconnUseRDMA: true", `line 2: unknown key "beegfsClientConf"`},
		{flagConfig, "config: {beegfsClientConf: {connUseRMDA: true}}", `did you mean "connUseRDMA"?`},
		{flagConfig, "config: {beegfsClientConf: {connUseRDMA: banana}}", "write true or false"},
		{flagConfig, "config: {beegfsClientConf: {connUseRDMA: }}", "write true or false"},
		{flagConfig, "config: {beegfsClientConf: {logLevel: high}}", "whole number"},
		{flagConfig, `config: {beegfsClientConf: {logHelperdIP: "a\nconnAuthFile = /x"}}`, "one line"},
		{flagConfig, `config: {connInterfaces: ["ib0\nib1"]}`, "not a network interface"},
		{flagConfig, "config: {connInterfaces: ib0}", "expected a list"},
		{flagConfig, "config: {connNetFilter: [192.0.2.0/33]}", "not a subnet"},
		{flagConfig, "config: {grpcPort: 0}", "not a port"},
		{flagConfig, "fileSystemSpecificConfigs: [{config: {}}]", "sysMgmtdHost"},
		{flagConfig, "nodeSpecificConfigs: [{nodeList: [other], config: {grpcPort: x}}]", "not a port"},
		{flagConfig, "takeoverAfter: 2s", "whole seconds"},
		{flagTemplate, "connInterfacesFile = /absent/interfaces", "/absent/interfaces"},
		{flagConnAuth, "connAuth: canary", "expected a list"},
		{flagConnAuth, "- connAuth: canary\nsysMgmtdHost: 192.0.2.1", "not valid YAML"},
		{flagConnAuth, "- connAuth: canary\n- sysMgmtdHost: 192.0.2.1", "lacks"},
		{flagConnAuth, host + "connAuth: canary #1", "quotes"},
		{flagConnAuth, host + "connAuth: <no value>", "template found nothing"},
		{flagConnAuth, host + "canary: x", "unknown key"},
		{flagConnAuth, host + "connAuth: ab", "fewer than the 4 bytes"},
		{flagConnAuth, host + "connAuth: canary!\n  encoding: base64", "not base64"},
		{flagConnAuth, host + "connAuth: x\n  encoding: canary", "raw or base64"},
		{flagTLSCerts, host + "tlsCert: x\n  encoding: raw", "unknown key"},
	} {
		_, err := files{c.flag: c.text}.load(t)
		require.ErrorContains(t, err, c.want, c.text)
		require.NotContains(t, err.Error(), "canary")
		require.NotContains(t, err.Error(), "\n")
	}
}

func TestOnlyTheUsualTemplateMayBeMissing(t *testing.T) {
	_, err := readTemplate(t.TempDir() + usualTemplate)
	require.NoError(t, err)
	_, err = readTemplate(t.TempDir() + "/beegfs-clinet.conf")
	require.ErrorContains(t, err, flagTemplate)
}

func TestChunkSizesBecomeBytes(t *testing.T) {
	for text, want := range map[string]string{
		"512k": "524288", "512K": "524288", "512KiB": "524288", "524288B": "524288", "1m": "1048576", "1Mi": "1048576", "2g": "2147483648",
		"100k": "", "32k": "", "4g": "", "0": "", "-1m": "", "1m --pool=2": "", "9999999999g": "",
	} {
		size, err := parseChunkSize(text)
		require.Equal(t, want, size, text)
		require.Equal(t, want == "", err != nil, text)
	}
}

func TestPermissionsKeepTheVendorsDefaultMode(t *testing.T) {
	values := config.Values{keyGID.Name: "5"}
	require.NoError(t, renamePermissions(values))
	require.Equal(t, config.Values{"gid": "5", "mode": "0777"}, values)
	require.ErrorContains(t, renamePermissions(config.Values{keyUID.Name: "1", "uid": "2"}), "differ")
	_, err := parseMode("0000")
	require.ErrorContains(t, err, "0700")
}

func TestTheWorstKindOfServerDecidesTheHealth(t *testing.T) {
	const (
		good    = "[Target ID: 1] @ beegfs-storage node1 [ID: 1]: Online / Good \n"
		resync  = "[Target ID: 2] @ beegfs-storage node2 [ID: 2]: Online / Needs-resync \n"
		offline = "[Target ID: 3] @ beegfs-meta node3 [ID: 3]: Offline / Good \n"
	)
	for _, c := range []struct {
		meta, storage string
		state         volume.State
		words         string
	}{
		{good, good, volume.Passing, ""},
		{good, good + resync, volume.Warning, "target 2 of beegfs-storage node2 [ID: 2] is Online / Needs-resync"},
		{good + offline, good, volume.Warning, "node3"},
		{offline, good, volume.Critical, "check those servers"},
		{offline, strings.Repeat(offline, 9), volume.Critical, "and 7 more; check beegfs-mgmtd"},
	} {
		state, reason := judge(c.meta, c.storage)
		require.Equal(t, c.state, state)
		require.Contains(t, reason, c.words)
	}
}

func FuzzAnOldIDNamesItsOwnFolderOrNone(f *testing.F) {
	for _, folder := range []string{"/nomad/vol/v1", "/", "/a b/c#d?e%f", "/a/../b", "/a /b", "//a//"} {
		f.Add(folder)
	}
	f.Fuzz(func(t *testing.T, folder string) {
		id := url.URL{Scheme: "beegfs", Host: first, Path: "/" + folder}
		values, err := Backend.AllKeys().Read(config.InContext, oldID(id.String()))
		if err == nil && len(values) > 0 {
			require.Equal(t, path.Clean(id.Path), path.Join(values.Text(keyBase), values.Text(layout.KeySubDir)))
		}
	})
}

func FuzzAConfIsWrittenAsItWasRead(f *testing.F) {
	f.Add("# a = b\r\nlogLevel=3 # c\n\nconnAuthFile =\nx = y = z")
	f.Fuzz(func(t *testing.T, text string) {
		read := parseConf(strings.ReplaceAll(text, "\ufeff", ""))
		require.Equal(t, read, parseConf(read.String()))
	})
}
