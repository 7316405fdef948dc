package server

import (
	"net"
)

// IsPipe reports whether an endpoint is a named pipe, which only Windows has.
func IsPipe(string) bool { return false }

// Listen opens what SocketPath returned.
func Listen(socket string) (net.Listener, error) {
	return listenSocket(socket)
}
