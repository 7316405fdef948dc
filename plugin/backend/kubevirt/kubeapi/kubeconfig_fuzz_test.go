package kubeapi

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAKubeconfigsTokenIsNeverShownOrSentInTheClear(f *testing.F) {
	const (
		marker = "Marker5Wz"
		start  = "contexts: [{name: a, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {token: "
	)
	for _, server := range []string{"https://infra.example.com:6443/", "http://infra.example.com", "*a", "["} {
		f.Add("", "}}]\nclusters: [{name: c, cluster: {server: "+server+"}}]")
	}
	f.Add("*", "}}]")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, before, after string) {
		l, err := parseKubeconfig([]byte(start+before[:min(len(before), 4)]+marker+after), dir)
		if err != nil {
			require.NotContains(t, err.Error(), marker)
		} else if l.token != "" {
			require.True(t, strings.HasPrefix(strings.ToLower(l.server), "https:"), l.server)
		}
	})
}
