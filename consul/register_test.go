package consul

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
)

func TestARefusedTokenLeavesOneConnectionOpen(t *testing.T) {
	var open atomic.Int32
	agent := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "ACL not found", http.StatusForbidden)
	}))
	agent.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	agent.Start()
	defer agent.Close()
	t.Setenv(api.HTTPAddrEnvName, agent.URL)
	r := NewRegistration(Plugin{Stores: func() []volume.Health { return nil }, Rejected: func() error { return nil }}, hclog.NewNullLogger())
	for range 20 {
		require.ErrorContains(t, r.sync(t.Context()), "403")
	}
	require.Eventually(t, func() bool { return open.Load() == 1 }, 30*time.Second, 10*time.Millisecond)
}
