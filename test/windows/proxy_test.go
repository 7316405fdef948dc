package windows

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	proxyfs "github.com/kubernetes-csi/csi-proxy/client/api/filesystem/v1"
	proxysmb "github.com/kubernetes-csi/csi-proxy/client/api/smb/v1"
	"google.golang.org/grpc"
)

const (
	filesAddr, smbAddr = "127.0.0.1:7001", "127.0.0.1:7002"
	kubeletDir         = `C:\var\lib\kubelet`
)

// proxy stands in for csi-proxy and for the SMB client behind it. A mapping is a link in the folder from which Wine
// serves UNC paths, so pannier.exe reaches a share exactly while it is mapped.
var proxy = &standIn{servers: map[string]*fileServer{}}

type standIn struct {
	mu      sync.Mutex
	servers map[string]*fileServer
}

// fileServer is an SMB server as the host knows it. The stand-in's lock covers it.
type fileServer struct {
	name, dir string
	passwords map[string]string // by user, in lower case
	mappings  map[string]string // each share's user
	logins    int
	// hidden keeps the plugin from opening what is mapped, as a container may.
	hidden bool
	// pause, if set, is called without the lock before a request for a mapping is answered.
	pause func(*proxysmb.NewSmbGlobalMappingRequest)
}

type windowsError string

func (e windowsError) Error() string { return string(e) }

func (p *standIn) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *standIn) serve() error {
	files, shares := grpc.NewServer(), grpc.NewServer()
	proxyfs.RegisterFilesystemServer(files, &filesAPI{})
	proxysmb.RegisterSmbServer(shares, &smbAPI{})
	for addr, server := range map[string]*grpc.Server{filesAddr: files, smbAddr: shares} {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			return err
		}
		go func() { _ = server.Serve(listener) }()
	}
	return nil
}

func (p *standIn) forgetMappings() {
	p.locked(func() {
		for _, s := range p.servers {
			for share := range s.mappings {
				_ = s.unmap(share)
			}
		}
	})
}

