// Package driver runs Terraform safely, and reports what it did. It takes the state's
// lock, prepares the folder, repairs after a run that died, plans, and applies with
// a journal. It decides nothing that an operator could be asked about.
//
// Start at workspace.go. It calls on the packages under
// internal: engine starts Terraform, workdir keeps the task's folder, backend
// reaches the state, providerhost runs the providers, answers keeps what they
// say, and recovery judges what earlier runs left behind.
package driver

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/redact"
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
	engine      *engine.Engine
	own         lease.Scope // where Lockstep's own keys are
	states      lease.Scope // where the Consul backend is; own for any other backend
	redactor    *redact.Redactor
	log         hclog.Logger
	configFlags []string
	providers   *providers
	stopping    context.Context
	presence    *presence
	neighbours  *neighbours
	holdings    holdings
	copies      *copies

	closing     sync.WaitGroup // sessions
	makingKey   sync.Mutex     // for answers
	loadingKey  sync.Mutex     // guards privateKeys
	privateKeys map[string][]byte
	localLedger sync.Once // the warning that ledgers are kept on disk
}

// New finds the engine, or downloads it. Its error matches ErrEngine if there
// is none that works.
func New(ctx context.Context, o Options) (*Driver, error) {
	d := &Driver{cfg: o.Config, redactor: o.Redactor, log: o.Log, configFlags: o.ConfigFlags, stopping: cmp.Or(o.Stopping, context.Background())}
	d.own = lease.Scope{Client: o.Consul, Namespace: o.Config.Consul.KVNamespace}
	d.states, d.presence, d.privateKeys = d.own, &presence{scope: d.own}, map[string][]byte{}

	var err error
	d.engine, err = engine.Find(ctx, engine.Options{Settings: o.Config.Driver, Dir: workdir.SharedDir(o.Config), Log: o.Log, Redactor: o.Redactor})
	if err != nil {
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
	d.providers, d.neighbours = newProviders(o), &neighbours{scope: d.states}
	d.copies = newCopies(d.cfg, d.own)
	workdir.SweepScratches(o.Config.WorkingDir)
	return d, nil
}

// Engine describes the binary in use.
func (d *Driver) Engine() engine.Binary { return d.engine.Binary }

// Checkpoints returns the finest mode that the engine has: resource, interval or end.
func (d *Driver) Checkpoints(ctx context.Context) string { return d.engine.Checkpoints(ctx) }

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

// States is where the state locks are.
func (d *Driver) States() lease.Scope { return d.states }

// Run keeps looking for a split in the Consul that holds the states, until ctx ends.
func (d *Driver) Run(ctx context.Context) { d.states.Client.WatchSplit(ctx) }

// Close removes what New made.
func (d *Driver) Close() {
	d.closing.Wait()
	d.providers.close()
	d.states.Client.Close()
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

// terraform returns a task's Terraform in a folder. Its Env is still to be set.
func (d *Driver) terraform(task config.Task, dir workdir.Dir, output io.Writer, kill <-chan struct{}) *engine.Terraform {
	return &engine.Terraform{
		Engine: d.engine, Dir: dir.Path(), Output: output, Log: d.log.With("task", task.Name),
		Retry: task.Retry, Timeout: task.Timeout, Grace: d.cfg.ShutdownTimeout, Kill: kill,
	}
}

// environment is Terraform's in a folder: the daemon's own, Consul's settings
// and each provider's task_env. Of two values for a name, the later counts.
func (d *Driver) environment(dir workdir.Dir, providers []config.Provider) []string {
	// Terraform is short-lived, and spends much of that life collecting garbage.
	env := slices.Concat([]string{"GOGC=300"}, os.Environ(), d.own.Client.Env())
	for _, p := range providers {
		for _, name := range slices.Sorted(maps.Keys(p.TaskEnv)) {
			env = append(env, name+"="+p.TaskEnv[name])
		}
	}
	env = slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "TF_WORKSPACE" || name == "NOTIFY_SOCKET" || name == engine.PersistVariable
	})
	return append(env, "TF_DATA_DIR="+workdir.DataDir, "TF_IN_AUTOMATION=1", "CHECKPOINT_DISABLE=1", "PWD="+dir.Path())
}
