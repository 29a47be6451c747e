package config

import (
	"cmp"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// MaxTasks is the most tasks that one daemon or cluster takes.
const MaxTasks = 5000

// Load merges the sources, in order, over the environment and the defaults.
// Its error describes every problem found, each with its file and line.
func Load(sources []Source) (*Config, error) {
	r := newReport()
	var roots []*node
	for _, source := range sources {
		paths, err := source.files()
		if err != nil {
			r.errorf(hcl.Range{Filename: source.Path}, "%v", err)
		}
		for _, path := range paths {
			if root := r.parseFile(path); root != nil {
				roots = append(roots, root)
			}
		}
	}
	if len(roots) == 0 && len(r.problems) == 0 && len(sources) > 0 {
		r.errorf(hcl.Range{Filename: sources[0].Path}, "the folder holds no .hcl or .json file")
	}
	cfg := decodeConfig(r.newBlock("the configuration", hcl.Range{}, roots...))
	if err := r.err(); err != nil {
		return nil, err
	}
	cfg.Warnings = r.warnings
	return cfg, nil
}

func decodeConfig(b *block) *Config {
	c := &Config{
		LogLevel:        "INFO",
		LogFormat:       "text",
		BindAddress:     cmp.Or(os.Getenv("LOCKSTEP_BIND_ADDRESS"), "127.0.0.1"),
		Port:            8558,
		WorkingDir:      "sync-tasks",
		ShutdownTimeout: time.Minute,
		History:         100,
		Defaults:        defaultPolicy(),
	}
	b.refuse("provider", "blocks are called terraform_provider here")
	b.refuse("license", "is not supported: Lockstep needs none")
	b.refuse("license_path", "is not supported: Lockstep needs none")

	b.text("id", &c.ID)
	b.choice("log_level", &c.LogLevel, "TRACE", "DEBUG", "INFO", "WARN", "ERR", "ERROR")
	if c.LogLevel == "ERR" {
		c.LogLevel = "ERROR"
	}
	b.choice("log_format", &c.LogFormat, "text", "json")
	b.text("bind_address", &c.BindAddress)
	if c.BindAddress = strings.Trim(c.BindAddress, "[]"); net.ParseIP(c.BindAddress) == nil && (c.BindAddress == "" || strings.ContainsAny(c.BindAddress, ":/ ")) {
		b.errorf(b.where("bind_address"), "bind_address is an IP address or a host name with no port, not %q", c.BindAddress)
	}
	b.integer("port", &c.Port, 0, math.MaxUint16)
	b.text("api_token_file", &c.APITokenFile)
	b.text("working_dir", &c.WorkingDir)
	c.WorkingDir = absolute(c.WorkingDir)
	b.integer("max_parallel_tasks", &c.MaxParallelTasks, 0, MaxTasks)
	b.duration("shutdown_timeout", &c.ShutdownTimeout, time.Second)
	b.integer("history", &c.History, 1, 10_000)

	c.decodeAPITokens(b)
	b.child("audit", func(b *block) { b.text("file", &c.AuditFile) })
	b.child("syslog", c.Syslog.decode)
	b.child("tls", c.TLS.decode)
	b.child("consul", c.Consul.decode)
	b.child("vault", c.Vault.decode)
	c.decodeDriver(b)
	c.decodeProviders(b)
	c.decodeNotify(b)
	c.decodeFreezes(b)
	c.decodeHighAvailability(b)
	c.Defaults.decode(b)
	c.decodeTasks(b)
	c.decodeProviderLimits(b)
	b.finish()
	return c
}

// absolute resolves a path against the folder that the daemon runs in.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
