package socketuser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid of sock_diag(7). Ports and addresses are in network order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// request is a netlink header and inet_diag_req_v2.
type request struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// answer is a netlink header and inet_diag_msg.
type answer struct {
	Header     unix.NlMsghdr
	_          [4]byte
	ID         socketID
	_          [3]uint32
	UID, Inode uint32
}

// lookup asks for one socket, which costs the same however many there are. /proc/net/tcp would list them all.
func lookup(client, server netip.AddrPort) (int, error) {
	const anyCookie = ^uint32(0)
	ask := request{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{anyCookie, anyCookie}}}
	ask.Header = unix.NlMsghdr{Len: uint32(binary.Size(ask)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if client.Addr().Is4() {
		ask.Family = unix.AF_INET // which also finds an IPv6 socket with a mapped address
	}
	binary.BigEndian.PutUint16(ask.ID.LocalPort[:], client.Port())
	binary.BigEndian.PutUint16(ask.ID.RemotePort[:], server.Port())
	copy(ask.ID.Local[:], client.Addr().AsSlice())
	copy(ask.ID.Remote[:], server.Addr().AsSlice())

	found, err := exchange(ask)
	switch {
	case errors.Is(err, unix.ENOENT):
		return -1, ErrNoSocket
	case err != nil:
		return -1, fmt.Errorf("asking the kernel through netlink: %w", err)
	case found.ID.RemotePort != ask.ID.RemotePort: // with no such connection, the kernel offers a listener on the client's port
		return -1, ErrNoSocket
	case found.Inode == 0: // a closed socket lingers, and its user may then read as 0
		return -1, ErrNoSocket
	}
	return int(found.UID), nil
}

func exchange(ask request) (found answer, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return found, err
	}
	defer unix.Close(fd)
	message, err := binary.Append(nil, binary.NativeEndian, ask)
	if err != nil {
		return found, err
	}
	// A socket that is connected to the kernel hears from nobody else.
	if err := unix.Connect(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return found, err
	}
	if _, err := unix.Write(fd, message); err != nil {
		return found, err
	}
	reply := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, reply, unix.MSG_DONTWAIT) // the kernel has answered within the write
	if err != nil {
		return found, err
	}
	if _, err := binary.Decode(reply[:n], binary.NativeEndian, &found); err != nil {
		return found, err
	}
	if found.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return found, syscall.Errno(-binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:]))
	}
	return found, nil
}
