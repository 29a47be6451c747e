package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// Reloaded returns what a running daemon takes from next. A setting that needs
// a restart keeps its present value, and is named if next would change it.
func (c *Config) Reloaded(next *Config) (merged *Config, needRestart []string) {
	m := *next
	keep(&needRestart, "id", c.ID, &m.ID)
	keep(&needRestart, "log_format", c.LogFormat, &m.LogFormat)
	keep(&needRestart, "bind_address", c.BindAddress, &m.BindAddress)
	keep(&needRestart, "port", c.Port, &m.Port)
	keep(&needRestart, "working_dir", c.WorkingDir, &m.WorkingDir)
	keep(&needRestart, "max_parallel_tasks", c.MaxParallelTasks, &m.MaxParallelTasks)
	keep(&needRestart, "shutdown_timeout", c.ShutdownTimeout, &m.ShutdownTimeout)
	keep(&needRestart, "history", c.History, &m.History)
	keep(&needRestart, "syslog", c.Syslog, &m.Syslog)
	keep(&needRestart, "tls.enabled", c.TLS.Enabled, &m.TLS.Enabled)
	keep(&needRestart, "consul", c.Consul, &m.Consul)
	keep(&needRestart, "vault", c.Vault, &m.Vault)
	keep(&needRestart, "high_availability", c.HighAvailability, &m.HighAvailability)
	if c.TLS.Enabled != next.TLS.Enabled {
		// Client certificates that must wait for a restart can't stand in for the token yet.
		m.TLS, m.APITokenFile = c.TLS, cmp.Or(next.APITokenFile, c.APITokenFile)
		if len(next.APITokens) == 0 {
			m.APITokens = c.APITokens
		}
	}
	// A provider that is added comes with its entry in required_providers.
	driver := c.Driver
	driver.RequiredProviders = next.Driver.RequiredProviders
	keep(&needRestart, "driver", driver, &m.Driver)

	m.Tasks = slices.Clone(next.Tasks)
	for i, t := range m.Tasks {
		if t.WorkingDir == next.taskDir(t.Name) {
			m.Tasks[i].WorkingDir = c.taskDir(t.Name)
		}
	}
	return &m, needRestart
}

func keep[T any](changed *[]string, name string, present T, next *T) {
	if !reflect.DeepEqual(present, *next) {
		*changed = append(*changed, name)
		*next = present
	}
}

// Digest sums up what the members of a cluster should agree on: the tasks, the
// providers, their limits and the backend. It leaves out what differs by host.
func (c *Config) Digest() string {
	providers := map[string]string{}
	for _, p := range c.Providers {
		providers[p.ID()] = hcltext.Value(cty.ObjectVal(p.Args)) + digest(p.TaskEnv)
	}
	tasks := map[string]Task{}
	for _, t := range c.Tasks {
		tasks[t.Name] = t
	}
	backend := maps.Clone(c.Driver.Backend.Args)
	if consul := c.Driver.Backend.Consul; consul != nil {
		backend = map[string]cty.Value{"path": cty.StringVal(cmp.Or(consul.FormerPath, consul.Path))}
	}
	parts := []any{tasks, providers, c.Driver.RequiredProviders, c.Driver.Backend.Type, hcltext.Value(cty.ObjectVal(backend))}
	if len(c.ProviderLimits) > 0 { // or else members of an older release would disagree
		parts = append(parts, c.ProviderLimits)
	}
	if len(c.Freezes) > 0 {
		parts = append(parts, c.Freezes)
	}
	if len(c.TaskSets) > 0 {
		parts = append(parts, c.TaskSets)
	}
	return digest(parts)
}

func digest(value any) string {
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(value) // every caller's value encodes
	return hex.EncodeToString(sum.Sum(nil)[:8])
}
