package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// With refresh = "after", a run for a change reads only what it changes. The rest of
// the device is then unread, until a drift check or a whole run has been through it.

const (
	// maxCheckDelay is how long other work may put that off. After it, a run reads the whole device, and a check does not yield.
	maxCheckDelay = time.Minute
	// checkPause comes before the check, in case more changes follow.
	checkPause = time.Second
	// slowReads is the time for a device's reads from which it pays to put them off, however few they are.
	slowReads = time.Second
)

// checkAfterRun is the check that is still to come. It is not stored: a task's next owner reads
// the whole device in its first run, or else checks after that run.
type checkAfterRun struct {
	since time.Time // zero if none is
	next  time.Time
}

// readHistory is what the last reads of the whole device have shown.
type readHistory struct {
	hasReadAll bool // this owner has read the whole device at least once
	slow       bool
	drifted    []string // the addresses at which the last check after a run has found changes
	// recurs means that the check before it found one of them too, as with a provider whose plan is never
	// empty. Each run would be followed by a repair, and a second commit, so one pass is better.
	recurs bool
}

func (r readHistory) sawDriftIn(changes []state.Change) bool {
	return slices.ContainsFunc(changes, func(c state.Change) bool { return slices.Contains(r.drifted, c.Address) })
}

func (u checkAfterRun) isPending() bool { return !u.since.IsZero() }

func (t *Task) checkIsOverdue() bool {
	return t.checkAfterRun.isPending() && t.reached(t.checkAfterRun.since.Add(maxCheckDelay))
}

// mayCheckAfterRun reports whether a run may leave the rest of the device to a check. Nobody is in a hurry for a schedule or for -once.
func (t *Task) mayCheckAfterRun(r *run) bool {
	isUrgent := r.record.Trigger.Kind == state.TriggerChange && !t.options.Once && t.desired.Gate == nil
	return t.policy().Refresh == "after" && isUrgent && t.memory.Hold == nil && !t.checkIsOverdue() && !t.reads.recurs
}

// justDrifted returns the addresses that a run is to repair, if the check after a run has found them a moment ago.
func (t *Task) justDrifted(r *run) []string {
	isFresh := t.now.Before(t.checkAfterRun.next) && len(r.record.Attempts) == 0
	if r.record.Trigger.Kind != state.TriggerDrift || !isFresh || slices.Contains(t.reads.drifted, "") {
		return nil
	}
	return t.reads.drifted
}

// noteReads notes how much of the device an apply has read, and schedules a check for the rest.
func (t *Task) noteReads(r *run, o attempt.Outcome) {
	switch {
	case r.destroys(): // so that no check builds again what it has begun to destroy
		if o.Result.Started {
			t.checkAfterRun = checkAfterRun{}
		}
	case o.Result.Scoped && r.record.Trigger.Kind == state.TriggerDrift: // its check has read the rest
		if o.Err == nil {
			t.checkAfterRun = checkAfterRun{}
		}
	case o.Result.Scoped && !o.Result.Checked:
		r.attempt.NoRefresh = true
		t.scheduleCheckAfterRun(o.Result)
	case o.Err != nil:
	case !r.attempt.NoRefresh:
		t.noteWholeRead(o.Result)
	case t.backlog.retries.refreshed:
		t.reads.hasReadAll = true
	case !t.reads.hasReadAll && t.policy().Refresh == "after" && !t.options.Once:
		// The first run has read nothing, as in a freeze. The last owner may have put a check off for long, so it counts as overdue.
		t.checkAfterRun.since = t.now.Add(-maxCheckDelay)
		t.scheduleCheckAfterRun(o.Result)
	}
}

func (t *Task) scheduleCheckAfterRun(applied workspace.Result) {
	t.checkAfterRun.since, t.checkAfterRun.next = cmp.Or(t.checkAfterRun.since, t.now), t.now.Add(t.pauseBeforeCheck(applied))
}

func (t *Task) pauseBeforeCheck(applied workspace.Result) time.Duration {
	switch period := t.policy().BufferPeriod; {
	case !isAllHosted(applied.ProviderUse) && (applied.Counts.Add > 0 || t.now.Before(t.lag.lastCreate.Add(lagAllowance))):
		return lagAllowance // or a new object that is still hidden would be made again
	case period.Enabled && period.Eager:
		return min(max(checkPause, period.Min), maxCheckDelay) // so that a burst is read once
	}
	return checkPause
}

func (t *Task) noteWholeRead(out workspace.Result) {
	t.checkAfterRun, t.reads.hasReadAll = checkAfterRun{}, true
	t.reads.slow = min(out.Timing.Plan, out.Timing.ProviderCalls-out.Timing.Apply) >= slowReads.Seconds()
	if !t.reads.sawDriftIn(out.Changes) {
		t.reads.drifted, t.reads.recurs = nil, false
	}
}

func (t *Task) postponeCheckAfterRun() {
	if t.checkAfterRun.isPending() && !t.checkAfterRun.next.After(t.now) {
		t.checkAfterRun.next = t.now.Add(driftPostponement)
	}
}

// repeatsCheckAfterRun gives a check that has failed the attempts that the run's own refresh would have had.
func (t *Task) repeatsCheckAfterRun(err *failure.Error) bool {
	return t.checkAfterRun.isPending() && err != nil && err.Code.Class() == failure.Transient && t.backlog.repeatedChecks < maxAttempts-1
}

// endCheckAfterRun reports whether a run has to take over. After drift, the check stays pending until the repair has read the device.
func (t *Task) endCheckAfterRun(r *run) (needsRun bool) {
	if !t.checkAfterRun.isPending() {
		return false
	}
	t.postponeCheckAfterRun()
	switch plan := r.outcome.Plan; {
	case r.lastError() != nil, r.outcome.NeedsRun, plan.Outputs && !plan.Counts.Any():
		t.backlog.due = dueRun{kind: state.TriggerRetry}
		return true
	case plan.Counts.Any():
		t.reads.drifted, t.reads.recurs = plan.Addresses(), t.reads.sawDriftIn(plan.Changes)
	default:
		t.noteWholeRead(r.outcome.Result)
	}
	return false
}
