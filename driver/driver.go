// Package driver runs Terraform safely, and reports what it did. It takes the state's
// lock, prepares the folder, repairs after a run that died, plans, and applies with
// a journal. It decides nothing that an operator could be asked about.
//
// Start at workspace.go. A run goes through open.go, plan.go, apply.go, conclude.go
// and verify.go, and through repair.go if the last one died. docs/architecture.md
// has the job of each package under internal.
package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backendkeys"
	"github.com/lockstep-sync/lockstep/driver/internal/claims"
	"github.com/lockstep-sync/lockstep/driver/internal/copies"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state/store"
	"github.com/lockstep-sync/lockstep/templates"
)

// ErrEngine means that Terraform is missing or unusable.
var ErrEngine = engine.ErrUnusable

// Options are what a Driver is made from.
type Options struct {
	Config   *config.Config
	Consul   *consul.Client
	Redactor *redact.Redactor
	Log      hclog.Logger
	// ConfigFlags are the flags that name the configuration, for the commands
	// that failures suggest.
	ConfigFlags []string
	// KeepWarm has providers started ahead of their runs, which only a daemon gains from.
	KeepWarm bool
	// Stopping, if set, ends when the program begins to stop. No hosted provider is then given a new change.
	Stopping context.Context
	// CallEnded, if set, is told of each call to a hosted provider. It must not block.
	CallEnded func(provider, method string, took time.Duration)
}

// Driver runs Terraform or OpenTofu for every task. It is safe for concurrent use.
type Driver struct {
	cfg         *config.Config
	redactor    *redact.Redactor
	log         hclog.Logger
	configFlags []string
	stopping    context.Context
	daemonID    string // empty unless StayPresent has made this a daemon

	locator     *locator.Locator
	providers   *hosting.Shared
	keys        *backendkeys.Store
	otherStates *claims.Cache
	copies      *copies.Keeper

	closing     sync.WaitGroup // sessions
	undeclared  sync.Map       // by task, the variables that it was last warned of
	localLedger sync.Once      // the warning that ledgers are kept on disk
}

// New finds the engine, or downloads it. Its error matches ErrEngine if there
// is none that works.
func New(ctx context.Context, o Options) (*Driver, error) {
	found, err := engine.Find(ctx, engine.Options{Settings: o.Config.Driver, Dir: workdir.SharedDir(o.Config), Log: o.Log, Redactor: o.Redactor})
	if err != nil {
		return nil, err
	}
	l, err := locator.New(o.Config, found, o.Consul, o.Log)
	if err != nil {
		return nil, err
	}
	workdir.SweepScratches(o.Config.WorkingDir)
	return &Driver{
		cfg: o.Config, redactor: o.Redactor, log: o.Log, configFlags: o.ConfigFlags, stopping: cmp.Or(o.Stopping, context.Background()),
		locator: l, providers: hosting.NewShared(o.Config, o.Consul, o.Log, o.KeepWarm, o.CallEnded),
		keys: backendkeys.New(l), otherStates: claims.NewCache(l), copies: copies.New(l, o.Log),
	}, nil
}

// Engine describes the binary in use.
func (d *Driver) Engine() engine.Binary { return d.locator.Engine.Binary }

// Checkpoints returns the finest mode that the engine has: resource, interval or end.
func (d *Driver) Checkpoints(ctx context.Context) string { return d.locator.Engine.Checkpoints(ctx) }

// SensitiveVariables returns those of a task's variables that its module marks as
// sensitive. A module that is downloaded says so only once it has been.
func SensitiveVariables(cfg *config.Config, task config.Task) map[string]string {
	return workdir.Of(cfg, task, engine.Binary{}).Sensitive().Variables
}

// HasSensitiveKeys reports whether a task's module marks consul_kv as sensitive, as far as this host has the module.
func HasSensitiveKeys(cfg *config.Config, task config.Task) bool {
	return workdir.Of(cfg, task, engine.Binary{}).HasSensitiveKeys()
}

// UndeclaredVariables names those of a task's variables that may be sensitive, for all that this host knows.
func UndeclaredVariables(cfg *config.Config, task config.Task) []string {
	return workdir.Of(cfg, task, engine.Binary{}).Undeclared()
}

// CheckModule returns an error if a task's module certainly does not exist. A
// source that can't be reached just now gets the benefit of the doubt.
func (d *Driver) CheckModule(ctx context.Context, task config.Task) error {
	if folder := task.LocalModule(); folder != "" {
		if info, err := os.Stat(folder); err != nil || !info.IsDir() {
			return fmt.Errorf("the module %s does not exist: there is no folder %s", task.Module, folder)
		}
		return nil
	}
	scratch, remove, err := d.locator.ConfiguredDir(task).Scratch()
	if err != nil {
		return nil //nolint:nilerr // a run reports what is wrong with the disk
	}
	defer remove()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	tf := d.locator.QuietTerraform(ctx, task, scratch, nil)
	if err = files.Write(scratch.Path("main.tf"), templates.ModuleCall(task.Name, task.ModuleSource(), task.Version)); err == nil {
		err = tf.Get(ctx, scratch.Path())
	}
	if failure.CodeOf(err) == failure.ModuleInvalid {
		return errors.New(d.redactor.String(fmt.Sprintf("the module %s can't be had: %v", task.Module, err)))
	}
	return nil
}

// States is where the state locks are.
func (d *Driver) States() lease.Scope { return d.locator.States }

// Keys returns the place for the keys that seal a cluster's tasks.
func (d *Driver) Keys() store.KeyBackend { return d.keys.Backend() }

// LockBase returns the key under which a task's lock is kept, and whether that is Terraform's own lock.
func (d *Driver) LockBase(task config.Task) (scope lease.Scope, base string, ofState bool) {
	return d.locator.LockBase(task, d.cfg.Driver.Backend)
}

// StateNames names the states in the backend, each after its task, sorted.
func (d *Driver) StateNames(ctx context.Context) ([]string, error) { return d.locator.StateNames(ctx) }

// Resources counts the objects in a task's state.
func (d *Driver) Resources(ctx context.Context, task config.Task) (int, error) {
	current, err := d.locator.ReadState(ctx, task, nil)
	return len(current.Objects), err
}

// Addresses lists the objects in a task's state.
func (d *Driver) Addresses(ctx context.Context, task config.Task) (addresses []string, err error) {
	current, err := d.locator.ReadState(ctx, task, nil)
	for _, address := range slices.Sorted(maps.Keys(current.Objects)) {
		addresses = append(addresses, d.redactor.String(address))
	}
	return addresses, err
}

// Run keeps looking for a split in the Consul that holds the states, until ctx ends.
func (d *Driver) Run(ctx context.Context) { d.locator.States.Client.WatchSplit(ctx) }

// Close removes what New made.
func (d *Driver) Close() {
	d.closing.Wait()
	d.providers.Close()
	d.locator.States.Client.Close()
}

// TaskOnDisk returns the task that last ran in a folder of the working folder.
// That is how a task made through the API is found without the daemon.
func TaskOnDisk(cfg *config.Config, name string) (config.Task, bool) {
	if !filepath.IsLocal(name) {
		return config.Task{}, false
	}
	task, err := cfg.DecodeTask(workdir.LastTask(filepath.Join(cfg.WorkingDir, name)))
	return task, err == nil && task.Name == name
}
