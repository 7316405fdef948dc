package server

import (
	"fmt"
	"net"
	"strings"

	"github.com/Microsoft/go-winio"
)

// IsPipe reports whether an endpoint is a named pipe.
func IsPipe(endpoint string) bool { return strings.HasPrefix(strings.ToLower(endpoint), `\\.\pipe\`) }

// Listen opens what SocketPath returned. A socket has its folder's permissions, and a pipe is for the system and
// administrators alone.
func Listen(socket string) (net.Listener, error) {
	if !IsPipe(socket) {
		return listenSocket(socket)
	}
	listener, err := winio.ListenPipe(socket, &winio.PipeConfig{SecurityDescriptor: "D:P(A;;GA;;;SY)(A;;GA;;;BA)"})
	if err != nil {
		return nil, fmt.Errorf("--endpoint: %w; name a pipe that no other program serves", err)
	}
	return listener, nil
}
