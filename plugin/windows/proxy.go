package windows

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	proxyfs "github.com/kubernetes-csi/csi-proxy/client/api/filesystem/v1"
	proxysmb "github.com/kubernetes-csi/csi-proxy/client/api/smb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	filesPipe = `\\.\pipe\csi-proxy-filesystem-v1`
	smbPipe   = `\\.\pipe\csi-proxy-smb-v1`
)

// Proxy is the host as a container reaches it, through csi-proxy's API v1.
type Proxy struct {
	files proxyfs.FilesystemClient
	smb   proxysmb.SmbClient
}

// NewProxy opens no pipe until it is needed, so the plugin may start before csi-proxy does.
func NewProxy(dial func(ctx context.Context, pipe string) (net.Conn, error)) (Proxy, error) {
	retry := backoff.DefaultConfig
	retry.MaxDelay = 2 * time.Second
	connect := func(pipe string) (*grpc.ClientConn, error) {
		return grpc.NewClient("passthrough:///csi-proxy", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 20 * time.Second}),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, pipe) }))
	}
	files, filesErr := connect(filesPipe)
	shares, err := connect(smbPipe)
	return Proxy{proxyfs.NewFilesystemClient(files), proxysmb.NewSmbClient(shares)}, errors.Join(filesErr, err)
}

// explainProxy returns nil for an error that is the host's own answer.
func explainProxy(err error) error {
	switch answer := status.Convert(err); {
	case answer.Code() == codes.Unavailable, answer.Code() == codes.Unimplemented:
		return volume.Unreachable.Errorf("csi-proxy does not answer: %s; run csi-proxy 1.0 or later on the host and mount %s and %s, or use --host-process",
			oneLine(answer.Message()), filesPipe, smbPipe)
	case answer.Code() == codes.DeadlineExceeded, answer.Code() == codes.Canceled:
		return volume.TimedOut.Errorf("csi-proxy did not answer in time; check its log on the host")
	case strings.Contains(answer.Message(), "is not within"):
		return volume.Refused.Errorf("csi-proxy refuses the %s; give it the kubelet's folder with --kubelet-path", oneLine(answer.Message()))
	}
	return nil
}

func proxyError(err error) error {
	if explained := explainProxy(err); explained != nil || err == nil {
		return explained
	}
	return fmt.Errorf("csi-proxy: %s", oneLine(status.Convert(err).Message()))
}

// Mapped cannot tell, since the API has no such call.
func (Proxy) Mapped(context.Context, string) (bool, error) { return false, nil }

func (p Proxy) Map(ctx context.Context, root string, account smb.Account) error {
	return p.LinkRemote(ctx, "", root, account)
}

// LinkRemote uses the one call that links to a server, which also maps the folder's root.
func (p Proxy) LinkRemote(ctx context.Context, path, folder string, account smb.Account) error {
	_, err := p.smb.NewSmbGlobalMapping(ctx, &proxysmb.NewSmbGlobalMappingRequest{
		RemotePath: folder, LocalPath: path, Username: account.User, Password: account.Password.Reveal(),
	})
	if explained := explainProxy(err); explained != nil || err == nil {
		return explained
	}
	return explainMap(folder, status.Convert(err).Message(), account)
}

// noMapping is how csi-proxy says that there is none, through WMI and through PowerShell.
var noMapping = regexp.MustCompile(`(?i)not ?found|no MSFT_SmbGlobalMapping objects`)

func (p Proxy) Unmap(ctx context.Context, root string) error {
	_, err := p.smb.RemoveSmbGlobalMapping(ctx, &proxysmb.RemoveSmbGlobalMappingRequest{RemotePath: root})
	if answer := status.Convert(err); answer.Code() == codes.Unknown && noMapping.MatchString(answer.Message()) {
		return nil
	}
	return proxyError(err)
}

func (p Proxy) Link(ctx context.Context, path, to string) error {
	_, err := p.files.CreateSymlink(ctx, &proxyfs.CreateSymlinkRequest{SourcePath: to, TargetPath: path})
	return proxyError(err)
}

func (p Proxy) Exists(ctx context.Context, path string) (bool, error) {
	answer, err := p.files.PathExists(ctx, &proxyfs.PathExistsRequest{Path: path})
	return answer.GetExists(), proxyError(err)
}

func (p Proxy) Leads(ctx context.Context, path string) bool {
	answer, _ := p.files.IsSymlink(ctx, &proxyfs.IsSymlinkRequest{Path: path}) // it fails for a missing path and for a dead server
	return answer.GetIsSymlink()
}

func (p Proxy) Remove(ctx context.Context, path string) error {
	_, err := p.files.Rmdir(ctx, &proxyfs.RmdirRequest{Path: path})
	return proxyError(err)
}

func (Proxy) Contained() bool { return true }
