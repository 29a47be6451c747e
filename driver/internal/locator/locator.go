// Package locator says where a task's folder, state, lock and ledger are, and reads them without the lock.
package locator

import (
	"context"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Locator knows one configuration's engine, Consul and backend. It is safe for concurrent use.
type Locator struct {
	Config *config.Config
	Engine *engine.Engine
	Own    lease.Scope // where Lockstep's own keys are
	States lease.Scope // where the Consul backend is; Own for any other backend

	log    hclog.Logger
	nearby nearbyStates
}

// New connects to the backend's Consul, if that is another than Lockstep's own.
func New(cfg *config.Config, e *engine.Engine, client *consul.Client, log hclog.Logger) (_ *Locator, err error) {
	own := lease.Scope{Client: client, Namespace: cfg.Consul.KVNamespace}
	l := &Locator{Config: cfg, Engine: e, Own: own, States: own, log: log}
	if settings := cfg.Driver.Backend.Consul; settings != nil {
		l.States = lease.Scope{Client: client, Datacenter: settings.Datacenter}
		if settings.Agent != cfg.Consul {
			if l.States.Client, err = consul.New(settings.Agent); err != nil {
				return nil, err
			}
		}
	}
	return l, nil
}

// Terraform returns a task's Terraform in a folder, which is killed when kill ends. Its Env is still to be set.
func (l *Locator) Terraform(kill context.Context, task config.Task, dir workdir.Dir, output io.Writer) *engine.Terraform {
	return &engine.Terraform{
		Engine: l.Engine, Dir: dir.Path(), Output: output, Log: l.log.With("task", task.Name),
		Retry: task.Retry, Timeout: task.Timeout, Grace: l.Config.ShutdownTimeout, Kill: kill,
	}
}

// Environment is Terraform's in a folder: the daemon's own, Consul's settings
// and each provider's task_env. Of two values for a name, the later counts.
func (l *Locator) Environment(dir workdir.Dir, providers []config.Provider) []string {
	env := slices.Concat([]string{engine.DefaultGC}, os.Environ(), l.Own.Client.Env())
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

// QuietTerraform returns a Terraform whose output nobody reads, and that is killed when ctx ends.
func (l *Locator) QuietTerraform(ctx context.Context, task config.Task, dir workdir.Dir, providers []config.Provider) *engine.Terraform {
	tf := l.Terraform(ctx, task, dir, io.Discard)
	tf.Env = l.Environment(dir, providers)
	return tf
}
