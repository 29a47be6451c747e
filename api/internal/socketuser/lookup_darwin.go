package socketuser

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The table that netstat reads is a row of records, each of which begins with its
// length and its kind. A connection's xinpcb_n is followed by its xsocket_n.
const (
	kindSocket = 0x01
	kindInpcb  = 0x10

	flagIPv4    = 0x1 // INP_IPV4
	stateClosed = 0x1 // SS_NOFDREF: no process holds the socket
)

// inpcb is the start of xinpcb_n. Ports and addresses are in network order.
type inpcb struct {
	_                     [16]byte
	RemotePort, LocalPort [2]byte
	_                     [24]byte
	Flags                 uint8
	_                     [3]byte
	Remote, Local         [16]byte
}

// socket is the start of xsocket_n, which is all zeros for a connection that has lost its socket.
type socket struct {
	_     [16]byte
	Type  uint16
	_     [8]byte
	State uint16
	_     [36]byte
	UID   uint32
}

func (p inpcb) endpoint(address [16]byte, port [2]byte) netip.AddrPort {
	ip := netip.AddrFrom16(address)
	if p.Flags&flagIPv4 != 0 {
		ip = netip.AddrFrom4([4]byte(address[12:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
}

func lookup(client, server netip.AddrPort) (int, error) {
	table, err := unix.SysctlRaw("net.inet.tcp.pcblist_n")
	if err != nil {
		return -1, fmt.Errorf("reading the kernel's table of connections: %w", err)
	}
	for matched := false; len(table) >= 8; {
		length, kind := int(binary.NativeEndian.Uint32(table)), binary.NativeEndian.Uint32(table[4:])
		if length < 8 || length > len(table) {
			break
		}
		switch record := table[:length]; {
		case kind == kindInpcb:
			var p inpcb
			_, err := binary.Decode(record, binary.NativeEndian, &p)
			matched = err == nil && p.endpoint(p.Local, p.LocalPort) == client && p.endpoint(p.Remote, p.RemotePort) == server
		case kind == kindSocket && matched:
			var s socket
			_, err := binary.Decode(record, binary.NativeEndian, &s)
			if err == nil && s.Type == unix.SOCK_STREAM && s.State&stateClosed == 0 {
				return int(s.UID), nil
			}
		}
		table = table[min((length+7)&^7, len(table)):] // records are aligned to eight bytes
	}
	return -1, ErrNoSocket
}
