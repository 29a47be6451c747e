package machine

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// lagAllowance is how long after its create an object may not be readable yet.
const lagAllowance = 15 * time.Second

// refreshRule is what decides whether an attempt plans from the state alone.
type refreshRule struct {
	routine   bool      // the run is for a change or a tick, and nothing is wrong
	onlyDrift bool      // refresh = "drift"
	overdue   time.Time // when a drift check that changes keep putting off is made up for
	lag       lag
	retries   retries
}

func (t *Task) refreshRule(r *run) refreshRule {
	kind, retries := r.record.Trigger.Kind, t.backlog.retries
	retries.done = nil // the Task goes on writing to it
	rule := refreshRule{
		routine:   (kind == state.TriggerChange || kind == state.TriggerSchedule) && !retries.failing(),
		onlyDrift: t.policy().Refresh == "drift",
		lag:       t.lag,
		retries:   retries,
	}
	if t.repairsDrift() && !t.nextDrift.IsZero() {
		rule.overdue = t.nextDrift.Add(t.policy().Drift.Interval)
	}
	return rule
}

// SkipsRefresh reports whether Terraform should leave out its refresh, if it
// starts now on the data with this digest.
func (j *Job) SkipsRefresh(now time.Time, digest string) bool {
	rule := &j.refresh
	if !rule.routine {
		return rule.retries.skipRefresh(digest != j.Baseline.Digest) || rule.retries.justCreated(now) && !rule.lag.awaited
	}
	overdue := !rule.overdue.IsZero() && !now.Before(rule.overdue)
	return !overdue && (rule.onlyDrift || rule.lag.hidesObjects(now))
}

// skipRefresh is the rule for a retry.
//
// A refresh just after a failed attempt does harm twice. It drops an object
// that was created and can't be read yet, which is then created again. And it
// needs every read to succeed at once, which a flaky API may never allow. So it
// is left out once this series has had one, or has tried twice and seen only
// some reads fail; but not for good, in case it is the state that is stale.
func (r *retries) skipRefresh(hasChanges bool) bool {
	if !r.failing() {
		return false
	}
	return r.last.Code.Class() == failure.Transient && (r.refreshed || r.flakyReads >= 2 && hasChanges) && r.stalled%4 != 0
}

// justCreated reports whether a failed attempt may have made an object that can't be read yet.
func (r *retries) justCreated(now time.Time) bool {
	return r.failing() && now.Sub(r.progressed) < lagAllowance
}

// lag remembers that a task's API has been seen to trail behind its own creates.
// A refresh is then no safer just after a run that succeeded.
type lag struct {
	seen       bool
	lastCreate time.Time
	// awaited means that all providers are hosted. The host knows what they have
	// just made, and a read waits for that, so no refresh need be left out for it.
	awaited bool
}

func (l *lag) note(now time.Time, err *failure.Error, out Outcome) {
	l.seen = l.seen || err != nil && (err.Code == failure.EventualConsistency || err.Code == failure.ResourceSettling)
	if len(out.ProviderUse) > 0 {
		l.awaited = !slices.ContainsFunc(out.ProviderUse, func(p state.ProviderUse) bool { return !p.Hosted })
	}
	if out.Counts.Add > 0 {
		l.lastCreate = now
	}
}

func (l *lag) hidesObjects(now time.Time) bool {
	return l.seen && !l.awaited && now.Sub(l.lastCreate) < lagAllowance
}
