package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Answers reports whether a process listens on the socket.
func Answers(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// SocketPath reads an endpoint in any of its usual spellings.
func SocketPath(endpoint string) (string, error) {
	endpoint = strings.TrimSpace(endpoint)
	socket := endpoint
	switch scheme, rest, found := strings.Cut(endpoint, ":"); {
	case endpoint == "":
		return "", errors.New("--endpoint is missing and CSI_ENDPOINT is not set; give a socket such as unix:///run/pannier.sock, or add a csi_plugin block to the task")
	case IsPipe(endpoint):
		return endpoint, nil
	case found && strings.EqualFold(scheme, "unix"):
		// On Windows a drive may follow the slashes.
		if socket = strings.TrimLeft(rest, "/"); filepath.VolumeName(socket) == "" {
			socket = "/" + socket
		}
	case found && !strings.Contains(scheme, "/") && filepath.VolumeName(endpoint) == "":
		return "", fmt.Errorf("--endpoint %q is not a Unix socket; write it as unix:///path/csi.sock", endpoint)
	}
	socket, err := filepath.Abs(socket)
	if len(socket) > volume.MaxSocketPath {
		return "", fmt.Errorf("--endpoint: the socket's path has %d bytes and the limit is %d; shorten it (under Nomad, keep data_dir to %d bytes)",
			len(socket), volume.MaxSocketPath, volume.MaxNomadDataDir)
	}
	return socket, err
}

// listenSocket opens the socket, in place of one that an earlier process left.
func listenSocket(socket string) (net.Listener, error) {
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() != fs.ModeSocket && (!info.Mode().IsRegular() || info.Size() > 0) {
		return nil, fmt.Errorf("--endpoint: %s exists and is not a socket; remove it, or name another path", socket)
	}
	_ = os.Remove(socket)
	_ = os.MkdirAll(filepath.Dir(socket), 0o700) // listening reports what is wrong
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, fmt.Errorf("--endpoint: %w; name a path in a folder that can be written", err)
	}
	// A successor may have put its own socket there by the time this process has drained.
	listener.SetUnlinkOnClose(false)
	return listener, nil
}
