package nfs

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"time"
)

// localAddress returns this host's address on the route to server. Connecting a UDP socket sends nothing.
func localAddress(server netip.Addr) (netip.Addr, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, 2049)))
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	local, err := netip.ParseAddrPort(conn.LocalAddr().String())
	return local.Addr().Unmap().WithZone(""), err
}

// statdRuns asks this host's rpcbind for statd's port. Unlike statd's PID file, that can be done from a container.
func statdRuns(ctx context.Context) bool {
	const statd, version = 100024, 1
	return registeredPort(ctx, "127.0.0.1", statd, version) != 0
}

// registeredPort returns the TCP port that a host's rpcbind gives for a program, or 0.
func registeredPort(ctx context.Context, host string, program, version uint32) uint32 {
	const (
		rpcVersion, portmap, portmapVersion, getPort, tcp = 2, 100000, 2, 3, 6
		wholeRecord, callBytes                            = 1 << 31, 14 * 4
		patience                                          = 5 * time.Second
	)
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", net.JoinHostPort(host, "111"))
	if err != nil {
		return 0
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	call := [...]uint32{wholeRecord | callBytes, 1, 0, rpcVersion, portmap, portmapVersion, getPort, 0, 0, 0, 0, program, version, tcp, 0}
	var reply [8]uint32 // the record's length, six words of header, then the port
	if binary.Write(conn, binary.BigEndian, call) != nil || binary.Read(conn, binary.BigEndian, &reply) != nil {
		return 0
	}
	return reply[7]
}
