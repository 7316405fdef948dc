package server

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAnEndpointIsOneAbsolutePath(f *testing.F) {
	for _, endpoint := range []string{"unix:///a/b", "UNIX://a/../b", "unix:a", "/a:b", "tcp://a", " ", strings.Repeat("/a", 60)} {
		f.Add(endpoint)
	}
	f.Fuzz(func(t *testing.T, endpoint string) {
		socket, err := SocketPath(endpoint)
		if err != nil {
			require.Contains(t, err.Error(), "--endpoint")
			return
		}
		require.True(t, filepath.IsAbs(socket))
		require.Equal(t, filepath.Clean(socket), socket)
		require.LessOrEqual(t, len(socket), 107)
	})
}
