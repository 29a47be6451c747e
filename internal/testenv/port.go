package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// Reserved ports lie below those that kernels give to outgoing connections:
// from 16000 in gVisor, 32768 in Linux and 49152 in macOS.
const (
	firstPort = 10000
	portPairs = 3000
)

// Port reserves a port until the test ends, and with it the next one, which
// Vault takes unasked. A file lock keeps other test processes off both.
func Port(t testing.TB) int {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprint("lockstep-test-ports-", os.Getuid()))
	Must(t, os.MkdirAll(dir, 0o700))
	for _, pair := range rand.Perm(portPairs) {
		port := firstPort + 2*pair
		file, err := os.Create(filepath.Join(dir, fmt.Sprint(port)))
		Must(t, err)
		if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil && !answers(t, port) && !answers(t, port+1) {
			t.Cleanup(func() { _ = file.Close() })
			return port
		}
		_ = file.Close()
	}
	t.Fatalf("no port is free from %d to %d", firstPort, firstPort+2*portPairs-1)
	return 0
}

// answers reports whether something listens on a port. It dials, since a trial
// listener would stay open in any process that is forked just then.
func answers(t testing.TB, port int) bool {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", Address(port))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Address is a port on loopback.
func Address(port int) string { return fmt.Sprint("127.0.0.1:", port) }
