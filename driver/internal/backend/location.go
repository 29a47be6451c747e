package backend

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
)

// This file names the place of a state: for a person, and in the digests that Lockstep stores.

// locationArguments are those of any backend that say where a state is, and
// not how to get at it.
var locationArguments = []string{
	"path", "datacenter", "workspace_dir", "bucket", "key", "prefix", "workspace_key_prefix",
	"storage_account_name", "container_name", "secret_suffix", "namespace", "schema_name", "object_name",
}

// Location identifies where the task in dir keeps its state, the same on every
// host that shares it. It is a stored format: ledgers and locks are named by it.
func Location(settings config.Backend, dir string) string {
	sum := sha256.New()
	fmt.Fprintln(sum, settings.Type)
	for _, name := range locationArguments {
		fmt.Fprintf(sum, "%q\n", settings.Text(name, ""))
	}
	if settings.LedgerPerServer {
		fmt.Fprintf(sum, "server %q\n", settings.Server)
	}
	if settings.Type == "local" {
		host, _ := os.Hostname()
		fmt.Fprintln(sum, host, dir)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}

// ConsulPlace is a digest of where a state is in Consul, and a stored format. It covers the
// address, since a Consul at another address may be another cluster, which has never had the state.
func ConsulPlace(settings *config.ConsulBackend, workspace string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", settings.Agent.Address, settings.Datacenter, ConsulKey(settings, workspace))))
}

// Describe says which backend it is, with no secret.
func Describe(settings config.Backend) string {
	words := []string{settings.Type}
	for _, name := range locationArguments {
		if value := settings.Text(name, ""); value != "" {
			words = append(words, fmt.Sprintf("%s=%q", name, value))
		}
	}
	return strings.TrimSpace(strings.Join(append(words, settings.Server), " "))
}
