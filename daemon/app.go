// Package daemon wires Lockstep's parts together, and stops them in good order.
//
// New builds what every command needs. One of NewDaemon, Once, Inspect,
// Terraform and Examine then adds what its own job needs, and Close takes it
// all down in reverse. Signals, output and exit codes are the caller's, so a
// test can do all of this in its own process.
package daemon

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/daemon/internal/logging"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// consulTimeout is how long -once and -inspect wait for Consul. A daemon waits for ever.
	consulTimeout = 30 * time.Second
	// notifyTimeout is how long Close waits for notifications that are still being sent.
	notifyTimeout = 3 * time.Second
)

// Options are what an App is made from.
type Options struct {
	Sources []config.Source // of the configuration
	Version string          // of Lockstep
	Log     io.Writer
	// Listener, if set, is where a daemon serves its API, in place of the configured address.
	Listener net.Listener
}

// App is the parts that every command with a configuration is built on.
type App struct {
	options  Options
	cfg      *config.Config // as it was at the start; the controller has it after a reload
	redactor *redact.Redactor
	log      hclog.Logger
	consul   *consul.Client
	watcher  *watch.Watcher
	secrets  *secrets.Resolver
	shutdown *shutdown

	closers []func()
}

// New loads the configuration and builds the parts. It contacts no server.
func New(o Options) (*App, error) {
	cfg, err := LoadConfig(o.Sources)
	if err != nil {
		return nil, err
	}
	redactor := redact.New()
	log, logQueue := logging.New(cfg, o.Log, redactor)
	a := &App{options: o, cfg: cfg, redactor: redactor, log: log, shutdown: newShutdown(cfg.ShutdownTimeout, log)}
	a.onClose(func() { _ = logQueue.Close() })
	a.maskSecretsAndWarn(cfg)

	if err := a.makeClients(); err != nil {
		a.Close()
		return nil, badSetup(err)
	}
	return a, nil
}

func (a *App) makeClients() (err error) {
	if a.consul, err = consul.New(a.cfg.Consul); err != nil {
		return err
	}
	a.redactor.Add(a.consul.Token())
	a.watcher = watch.New(a.consul, a.cfg.Consul.KVNamespace, a.log)
	a.secrets, err = secrets.New(a.cfg, a.consul, a.redactor, a.log)
	return err
}

// Close stops all that was started, newest first, and flushes the log. Call it
// once the job has returned.
func (a *App) Close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
	a.closers = nil
}

func (a *App) onClose(closer func()) { a.closers = append(a.closers, closer) }

// openDriver finds Terraform or OpenTofu, or downloads it. It fills in the options that every command has.
func (a *App) openDriver(ctx context.Context, o driver.Options) (*driver.Driver, error) {
	if err := store.CheckUser(a.cfg.WorkingDir); err != nil {
		return nil, badSetup(err)
	}
	o.Config, o.Consul, o.Redactor, o.Log, o.ConfigFlags = a.cfg, a.consul, a.redactor, a.log, configFlags(a.options.Sources)
	o.Stopping = a.shutdown.stop.ctx
	d, err := driver.New(ctx, o)
	if errors.Is(err, driver.ErrEngine) {
		return nil, &Error{Kind: NoEngine, Err: err}
	}
	if err != nil {
		return nil, badSetup(err)
	}
	a.onClose(d.Close)
	return d, nil
}

// awaitConsul waits until Consul has a leader, for up to consulTimeout.
func (a *App) awaitConsul(ctx context.Context) error {
	if a.consul.CheckLeader(ctx, time.Second) == nil {
		return nil
	}
	a.log.Info("waiting for Consul", "address", a.consul.Address(), "for", consulTimeout)
	waiting, cancel := context.WithTimeout(ctx, consulTimeout)
	defer cancel()
	err := a.consul.AwaitLeader(waiting)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return &Error{Kind: Interrupted, Err: context.Cause(ctx)}
	}
	return badSetup(err)
}

// startControllerParts starts what a controller needs beside it, until Close.
// Notifications link to apiURL, unless that is empty.
func (a *App) startControllerParts(store, shared *store.Store, d *driver.Driver, apiURL string) controller.Options {
	a.onClose(wait.InBackground(a.watcher.Run))
	a.onClose(wait.InBackground(a.secrets.Run))
	a.onClose(wait.InBackground(d.Run))

	notifier := notify.New(apiURL, a.log)
	notifier.Configure(a.cfg.Notify)
	a.onClose(func() { notifier.Close(notifyTimeout) })

	return controller.Options{
		Shared: shared, Config: a.cfg, Store: store, Driver: d, Watcher: a.watcher, Secrets: a.secrets, Notifier: notifier,
		Redactor: a.redactor, Log: a.log, Interrupt: a.shutdown.interrupt.ctx, Abort: a.shutdown.kill.ctx,
	}
}
