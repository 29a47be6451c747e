package testenv

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// Zone is the one that a Bind serves, and lets anybody on loopback update.
const Zone = "pool.test."

// Bind is a bind9 server.
type Bind struct {
	Port int
	t    testing.TB
}

// StartBind starts a server whose zone is empty but for its own name.
func StartBind(t testing.TB) *Bind {
	t.Helper()
	dir, b := t.TempDir(), &Bind{Port: Port(t), t: t}
	settings := fmt.Sprintf(`
options {
  directory %q;
  listen-on port %d { 127.0.0.1; };
  listen-on-v6 { none; };
  pid-file none;
  session-keyfile none;
  recursion no;
  notify no;
  dnssec-validation no;
};
controls { };
zone %q { type primary; file "records"; allow-update { 127.0.0.1; }; };
`, dir, b.Port, Zone)
	Must(t, os.WriteFile(filepath.Join(dir, "named.conf"), []byte(settings), 0o600))
	Must(t, os.WriteFile(filepath.Join(dir, "records"), []byte("$TTL 5\n@ SOA server admin 1 5 5 5 5\n@ NS server\nserver A 127.0.0.1\n"), 0o600))
	Start(t, exec.Command(Program(t, "named"), "-g", "-n", "1", "-c", filepath.Join(dir, "named.conf"))) //nolint:noctx // Start ends it
	Eventually(t, func() error {
		_, err := b.lookUp("server")
		return err
	})
	return b
}

// Addresses returns the A records of a name in the zone, sorted.
func (b *Bind) Addresses(name string) []string {
	b.t.Helper()
	addresses, err := b.lookUp(name)
	Must(b.t, err)
	return addresses
}

func (b *Bind) lookUp(name string) ([]string, error) {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", Address(b.Port))
	}}
	addresses, err := resolver.LookupHost(b.t.Context(), name+"."+Zone)
	slices.Sort(addresses)
	return addresses, err
}
