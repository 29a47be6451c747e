package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/app/api"
	"github.com/lockstep-sync/lockstep/internal/app/metrics"
	"github.com/lockstep-sync/lockstep/internal/app/registration"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

type daemon struct {
	*stack
	id         string
	local      *state.Store
	store      *state.Store    // local, or the cluster's
	member     *cluster.Member // nil for a single daemon
	server     *api.Server
	controller *controller.Controller
	notifier   *notify.Notifier
	reloading  sync.Mutex
}

func runDaemon(s *stack, stop *shutdown) error {
	d := &daemon{stack: s}
	if err := d.assemble(stop); err != nil {
		return err
	}
	if d.member == nil {
		if err := d.controller.Load(stop.stop); err != nil {
			return err
		}
	}
	s.background(func(ctx context.Context) {
		if err := d.server.Serve(ctx); err != nil {
			s.log.Error("the API has stopped", "error", err)
		}
	})
	s.background(func(ctx context.Context) { d.reloadOn(ctx, stop.hangups) })
	s.background(func(ctx context.Context) { registration.Run(ctx, s.consul, s.cfg, d.id, d.server.Port(), s.log) })

	s.log.Info("Lockstep has started", "version", buildVersion(), "id", d.id, "engine", s.driver.Engine().String(),
		"consul", s.consul.Address(), "api", d.url(), "dashboard", d.url()+"/ui/")
	if !s.cfg.OnLoopback() && !s.cfg.Authenticates() {
		s.log.Warn("the API is not on loopback and has no authentication, so it serves only health, status and metrics")
	}
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // it fails only where systemd is not listening
	context.AfterFunc(stop.stop, func() { _, _ = systemd.SdNotify(false, systemd.SdNotifyStopping) })

	if d.member == nil || d.join(stop.stop) {
		d.controller.Run(stop.stop)
	}
	if stop.abort.Err() != nil {
		return exitWith(exitInterrupted, errors.New("shutdown_timeout ran out, and Terraform was killed; the next run recovers from its journal"))
	}
	s.log.Info("every run has ended")
	return nil
}

func (d *daemon) assemble(stop *shutdown) (err error) {
	if d.local, err = d.openStore(); err != nil {
		return err
	}
	if err := d.findEngine(stop.stop); err != nil {
		return err
	}
	if d.id = d.cfg.ID; d.id == "" {
		if d.id, err = d.local.InstanceID(stop.stop); err != nil {
			return err
		}
	}
	if d.server, err = api.Listen(stop.stop, d.cfg); err != nil {
		return exitWith(exitBadConfig, err)
	}
	d.store = d.local
	if ha := d.cfg.HighAvailability; ha != nil {
		d.member = cluster.New(d.consul, d.cfg, d.id, d.address(), d.log)
		d.store = state.OpenConsul(lease.Scope{Client: d.consul, Namespace: ha.Namespace}, cluster.Prefix(ha)+"store/", d.cfg.History)
	}

	counters := metrics.New(metrics.Sources{
		Tasks: func() []controller.Status { return d.controller.Tasks() }, Watches: d.watcher.Stats, Health: d.watcher.Health, Version: buildVersion(),
	})
	options := d.controllerOptions(d.store, stop, d.url())
	options.Cluster, options.RunEnded = d.member, counters.RunEnded
	d.controller, d.notifier = controller.New(options), options.Notifier
	d.server.Options = api.Options{
		Controller: d.controller, Cluster: d.member, Health: d.watcher.Health, Reload: d.reload, Metrics: counters.Handler(),
		Redactor: d.redactor, Log: d.log, ID: d.id, Version: buildVersion(), Engine: d.driver.Engine().String(),
	}
	return nil
}

// address is where others reach the API.
func (d *daemon) address() string {
	if ha := d.cfg.HighAvailability; ha != nil && ha.Address != "" {
		return ha.Address
	}
	host := d.cfg.BindAddress
	if net.ParseIP(host).IsUnspecified() {
		name, _ := os.Hostname()
		host = cmp.Or(d.cfg.Consul.Registration.Address, name)
	}
	return net.JoinHostPort(host, strconv.Itoa(d.server.Port()))
}

func (d *daemon) url() string {
	switch address := d.address(); {
	case strings.Contains(address, "://"):
		return address
	case d.cfg.TLS.Enabled:
		return "https://" + address
	default:
		return "http://" + address
	}
}

// join waits until the cluster's store can be read, and reports whether it could.
func (d *daemon) join(ctx context.Context) bool {
	for warned := false; ; warned = true {
		err := d.local.CarryOver(ctx, d.store)
		if err == nil {
			err = d.controller.Load(ctx)
		}
		if err == nil {
			break
		}
		if !warned {
			d.log.Warn("waiting for the cluster's store in Consul", "error", err)
		}
		if !wait.Sleep(ctx, time.Second) {
			return false
		}
	}
	context.AfterFunc(ctx, d.member.Drain)
	d.background(d.member.Run)
	return true
}

func (d *daemon) reloadOn(ctx context.Context, hangups <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			_, _ = d.reload(ctx) // it logs how it went
		}
	}
}

// reload takes up the configuration files again, whole or not at all.
func (d *daemon) reload(ctx context.Context) (needRestart []string, err error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	next, err := d.files.load()
	if err == nil {
		d.adopt(next)
		next, needRestart = d.controller.Config().Reloaded(next)
		err = d.apply(ctx, next)
	}
	if err != nil {
		d.log.Error("the configuration was refused, and the old one goes on", "error", err)
		return nil, err
	}
	if len(needRestart) > 0 {
		d.log.Warn("these settings have changed, and need a restart", "settings", needRestart)
	}
	d.log.Info("the configuration was reloaded", "tasks", len(next.Tasks))
	return needRestart, nil
}

func (d *daemon) apply(ctx context.Context, cfg *config.Config) error {
	if cfg.HighAvailability != nil && !cfg.OnLoopback() && !cfg.Authenticates() {
		return errors.New("a member that is not on loopback needs api_token_file or tls.verify_incoming")
	}
	security, err := api.LoadSecurity(cfg)
	if err != nil {
		return err
	}
	if err := d.controller.Reload(ctx, cfg); err != nil {
		return err
	}
	d.server.Secure(security)
	d.notifier.Configure(cfg.Notify)
	d.log.SetLevel(hclog.LevelFromString(cfg.LogLevel))
	return nil
}
