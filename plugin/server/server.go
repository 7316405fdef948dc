// Package server serves CSI over gRPC. It checks requests, sets deadlines and turns kinds of error into codes.
package server

import (
	"context"
	"errors"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// MaxRequest is the largest request, in bytes.
	MaxRequest = 1 << 20
	// MaxCalls is how many calls may be in flight. Probes and unmounts are always let in.
	MaxCalls = 4096
	// CallShare is the size of request, in bytes, that counts as one more call, which bounds them all at 64 MiB.
	CallShare = 16 << 10
)

// Options configures a server.
type Options struct {
	Name, Version, NodeID string
	// Plugin has no Controller or no Node if this process does not serve it.
	volume.Plugin
	// Topology says that volumes may be bound to a node.
	Topology bool
	// Zone is the node's zone, if the cluster has zones.
	Zone    string
	Timeout func() time.Duration
	Observe func(method, code string, took time.Duration) // may be nil
	Log     hclog.Logger
}

// New returns a gRPC server with the services that opts has.
func New(opts Options) *grpc.Server {
	calls := interceptor{opts, semaphore.NewWeighted(MaxCalls)}
	// Standing workers keep their grown stacks, which a goroutine per call would have to grow again.
	s := grpc.NewServer(grpc.UnaryInterceptor(calls.handle), grpc.MaxRecvMsgSize(MaxRequest), grpc.NumStreamWorkers(16),
		// Fixed windows spare each call a ping to measure the link.
		grpc.StaticStreamWindowSize(MaxRequest), grpc.StaticConnWindowSize(MaxRequest))
	csi.RegisterIdentityServer(s, identity{opts: opts})
	if opts.Controller != nil {
		csi.RegisterControllerServer(s, controller{driver: opts.Controller, attacher: opts.Attacher, nodeGrows: opts.Grower != nil})
	}
	if opts.Node != nil {
		csi.RegisterNodeServer(s, node{opts: opts})
	}
	return s
}

var codeOf = map[volume.Kind]codes.Code{
	volume.Internal:    codes.Internal,
	volume.Invalid:     codes.InvalidArgument,
	volume.NotFound:    codes.NotFound,
	volume.Exists:      codes.AlreadyExists,
	volume.Refused:     codes.FailedPrecondition,
	volume.Denied:      codes.PermissionDenied,
	volume.Unsupported: codes.FailedPrecondition,
	volume.Unreachable: codes.Unavailable,
	volume.TimedOut:    codes.DeadlineExceeded,
	volume.Full:        codes.ResourceExhausted,
	volume.OutOfRange:  codes.OutOfRange,
	volume.BadToken:    codes.Aborted,
}

type interceptor struct {
	Options
	inFlight *semaphore.Weighted
}

// handle wraps every call. It never logs a request, since requests hold secrets and mount flags.
func (in interceptor) handle(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	method, start := path.Base(info.FullMethod), time.Now()
	defer func() {
		if fault := recover(); fault != nil {
			in.Log.Error("a call crashed", "method", method, "fault", fault, "stack", string(debug.Stack()))
			err = errors.New("internal fault; see the plugin's log")
		}
		if _, coded := status.FromError(err); !coded {
			err = status.Error(codeOf[volume.KindOf(err)], strings.ReplaceAll(err.Error(), "\n", "; "))
		}
		in.report(method, subjectOf(req), time.Since(start), err)
	}()
	if method != "Probe" && !strings.HasPrefix(method, "NodeUn") && !strings.Contains(method, "Get") {
		message, _ := req.(proto.Message)
		weight := 1 + int64(proto.Size(message)/CallShare)
		if !in.inFlight.TryAcquire(weight) {
			return nil, volume.Full.Errorf("%d calls, or fewer large ones, are in flight, which is the limit; try again", MaxCalls)
		}
		defer in.inFlight.Release(weight)
	}
	timeout := in.Timeout()
	if deadline, ok := ctx.Deadline(); ok {
		// Ending just before the caller does gives it our reason instead of a bare "deadline exceeded".
		timeout = min(timeout, time.Until(deadline)*19/20)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return handler(ctx, req)
}

func subjectOf(req any) string {
	switch req := req.(type) {
	case interface{ GetName() string }:
		return req.GetName()
	case interface{ GetVolumeId() string }:
		return req.GetVolumeId()
	case interface{ GetSnapshotId() string }:
		return req.GetSnapshotId()
	}
	return ""
}

func (in interceptor) report(method, subject string, took time.Duration, err error) {
	answer := status.Convert(err)
	if in.Observe != nil {
		in.Observe(method, answer.Code().String(), took)
	}
	subject = subject[:min(len(subject), 256)]
	switch {
	case err != nil:
		in.Log.Warn(method+" failed", "volume", subject, "code", answer.Code(), "error", answer.Message(), "took", took)
	case strings.HasPrefix(method, "Create"), strings.HasPrefix(method, "Delete"), took > 5*time.Second:
		in.Log.Info(method, "volume", subject, "took", took)
	case in.Log.IsDebug():
		in.Log.Debug(method, "volume", subject, "took", took)
	}
}
