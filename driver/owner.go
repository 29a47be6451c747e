package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// A state is named after its task, so two deployments can meet in one by accident,
// and each would destroy the other's objects. So the ledger names the daemon that
// keeps the state, and a session with that daemon's name shows that it still runs.

const (
	presenceTTL = 30 * time.Second
	// restartTime is how long another daemon that was seen running is waited for, once it is gone.
	restartTime = 30 * time.Second
)

func presenceName(id string) string { return "lockstep: daemon " + id }

// StayPresent makes this a daemon, and must come before its first run. The members
// of a cluster share one id. run shows other Locksteps that it is there, until ctx ends.
func (d *Driver) StayPresent(id string) (run func(context.Context)) {
	d.daemonID = id
	return func(ctx context.Context) {
		for ; ctx.Err() == nil; wait.Sleep(ctx, presenceTTL/10) {
			session, err := lease.NewSession(ctx, d.locator.Own, presenceName(id), presenceTTL)
			if err != nil {
				continue // a run says what is wrong with Consul or the token
			}
			select {
			case <-ctx.Done():
			case <-session.Context().Done():
			}
			session.Close()
		}
	}
}

// isDaemonRunning looks for the session of another daemon.
func (d *Driver) isDaemonRunning(ctx context.Context, id string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, concludeLimit)
	defer cancel()
	sessions, _, err := d.locator.Own.Client.Session().List(d.locator.Own.Query(ctx))
	if err != nil {
		return false, consul.Explain(err, "looking for another daemon", "")
	}
	return slices.ContainsFunc(sessions, func(s *api.SessionEntry) bool { return s.Name == presenceName(id) }), nil
}

// otherDaemon returns the running daemon that keeps this state with another module, if there is one.
func (w *Workspace) otherDaemon(ctx context.Context) (*state.Owner, error) {
	owner := w.ledger.Owner
	if owner == nil || owner.ID == w.driver.daemonID {
		w.takeOwnership()
		return nil, nil
	}
	running, err := w.driver.isDaemonRunning(ctx, owner.ID)
	switch differs := owner.Module != w.dir.ModuleDigest(); {
	case err != nil:
		return nil, err
	case differs && running:
		owner.Seen = time.Now()
		return owner, nil
	case differs && time.Since(owner.Seen).Abs() < restartTime:
		return owner, nil
	case !running:
		w.takeOwnership()
	}
	return nil, nil
}

func (w *Workspace) takeOwnership() {
	was := w.ledger.Owner
	w.ledger.Owner = nil
	if id := w.driver.daemonID; id != "" {
		w.ledger.Owner = &state.Owner{ID: id, Who: engine.Who(), Module: w.dir.ModuleDigest()}
		if was != nil && was.ID == id {
			w.ledger.Owner.Seen = was.Seen
		}
	}
}
