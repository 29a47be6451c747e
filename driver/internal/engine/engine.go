// Package engine finds Terraform or OpenTofu, and runs its commands.
//
// A command takes one path. A method in commands.go calls terraform-exec, which
// starts the launcher, which starts Terraform in the process group of a
// watchdog. terraform.go gives the command its environment, its limits and its
// failure; supervise.go signals the group; report.go reads what Terraform prints.
package engine

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-version"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/process"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// Binary is a Terraform or OpenTofu binary.
type Binary struct {
	Path    string
	Name    string // Terraform or OpenTofu
	Version *version.Version
}

func (b Binary) String() string { return b.Name + " " + b.Version.String() }

// AtLeast compares the binary's version with v, which must be a valid one.
func (b Binary) AtLeast(v string) bool {
	return b.Version.Core().GreaterThanOrEqual(version.Must(version.NewVersion(v)))
}

// IsOpenTofu is false for Terraform.
func (b Binary) IsOpenTofu() bool { return b.Name == "OpenTofu" }

// HasLockFile is false of Terraform 0.13, which lists its selections among the plugins, and keeps any that is installed.
func (b Binary) HasLockFile() bool { return b.AtLeast("0.14.0") }

// streamsJSON reports whether plan and apply take -json.
func (b Binary) streamsJSON() bool { return b.AtLeast("0.15.3") }

// Options are what an Engine is found with.
type Options struct {
	Settings config.Driver
	Dir      string // for downloads, and for what is known of the binary
	Log      hclog.Logger
	Redactor *redact.Redactor

	site releaseSite
}

func (o Options) recordFile() string { return filepath.Join(o.Dir, "engine.json") }

// Engine is the binary that all tasks use. It is safe for concurrent use.
type Engine struct {
	Binary  Binary
	options Options
	clients clients

	probing     sync.Mutex
	perResource *bool // nil until probed
}

// Find finds the engine, or downloads it. Its error matches ErrUnusable.
func Find(ctx context.Context, o Options) (*Engine, error) {
	binary, err := find(ctx, o)
	if err != nil {
		return nil, err
	}
	return &Engine{Binary: binary, options: o, clients: clients{version: binary.Version.String()}}, nil
}

// Who is user@host, as Terraform writes it into a lock.
func Who() string {
	name := ""
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

// IsAlone reports whether nobody else runs Terraform on this host, and is false if that is not known.
// Those that a Lockstep has started don't count, since they run under its lock.
func (e *Engine) IsAlone() bool {
	programs, err := process.Strangers()
	return err == nil && !slices.ContainsFunc(programs, func(name string) bool {
		isPlugin := strings.HasPrefix(name, "terraform-provi") || strings.HasPrefix(name, "terraform-ls")
		return !isPlugin && (strings.Contains(name, "terraform") || strings.Contains(name, "tofu") || name == filepath.Base(e.Binary.Path))
	})
}

// Getenv returns a variable's value among NAME=VALUE entries, of which the last counts.
func Getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}
