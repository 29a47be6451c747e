// Package driver carries out one Terraform run safely: it takes the state's
// lock, prepares the folder, recovers from a run that died, applies, and keeps
// a journal as it goes.
package driver

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// privateDir holds Lockstep's own files, in the working folder and in each task's.
const privateDir = ".lockstep"

// Options are what a Driver is made from.
type Options struct {
	Config   *config.Config
	Consul   *consul.Client
	Redactor *redact.Redactor
	Log      hclog.Logger
	// ConfigFlags are the flags that name the configuration, for the commands
	// that failures suggest.
	ConfigFlags []string
}

// Input is what a task's root module is rendered from.
type Input struct {
	Task      config.Task
	Providers []config.Provider // with their templates resolved
	Snapshot  snapshot.Snapshot
}

// Driver runs Terraform or OpenTofu for every task. It is safe for concurrent use.
type Driver struct {
	cfg         *config.Config
	engine      Engine
	own         lease.Scope // where Lockstep's own keys are
	states      lease.Scope // where the Consul backend is; own for any other backend
	redactor    *redact.Redactor
	log         hclog.Logger
	configFlags []string
	socketDir   string // for plugins that talk without TLS

	closing     sync.WaitGroup // sessions
	probing     sync.Mutex
	perResource *bool // nil until probed
	localLedger sync.Once
}

// New finds the engine, or downloads it. Its error matches ErrEngine if there
// is none that works.
func New(ctx context.Context, o Options) (*Driver, error) {
	d := &Driver{cfg: o.Config, redactor: o.Redactor, log: o.Log, configFlags: o.ConfigFlags}
	d.own = lease.Scope{Client: o.Consul, Namespace: o.Config.Consul.KVNamespace}
	d.states = d.own

	var err error
	if d.engine, err = d.findEngine(ctx, hashicorpReleases); err != nil {
		return nil, err
	}
	if backend := o.Config.Driver.Backend.Consul; backend != nil {
		d.states = lease.Scope{Client: o.Consul, Datacenter: backend.Datacenter}
		if backend.Agent != o.Config.Consul {
			if d.states.Client, err = consul.New(backend.Agent); err != nil {
				return nil, err
			}
		}
	}
	if !o.Config.Driver.PluginTLS {
		// Not under the working folder: a socket's path is limited to about 100 bytes.
		if d.socketDir, err = os.MkdirTemp("", "lockstep-"); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// Engine describes the binary in use.
func (d *Driver) Engine() Engine { return d.engine }

// States is where the state locks are.
func (d *Driver) States() lease.Scope { return d.states }

// Run keeps looking for a split in the Consul that holds the states, until ctx ends.
func (d *Driver) Run(ctx context.Context) { d.states.Client.WatchSplit(ctx) }

// Close removes what New made.
func (d *Driver) Close() {
	d.closing.Wait()
	if d.socketDir != "" {
		_ = os.RemoveAll(d.socketDir)
	}
	d.states.Client.Close()
}

// shared returns a path among the files that all tasks share.
func (d *Driver) shared(name string) string { return filepath.Join(d.cfg.WorkingDir, privateDir, name) }
