package server

import (
	"net"
	"os"
)

// IsPipe reports whether an endpoint is a named pipe, which only Windows has.
func IsPipe(string) bool { return false }

// Listen opens what SocketPath returned, for this user alone.
func Listen(socket string) (net.Listener, error) {
	listener, err := listenSocket(socket)
	if err != nil {
		return nil, err
	}
	return listener, os.Chmod(socket, 0o600)
}
