package server_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/server"
)

func TestEverySpellingOfAnEndpointIsOnePath(t *testing.T) {
	for _, endpoint := range []string{"unix:///a/b", "unix://a/b", "unix:/a/b", "/a/b", "UNIX:///a//b "} {
		path, err := server.SocketPath(endpoint)
		require.NoError(t, err)
		require.Equal(t, "/a/b", path)
	}
}

func TestABadEndpointIsNamedWithItsMend(t *testing.T) {
	for endpoint, want := range map[string]string{
		"":                             "CSI_ENDPOINT",
		"tcp://localhost:9":            "unix:///",
		"/" + strings.Repeat("a", 107): "data_dir",
	} {
		_, err := server.SocketPath(endpoint)
		require.ErrorContains(t, err, want)
	}
}
