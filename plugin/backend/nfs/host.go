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
	const (
		rpcVersion, portmap, portmapVersion, getPort = 2, 100000, 2, 3
		statd, statdVersion, tcp                     = 100024, 1, 6
	)
	conn, err := new(net.Dialer).DialContext(ctx, "udp", "127.0.0.1:111")
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	call := [...]uint32{1, 0, rpcVersion, portmap, portmapVersion, getPort, 0, 0, 0, 0, statd, statdVersion, tcp, 0}
	var reply [7]uint32 // six words of header, then the port
	return binary.Write(conn, binary.BigEndian, call) == nil && binary.Read(conn, binary.BigEndian, &reply) == nil && reply[6] != 0
}
