package server

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
)

// The clock is synctest's, so the times are exact and take none.
func TestACallEndsAtItsTimeoutOrJustBeforeItsCallerGivesUp(t *testing.T) {
	in := interceptor{Options{Log: hclog.NewNullLogger(), Timeout: func() time.Duration { return 100 * time.Second }}, semaphore.NewWeighted(1)}
	for callers, want := range map[time.Duration]time.Duration{time.Hour: 100 * time.Second, 20 * time.Second: 19 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), callers)
			defer cancel()
			start := time.Now()
			_, err := in.handle(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/csi.v1.Node/NodePublishVolume"}, func(ctx context.Context, _ any) (any, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			})
			require.Error(t, err)
			require.Equal(t, want, time.Since(start))
		})
	}
}
