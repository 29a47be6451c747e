package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// electionLimit is how long an attempt waits for Consul after one that met an outage.
const electionLimit = 20 * time.Second

// orderFor returns what a run's next attempt is to go by.
func (t *Task) orderFor(r *run) attempt.Order {
	retries := &t.backlog.retries
	order := attempt.Order{
		Kind: t.kindOfAttempt(r), RunID: r.record.ID, Definition: t.current, Memory: t.memory,
		Approvals: t.memory.Approvals, Roster: roster.Options{Override: r.override, Only: r.only, Unbuffered: t.options.Once, Once: t.options.Once},
		Destroyed: r.destroyed, Upgrade: r.upgrade,

		Parallelism: retries.parallelism(t.policy()),
		Refresh:     t.refreshRule(r),
		Persists:    retries.unknown >= maxAttempts-1,
		OutlastsLag: retries.stalled >= maxAttempts && t.now.Sub(retries.since) >= lagAllowance,
		Progressed:  r.record.Counts.Any(),
	}
	if t.onConflict != nil {
		order.Approvals = append(order.Approvals.Without(failure.StateConflict), *t.onConflict)
	}
	if r.destroy != nil {
		order.Destroy, order.Approvals = new(*r.destroy), nil
		if r.record.Counts.Any() { // a later attempt plans only what the first one left
			order.Destroy.Shown = ""
		}
	}
	if err := r.lastError(); err != nil && err.Code.IsOutage() {
		order.AwaitConsul = min(electionLimit, t.policy().Retry.Timeout)
	}
	return order
}
