package locator

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file looks for a state that a task which has none may have been meant to use.

// LedgerElsewhere returns the latest ledger that a task may have left with another backend, or nil.
// A ledger is named after its state's location, so a task whose backend is changed finds none of its own.
func (l *Locator) LedgerElsewhere(ctx context.Context, task config.Task) (latest *state.Ledger, err error) {
	folder := l.LedgersFolder()
	keys, err := kv.InConsul(l.Own, folder).Keys(ctx, task.Name+".")
	if err != nil {
		return nil, consul.UnlessDenied(err)
	}
	for _, key := range keys {
		location, isLedger := store.LedgerFolder(key)
		if !isLedger {
			continue
		}
		other, err := store.NewLedgerStore(kv.InConsul(l.Own, folder+location), "").Load(ctx)
		if consul.IsOutage(err) || ctx.Err() != nil { // one that is damaged stops only its own task
			return nil, cmp.Or(err, ctx.Err())
		}
		if mayBeSameTask(other, backend.Describe(l.Config.Driver.Backend), task.ServiceNames()) && (latest == nil || other.Updated.After(latest.Updated)) {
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

// nearbyStates knows the states in Consul that lie near the configured path.
type nearbyStates struct {
	mu     sync.Mutex
	keys   []string
	listed time.Time
}

// WarnOfNearbyState warns of each state of the task's name at another path in Consul. settings may be nil.
func (l *Locator) WarnOfNearbyState(ctx context.Context, settings *config.ConsulBackend, task string, out *runoutput.Writer) {
	if settings == nil {
		return
	}
	own := backend.ConsulKey(settings, task)
	for _, key := range l.nearby.list(ctx, l.States, settings.Path) {
		if key != own && strings.HasSuffix(key, "-env:"+task) {
			out.Note(hclog.Warn, "THE TASK HAS NO STATE at %s, so everything will be created; but there is one at %s. If that is this task's, stop now and mend consul.kv_path or the backend's path", own, key)
		}
	}
}

// list is shared by the tasks that start together. What the token may not list is left out.
func (n *nearbyStates) list(ctx context.Context, scope lease.Scope, path string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.listed) < time.Minute {
		return n.keys
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	kv := scope.Client.KV()
	top, _, _ := strings.Cut(path, "/")
	keys, _, _ := kv.Keys("", "/", scope.Query(ctx))
	for _, folder := range slices.Compact([]string{top, "consul-terraform-sync"}) {
		below, _, _ := kv.Keys(folder, "", scope.Query(ctx))
		keys = append(keys, below...)
	}
	n.keys = slices.DeleteFunc(sorted.Set(keys), func(key string) bool { return !strings.Contains(key, "-env:") })
	n.listed = time.Now()
	return n.keys
}
