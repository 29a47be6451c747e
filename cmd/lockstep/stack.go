package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/app/logging"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// consulPatience is how long a command that is not the daemon waits for Consul.
const consulPatience = 30 * time.Second

// stack is the parts that every command with a configuration is built on.
type stack struct {
	files    *configFlags
	cfg      *config.Config
	redactor *redact.Redactor
	log      hclog.Logger
	consul   *consul.Client
	watcher  *watch.Watcher
	secrets  *secrets.Resolver
	driver   *driver.Driver // nil until findEngine

	closers []func() // run in reverse
}

func newStack(term *terminal, files *configFlags) (*stack, error) {
	cfg, err := files.load()
	if err != nil {
		return nil, err
	}
	s := &stack{files: files, cfg: cfg, redactor: redact.New()}
	log, flush, err := logging.New(cfg, term.stderr, s.redactor)
	if err != nil {
		return nil, exitWith(exitBadConfig, err)
	}
	s.log = log
	s.onClose(func() { _ = flush.Close() })
	s.adopt(cfg)

	if s.consul, err = consul.New(cfg.Consul); err == nil {
		s.redactor.Add(s.consul.Token())
		s.watcher = watch.New(s.consul, cfg.Consul.KVNamespace, log)
		s.secrets, err = secrets.New(cfg, s.consul, s.redactor, log)
	}
	if err != nil {
		s.close()
		return nil, exitWith(exitBadConfig, err)
	}
	return s, nil
}

// adopt masks a configuration's secrets, and only then logs its warnings.
func (s *stack) adopt(cfg *config.Config) {
	s.redactor.Add(cfg.Secrets()...)
	for _, task := range cfg.Tasks {
		s.redactor.Add(task.Secrets()...)
	}
	for _, warning := range cfg.Warnings {
		s.log.Warn(warning)
	}
}

func (s *stack) onClose(closer func()) { s.closers = append(s.closers, closer) }

func (s *stack) close() {
	for i := len(s.closers) - 1; i >= 0; i-- {
		s.closers[i]()
	}
}

// background runs a component until close, which waits for it.
func (s *stack) background(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	s.onClose(func() {
		cancel()
		running.Wait()
	})
}

func (s *stack) findEngine(ctx context.Context) (err error) {
	s.driver, err = driver.New(ctx, driver.Options{Config: s.cfg, Consul: s.consul, Redactor: s.redactor, Log: s.log, ConfigFlags: s.files.spelled()})
	if errors.Is(err, driver.ErrEngine) {
		return exitWith(exitBadTerraform, err)
	}
	if err != nil {
		return exitWith(exitBadConfig, err)
	}
	s.onClose(s.driver.Close)
	return nil
}

func (s *stack) awaitConsul(ctx context.Context) error {
	if s.consul.CheckLeader(ctx, time.Second) == nil {
		return nil
	}
	s.log.Info("waiting for Consul", "address", s.consul.Address(), "for", consulPatience)
	waiting, cancel := context.WithTimeout(ctx, consulPatience)
	defer cancel()
	err := s.consul.AwaitLeader(waiting)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return exitWith(exitInterrupted, context.Cause(ctx))
	}
	return exitWith(exitBadConfig, err)
}

func (s *stack) openStore() (*state.Store, error) {
	store, err := state.Open(s.cfg.WorkingDir, s.cfg.History)
	if err != nil {
		return nil, exitWith(exitBadConfig, err)
	}
	s.onClose(func() { _ = store.Close() }) // every write was synced
	return store, nil
}

// controllerOptions starts what runs need beside them, and gathers the parts.
func (s *stack) controllerOptions(store *state.Store, stop *shutdown, dashboard string) controller.Options {
	s.background(s.watcher.Run)
	s.background(s.secrets.Run)
	s.background(s.driver.Run)
	notifier := notify.New(dashboard, s.log)
	notifier.Configure(s.cfg.Notify)
	s.onClose(func() { notifier.Close(3 * time.Second) })
	return controller.Options{
		Config: s.cfg, Store: store, Driver: s.driver, Watcher: s.watcher, Secrets: s.secrets, Notifier: notifier,
		Redactor: s.redactor, Log: s.log, Interrupt: stop.interrupt, Abort: stop.abort,
	}
}
