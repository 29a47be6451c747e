package machine

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// lagAllowance is how long after its create an object may not be readable yet.
const lagAllowance = 15 * time.Second

// refreshRule says when a run's next attempt plans from the state alone.
func (t *Task) refreshRule(r *run) (rule attempt.Refresh) {
	kind, retries := r.record.Trigger.Kind, &t.backlog.retries
	if r.state == Checking {
		return attempt.Refresh{Overdue: t.checkIsOverdue()}
	}
	rule.Drifted = t.justDrifted(r)
	rule.After, rule.IsSlow = len(rule.Drifted) > 0, t.reads.slow
	if isRoutine := (kind == state.TriggerChange || kind == state.TriggerSchedule) && !retries.failing(); isRoutine {
		rule.Skip, rule.SkipUntil = t.policy().Refresh == "drift", t.lag.hiddenUntil()
		rule.After = t.mayCheckAfterRun(r)
		if t.repairsDrift() && !t.nextDrift.IsZero() { // a drift check that changes keep putting off is made up for
			rule.Due = t.nextDrift.Add(t.policy().Drift.Interval)
		}
		return rule
	}
	rule.Skip, rule.SkipIfChanged = retries.skipRefresh(false), retries.skipRefresh(true)
	if !t.lag.hostWaits {
		rule.SkipUntil = retries.hiddenUntil()
	}
	return rule
}

// skipRefresh reports whether a retry leaves out its refresh.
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
	return r.last.Code.Class() == failure.Transient && (r.refreshed || r.flakyReads >= 2 && hasChanges) && r.withoutProgress%4 != 0
}

// hiddenUntil is the end of the time in which an object that a failed attempt has made may not be readable.
func (r *retries) hiddenUntil() time.Time {
	if !r.failing() {
		return never
	}
	return r.progressed.Add(lagAllowance)
}

// lag remembers that a task's API has been seen to trail behind its own creates.
// A refresh is then no safer just after a run that succeeded.
type lag struct {
	seen       bool
	lastCreate time.Time
	// hostWaits means that all providers are hosted. The host knows what they have
	// just made, and a read waits for that, so no refresh need be left out for it.
	hostWaits bool
}

func (l *lag) note(now time.Time, err *failure.Error, out workspace.Result) {
	l.seen = l.seen || err != nil && (err.Code == failure.EventualConsistency || err.Code == failure.ResourceSettling)
	if len(out.ProviderUse) > 0 {
		l.hostWaits = isAllHosted(out.ProviderUse)
	}
	if out.Counts.Add > 0 {
		l.lastCreate = now
	}
}

// hiddenUntil is the end of the time in which a new object may not be readable.
func (l *lag) hiddenUntil() time.Time {
	if !l.seen || l.hostWaits {
		return never
	}
	return l.lastCreate.Add(lagAllowance)
}

func isAllHosted(providers []state.ProviderUse) bool {
	return !slices.ContainsFunc(providers, func(p state.ProviderUse) bool { return !p.Hosted })
}
