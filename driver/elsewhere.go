package driver

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// A ledger goes by its state's location, so a task whose backend is changed finds none. Before it starts
// afresh, it looks at the other ledgers of its name: one of them may be its own.

// ledgerElsewhere returns the latest of those that may be this task's, or nil.
func (d *Driver) ledgerElsewhere(ctx context.Context, task config.Task) (latest *state.Ledger, err error) {
	folder := path.Join(d.cfg.Consul.OwnPath(), "states") + "/"
	keys, err := kv.InConsul(d.own, folder).Keys(ctx, task.Name+".")
	if err != nil {
		return nil, unlessDenied(err)
	}
	for _, key := range keys {
		location, isLedger := store.LedgerFolder(key)
		if !isLedger {
			continue
		}
		other, err := store.NewLedgerStore(kv.InConsul(d.own, folder+location), "").Load(ctx)
		if consul.IsOutage(err) || ctx.Err() != nil { // one that is damaged stops only its own task
			return nil, cmp.Or(err, ctx.Err())
		}
		if mayBeSameTask(other, backend.Describe(d.cfg.Driver.Backend), task.ServiceNames()) && (latest == nil || other.Updated.After(latest.Updated)) {
			latest = &other
		}
	}
	return latest, nil
}

// mayBeSameTask is false for a ledger with nothing to lose, and for one that is plainly another deployment's. An earlier release's names neither backend nor services.
func mayBeSameTask(other state.Ledger, backend string, services []string) bool {
	switch isLocal := strings.HasPrefix(backend, "local"); {
	case other.LastSeen == nil || other.LastSeen.Resources == 0:
		return false
	case isLocal && (other.Backend == backend || other.Backend == ""): // each host has its own
		return false
	case len(services) == 0 || len(other.Services) == 0:
		return true
	}
	return slices.ContainsFunc(services, func(name string) bool {
		return slices.ContainsFunc(other.Services, func(theirs string) bool { return strings.EqualFold(name, theirs) })
	})
}

// lookElsewhere has the state measured against the one that the task has left in another backend. A state with other objects is plainly not that one.
func (s *trackedState) lookElsewhere(ctx context.Context) error {
	if s.ledger.LastSeen != nil {
		return nil
	}
	other, err := s.ledgerElsewhere(ctx)
	if other != nil && (len(s.current.Objects) == 0 || s.current.Lineage == other.LastSeen.Lineage) {
		s.known, s.lastRanWith = cmp.Or(s.known, other.LastSeen), backendIn(*other)
	}
	return err
}

func backendIn(ledger state.Ledger) string {
	return cmp.Or(ledger.Backend, "of an earlier configuration")
}

// signLedger notes whose it is.
func (s *trackedState) signLedger() {
	settings := s.dir.Backend()
	s.ledger.Backend, s.ledger.Services, s.ledger.Server = backend.Describe(settings), s.services, ""
	if settings.Kind().HasServers() {
		s.ledger.Server = signature(settings)
	}
}