// find splits a UNC path.
func (p *standIn) find(remote string) (s *fileServer, share, folder string, err error) {
	names := strings.Split(strings.TrimPrefix(remote, `\\`), `\`)
	p.locked(func() { s = p.servers[strings.ToLower(names[0])] })
	if s == nil || len(names) < 2 {
		return nil, "", "", windowsError("The network path was not found.")
	}
	return s, strings.ToLower(names[1]), filepath.Join(names[2:]...), nil
}

func (s *fileServer) mapping(share string) string {
	if s.hidden {
		return filepath.Join(home, "hidden", s.name, share)
	}
	return filepath.Join(home, "prefix", "dosdevices", "unc", s.name, share)
}

// mapShare does as csi-proxy does: it lends out a mapping that works without a look at the credentials, and removes
// one that does not before it tries for a new one.
func (s *fileServer) mapShare(share, user, password string) error {
	if _, err := os.Stat(s.mapping(share)); err == nil {
		return nil
	}
	_ = s.unmap(share)
	if _, err := os.Stat(s.dir); err != nil {
		return windowsError("The network path was not found.")
	}
	user = strings.ToLower(user)
	for _, other := range s.mappings {
		if other != user {
			return windowsError("Multiple connections to a server or shared resource by the same user, using more than one user name, are not allowed.")
		}
	}
	s.logins++
	if want, known := s.passwords[user]; !known || password != want {
		return windowsError("The user name or password is incorrect. Tried: " + password)
	}
	if _, err := os.Stat(filepath.Join(s.dir, share)); err != nil {
		return windowsError("The network name cannot be found.")
	}
	s.mappings[share] = user
	return errors.Join(os.MkdirAll(filepath.Dir(s.mapping(share)), 0o755), os.Symlink(filepath.Join(s.dir, share), s.mapping(share)))
}

func (s *fileServer) unmap(share string) error {
	if _, mapped := s.mappings[share]; !mapped {
		return windowsError("failed to query SMB global mapping by remote path: not found")
	}
	delete(s.mappings, share)
	return os.Remove(s.mapping(share))
}

type smbAPI struct {
	proxysmb.UnimplementedSmbServer
}

func (*smbAPI) NewSmbGlobalMapping(_ context.Context, req *proxysmb.NewSmbGlobalMappingRequest) (*proxysmb.NewSmbGlobalMappingResponse, error) {
	s, share, folder, err := proxy.find(req.GetRemotePath())
	if err != nil {
		return nil, err
	}
	var pause func(*proxysmb.NewSmbGlobalMappingRequest)
	proxy.locked(func() { err, pause = s.mapShare(share, req.GetUsername(), req.GetPassword()), s.pause })
	if pause != nil {
		pause(req)
	}
	if err == nil && req.GetLocalPath() != "" {
		if err = checkPaths(req.GetLocalPath()); err == nil {
			err = os.Symlink(filepath.Join(s.mapping(share), folder), onLinux(req.GetLocalPath()))
		}
	}
	return &proxysmb.NewSmbGlobalMappingResponse{}, err
}

func (*smbAPI) RemoveSmbGlobalMapping(_ context.Context, req *proxysmb.RemoveSmbGlobalMappingRequest) (*proxysmb.RemoveSmbGlobalMappingResponse, error) {
	s, share, _, err := proxy.find(req.GetRemotePath())
	if err != nil {
		return nil, windowsError("failed to query SMB global mapping by remote path: not found")
	}
	proxy.locked(func() { err = s.unmap(share) })
	return &proxysmb.RemoveSmbGlobalMappingResponse{}, err
}

// checkPaths refuses what csi-proxy does: a path with no drive, with odd characters, or outside its folders.
func checkPaths(paths ...string) error {
	if bad := slices.IndexFunc(paths, func(path string) bool {
		return !strings.HasPrefix(strings.ToLower(path), strings.ToLower(kubeletDir)) || strings.ContainsAny(path[2:], `"/:?*|`) || len(path) > 260
	}); bad >= 0 {
		return fmt.Errorf("path: %s is not within the working directories: [%s]", paths[bad], kubeletDir)
	}
	return nil
}

type filesAPI struct {
	proxyfs.UnimplementedFilesystemServer
}

func (*filesAPI) PathExists(_ context.Context, req *proxyfs.PathExistsRequest) (*proxyfs.PathExistsResponse, error) {
	_, err := os.Lstat(onLinux(req.GetPath()))
	return &proxyfs.PathExistsResponse{Exists: err == nil}, checkPaths(req.GetPath())
}

func (*filesAPI) IsSymlink(_ context.Context, req *proxyfs.IsSymlinkRequest) (*proxyfs.IsSymlinkResponse, error) {
	info, err := os.Lstat(onLinux(req.GetPath()))
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(onLinux(req.GetPath()))
	return &proxyfs.IsSymlinkResponse{IsSymlink: info.Mode().Type() == fs.ModeSymlink && err == nil}, nil
}

func (*filesAPI) CreateSymlink(_ context.Context, req *proxyfs.CreateSymlinkRequest) (*proxyfs.CreateSymlinkResponse, error) {
	if err := checkPaths(req.GetSourcePath(), req.GetTargetPath()); err != nil {
		return nil, err
	}
	return &proxyfs.CreateSymlinkResponse{}, os.Symlink(onLinux(req.GetSourcePath()), onLinux(req.GetTargetPath()))
}

func (*filesAPI) Rmdir(_ context.Context, req *proxyfs.RmdirRequest) (*proxyfs.RmdirResponse, error) {
	if err := checkPaths(req.GetPath()); err != nil {
		return nil, err
	}
	if req.GetForce() {
		return &proxyfs.RmdirResponse{}, os.RemoveAll(onLinux(req.GetPath()))
	}
	return &proxyfs.RmdirResponse{}, os.Remove(onLinux(req.GetPath()))
}
