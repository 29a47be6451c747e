// Package socketuser asks the kernel which user of this host has made a TCP connection.
package socketuser

import (
	"errors"
	"net"
	"net/netip"
)

// ErrNoSocket means that no process of this host holds the other end: it has
// been closed, or is on another host.
var ErrNoSocket = errors.New("no process of this host holds the other end of the connection")

// Lookup returns the ID of the user whose socket is at the other end of an accepted connection.
func Lookup(conn net.Conn) (uid int, err error) {
	server, isTCP := conn.LocalAddr().(*net.TCPAddr)
	client, _ := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || client == nil {
		return -1, ErrNoSocket
	}
	return lookup(unmapped(client.AddrPort()), unmapped(server.AddrPort()))
}

// unmapped gives an IPv4 address one spelling, whichever kind of socket has it.
func unmapped(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }
