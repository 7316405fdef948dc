// Package caller makes the CSI calls that Nomad makes, for the tests and the benchmarks.
package caller

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// Plugin is the services of a plugin.
type Plugin struct {
	csi.IdentityClient
	csi.ControllerClient
	csi.NodeClient
}

// Over returns the services at the other end of conn.
func Over(conn grpc.ClientConnInterface) Plugin {
	return Plugin{csi.NewIdentityClient(conn), csi.NewControllerClient(conn), csi.NewNodeClient(conn)}
}

// Dial returns a connection that notices quickly when the plugin starts, or starts again.
func Dial(socket string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	quickly := backoff.Config{BaseDelay: 2 * time.Millisecond, Multiplier: 1.05, MaxDelay: 200 * time.Millisecond}
	return grpc.NewClient("unix:"+socket, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: quickly, MinConnectTimeout: 2 * time.Minute}))...)
}

// AwaitSnapshot asks until the snapshot is ready, and returns its ID.
func (p Plugin) AwaitSnapshot(ctx context.Context, req *csi.CreateSnapshotRequest) (string, error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if reply, err := p.CreateSnapshot(ctx, req); err != nil || reply.GetSnapshot().GetReadyToUse() {
			return reply.GetSnapshot().GetSnapshotId(), err
		}
	}
}

// NomadsPage is the page that `nomad volume status -verbose` asks for.
const NomadsPage = 30

// AllVolumes goes through all pages. A page of size 0 has everything.
func (p Plugin) AllVolumes(ctx context.Context, pageSize int32) (all []*csi.Volume, err error) {
	for token := ""; ; {
		page, err := p.ListVolumes(ctx, &csi.ListVolumesRequest{MaxEntries: pageSize, StartingToken: token})
		for _, entry := range page.GetEntries() {
			all = append(all, entry.GetVolume())
		}
		if token = page.GetNextToken(); token == "" {
			return all, err
		}
	}
}
