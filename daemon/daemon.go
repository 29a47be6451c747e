package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/daemon/internal/metrics"
	"github.com/lockstep-sync/lockstep/daemon/internal/registration"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Daemon keeps every task in step, and serves the API.
type Daemon struct {
	app        *App
	id         string
	engine     string // its name and version
	url        string // of the API
	server     *api.Server
	controller *controller.Controller
	notifier   *notify.Notifier
	audit      *audit.Log
	states     *consul.Client // of the Consul that holds the states

	store  *store.Store
	shared *store.Store
	member *cluster.Member // nil for a single daemon

	reloading sync.Mutex
}

// NewDaemon takes the working folder and the API's port, and builds a daemon.
// It does not need Consul to be up. As in Run, the end of ctx begins a stop.
func (a *App) NewDaemon(ctx context.Context) (*Daemon, error) {
	ctx = a.stopWith(ctx)
	local, err := a.openFolder()
	if err != nil {
		return nil, err
	}
	calls := metrics.NewProviderCalls()
	terraform, err := a.openDriver(ctx, driver.Options{KeepWarm: true, CallEnded: calls.Ended})
	if err != nil {
		return nil, err
	}
	id, err := a.daemonID(ctx, local)
	if err != nil {
		return nil, err
	}
	server, err := a.listen(ctx)
	if err != nil {
		return nil, badSetup(err)
	}
	address := advertisedAddress(a.cfg, server.Port())
	d := &Daemon{app: a, id: id, engine: terraform.Engine().String(), url: a.cfg.APIURL(address), server: server, states: terraform.States().Client}
	owner := id
	if ha := a.cfg.HighAvailability; ha != nil {
		d.member, owner = cluster.New(a.consul, a.cfg, id, address, a.log), cluster.Prefix(ha)
	}
	if d.store, err = a.chooseStore(ctx, local, terraform, d.member); err != nil {
		return nil, err
	}
	if err := d.openAudit(); err != nil {
		return nil, badSetup(err)
	}
	a.onClose(wait.InBackground(terraform.StayPresent(owner)))
	if d.shared, err = a.mirrorShared(ctx, local); err != nil {
		return nil, err
	}
	d.connect(a.startControllerParts(d.store, d.shared, terraform, d.url), calls)

	// A member's tasks are in Consul, so it loads them in Run, which can wait for that.
	if d.member == nil {
		if err := d.controller.Load(ctx); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (d *Daemon) openAudit() error {
	member := ""
	if d.member != nil {
		member = d.id
	}
	d.audit = audit.New(d.store, member, d.app.redactor, d.app.log)
	use, err := d.audit.UseFile(d.app.cfg.AuditFile)
	if err == nil {
		use()
	}
	return err
}

func (a *App) daemonID(ctx context.Context, local *store.Store) (string, error) {
	if a.cfg.ID != "" {
		return a.cfg.ID, nil
	}
	return local.InstanceID(ctx)
}

// listen opens the API's port. Requests wait there until Run.
func (a *App) listen(ctx context.Context) (server *api.Server, err error) {
	listener := a.options.Listener
	if listener == nil {
		address := net.JoinHostPort(a.cfg.BindAddress, strconv.Itoa(a.cfg.Port))
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err != nil {
			return nil, err
		}
	}
	a.onClose(func() { _ = listener.Close() }) // for a daemon that never runs
	return api.NewServer(listener, a.cfg)
}

// connect makes the controller, and gives it to the metrics and the API.
func (d *Daemon) connect(parts controller.Options, calls metrics.ProviderCalls) {
	a := d.app
	counters := metrics.New(metrics.Sources{
		Tasks:   func() []controller.Status { return d.controller.Tasks() },
		Watches: a.watcher.Stats, Health: a.watcher.Health, Version: a.options.Version, Calls: calls,
	})
	parts.Cluster, parts.RunEnded = d.member, counters.RunEnded
	a.keepCopies(parts, d.audit, false)
	d.controller, d.notifier = controller.New(parts), parts.Notifier
	d.server.Options = api.Options{
		Controller: d.controller, Cluster: d.member, Health: a.watcher.Health, Reload: d.Reload, Metrics: counters.Handler,
		Audit: d.audit, Redactor: a.redactor, Log: a.log, ID: d.id, Version: a.options.Version, Engine: d.engine,
	}
}

// URL is where others reach the API.
func (d *Daemon) URL() string { return d.url }

// Run works until ctx ends or the API fails, and then stops in stages. It
// returns nil if it was asked to stop, and Terraform did not have to be killed.
func (d *Daemon) Run(ctx context.Context) error {
	a := d.app
	ctx = a.stopWith(ctx)

	// The API answers until the last run has ended, so that a stop can be watched.
	var serving errgroup.Group
	serving.Go(d.serveAPI)
	deregister := wait.InBackground(func(ctx context.Context) { registration.Run(ctx, a.consul, a.cfg, d.id, d.server.Port(), a.log) })
	d.announce(ctx)

	if d.member == nil {
		d.runTasks(ctx)
	} else {
		d.runAsMember(ctx)
	}
	killed := a.shutdown.kill.ctx.Err() != nil

	deregister()
	d.server.Close()
	err := serving.Wait()
	if killed {
		late := errors.New("shutdown_timeout ran out, and Terraform was killed; the next run recovers from its journal")
		return &Error{Kind: Interrupted, Err: errors.Join(err, late)}
	}
	a.log.Info("every run has ended")
	return err
}

// serveAPI stops the daemon if the API fails. Without it nobody could see a
// task's status or approve a plan, and only a restart brings it back.
func (d *Daemon) serveAPI() error {
	err := d.server.Serve()
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the API can no longer accept connections: %w", err)
	d.app.log.Error("the API has failed, so Lockstep stops; start it again", "error", err)
	d.app.shutdown.begin(err)
	return err
}

// announce tells the log and systemd that the daemon is up, and systemd when ctx ends.
func (d *Daemon) announce(ctx context.Context) {
	a := d.app
	a.log.Info("Lockstep has started", "version", a.options.Version, "id", d.id, "engine", d.engine,
		"consul", a.consul.Address(), "api", d.url, "dashboard", d.url+"/ui/")
	if a.cfg.ServesOnlyStatus() {
		a.log.Warn("the API is not on loopback and has no authentication, so it serves only health, status and metrics")
	}
	// These fail only where systemd is not listening.
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady)
	context.AfterFunc(ctx, func() { _, _ = systemd.SdNotify(false, systemd.SdNotifyStopping) })
}

// runAsMember runs this member's share of a cluster's tasks. When ctx ends it
// takes no more, and it leaves the cluster once its runs have ended.
func (d *Daemon) runAsMember(ctx context.Context) {
	if err := d.controller.Load(ctx); err != nil {
		d.app.log.Warn("waiting for the cluster's store in Consul", "error", err)
		for ; err != nil; err = d.controller.Load(ctx) {
			if !wait.Sleep(ctx, time.Second) {
				return
			}
		}
	}
	context.AfterFunc(ctx, d.member.Drain)
	defer wait.InBackground(d.member.Run)()
	defer wait.InBackground(d.mirror(d.store, "the cluster's records"))()
	defer wait.InBackground(d.backUp)()
	d.runTasks(ctx)
}

// runTasks follows the states until the last run has ended.
func (d *Daemon) runTasks(ctx context.Context) {
	defer wait.InBackground(d.mirror(d.shared, "the pauses and sets"))()
	defer wait.InBackground(d.controller.FollowStates)()
	d.controller.Run(ctx)
}

// advertisedAddress is where others reach an API that listens on port.
func advertisedAddress(cfg *config.Config, port int) string {
	if ha := cfg.HighAvailability; ha != nil && ha.Address != "" {
		return ha.Address
	}
	host := cfg.BindAddress
	if net.ParseIP(host).IsUnspecified() {
		name, _ := os.Hostname()
		host = cmp.Or(cfg.Consul.Registration.Address, name)
	}
	return net.JoinHostPort(host, strconv.Itoa(port))
}
