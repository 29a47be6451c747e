package socketuser

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func listen(t testing.TB, address string) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func accept(t testing.TB, listener net.Listener) net.Conn {
	conn, err := listener.Accept()
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func connect(t testing.TB, host string) (client *net.TCPConn, accepted net.Conn) {
	listener := listen(t, net.JoinHostPort(host, "0"))
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn), accept(t, listener)
}

func isOurs(t testing.TB, accepted net.Conn) {
	t.Helper()
	if uid, err := Lookup(accepted); err != nil || uid != os.Geteuid() {
		t.Errorf("got the user %d and %v, want %d", uid, err, os.Geteuid())
	}
}

func isNobodys(t *testing.T, accepted net.Conn) {
	t.Helper()
	if uid, err := Lookup(accepted); !errors.Is(err, ErrNoSocket) || uid >= 0 {
		t.Errorf("got the user %d and %v, want none", uid, err)
	}
}

func TestASocketHasAUserUntilItIsClosed(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		client, accepted := connect(t, host)
		isOurs(t, accepted)

		testenv.Must(t, client.CloseWrite()) // as a caller may that still waits for its answer
		_, err := io.ReadAll(accepted)
		testenv.Must(t, err)
		isOurs(t, accepted)

		testenv.Must(t, client.Close())
		isNobodys(t, accepted)
	}
}

func TestAnIPv6SocketWithAMappedAddressHasAUser(t *testing.T) {
	listener := listen(t, "127.0.0.1:0")
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0) // package net would make an IPv4 socket
	testenv.Must(t, err)
	defer func() { testenv.Must(t, unix.Close(fd)) }()
	testenv.Must(t, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0))
	testenv.Must(t, unix.Connect(fd, &unix.SockaddrInet6{Addr: netip.MustParseAddr("::ffff:127.0.0.1").As16(), Port: listener.Addr().(*net.TCPAddr).Port}))
	isOurs(t, accept(t, listener))
}

// from is a connection that seems to come from another address.
type from struct {
	net.Conn
	address net.Addr
}

func (f from) RemoteAddr() net.Addr { return f.address }

func TestNoOtherSocketStandsInForOneThatIsGone(t *testing.T) {
	client, accepted := connect(t, "127.0.0.1")
	testenv.Must(t, client.SetLinger(0)) // a reset leaves nothing behind
	testenv.Must(t, client.Close())
	isNobodys(t, accepted)
	isNobodys(t, from{accepted, listen(t, "127.0.0.1:0").Addr()})
}

func BenchmarkLookup(b *testing.B) {
	_, accepted := connect(b, "127.0.0.1")
	for b.Loop() {
		isOurs(b, accepted)
	}
}
