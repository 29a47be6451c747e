package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// RecentRuns is how many runs a View has.
	RecentRuns = 20
	// WholeRuns is how many of those have more than their IDs, results and versions.
	WholeRuns = 5
)

// View is a task as others see it. It shares nothing that changes.
type View struct {
	State   State
	InHooks bool     // the run in progress has applied, and its hooks are running
	Waiting *Waiting // what the attempt of a run that is shown waits for
	Stalled bool     // the attempt makes no progress
	RunID   string   // of the run in progress, even if it is not shown

	Current     *state.Run     // the run in progress
	Recent      []state.Run    // finished runs, newest first
	Error       *failure.Error // why the task waits for Consul, fails or is held
	Hold        *state.Hold
	Approvals   []state.Approval // given and not used yet, the latest last
	Removal     *state.Removal   // what is left of an approved removal
	Drift       *state.Plan      // found and not repaired
	NextRetry   time.Time
	LastSuccess time.Time
	OutOfStep   time.Time // since when the infrastructure may differ from Consul
	Gate        *roster.Gate
	Versions    *state.Versions // that it has last applied with
	Placements  placement.Table
	Missing     map[string]time.Time // as in state.Timers
	Changed     []string             // as in roster.Roster

	HooksDue      *state.Run  // what the hooks are to tell of
	IntendedMoves state.Moves // by Current, once it is changing things
	// Pending means that Consul has news for the module which causes no run, as with a schedule.
	Pending bool
	// Emptied means that the task is at rest, and its last run has applied no instance at all.
	Emptied bool
	// Unused means that the task is disabled, and is not known here to have applied anything.
	Unused bool
	// DestroyRetryAt is when a set may repeat the destroy with which such a task has last failed.
	DestroyRetryAt time.Time

	definition   *roster.Definition
	definedAt    time.Time
	outage       *failure.Error
	consulError  *failure.Error // outage, also for a disabled task
	awaitsConsul bool
}

// InOutage reports whether Consul fails or refuses the task's queries.
func (v View) InOutage() bool { return v.outage != nil }

// View is the only source of a task's status.
func (t *Task) View() View {
	v := viewOf(t.memory, t.recent)
	v.State, v.Approvals, v.definition, v.definedAt = t.state, t.pendingApprovals(), t.current, t.definedAt
	v.Hold = withoutOverruledRejection(v.Hold, v.Approvals)
	v.Gate, v.OutOfStep = t.desired.Gate, t.outOfStepSince()
	v.Missing, v.Changed = t.memory.Timers.Missing, t.desired.Roster.Changed

	v.awaitsConsul = !t.consul.answered
	if t.consul.outage != nil {
		v.consulError = t.consul.outage.cause
	}
	if t.consul.outage != nil && t.wantsData() {
		v.outage = v.consulError
	}

	v.Pending = (t.state == Idle || t.state == Checking) && t.consul.answered && !t.hasApplied()
	v.Unused = t.current != nil && !t.needsWatches() && !t.consul.watching
	if data := t.memory.Applied.Data(); data != nil && len(data.Services) == 0 && len(t.recent) > 0 {
		v.Emptied = t.recent[0].Result == state.Succeeded && t.run == nil && v.Gate == nil && (t.state == Idle || t.options.Once)
	}
	switch {
	case t.state == Idle && v.Gate == nil:
		v.DestroyRetryAt = t.destroyRetryAt
	case t.state == WaitingForConsul:
		v.Error = cmp.Or(v.outage, v.Error)
	case t.state == Backoff:
		v.NextRetry = t.backlog.nextRetry
	}
	if t.run != nil {
		showRun(&v, t.run)
	}
	v.Placements = t.placements(v.Error)
	return v
}

// outOfStepSince also counts the changes that are waiting, which the memory does not until a run begins.
func (t *Task) outOfStepSince() time.Time {
	since := roster.Earliest(t.memory.OutOfStep, t.gatedSince)
	if t.state == Buffering || t.desired.Gate != nil && t.consul.answered && !t.hasApplied() {
		since = roster.Earliest(since, t.backlog.buffer.first)
	}
	if t.consul.digests.KeepsMissing {
		since = roster.Earliest(since, t.desired.Roster.Blip.Since)
	}
	return since
}

func showRun(v *View, r *run) {
	v.RunID, v.InHooks = r.record.ID, r.phase == afterApply && v.HooksDue != nil
	if r.state == Running {
		v.Current, v.Waiting, v.IntendedMoves = new(r.record), r.waiting, r.intendedMoves
		if v.Error.Has(failure.Interrupted) { // which says nothing of this run
			v.Error = nil
		}
		v.Error, v.NextRetry = cmp.Or(r.lastError(), v.Error), r.nextAttemptAt
	}
	v.Error, v.Stalled = cmp.Or(r.stall, v.Error), r.stall != nil
}

// Report returns what the task tells the deploy gate about the instances with some name.
func (v View) Report(task, name string) placement.Report {
	report := placement.Report{Task: task}
	switch {
	case v.State == Gone, v.Unused:
		return report
	case v.State == Standby && v.Error != nil:
		report.Silence = v.Error.Message
	case v.State == Standby:
		report.Silence, report.Starting = "the task is not running just now", true
	case v.consulError != nil:
		report.Silence = v.consulError.Message
	case v.awaitsConsul:
		report.Silence, report.Starting = "the task waits for Consul's answer", true
	case v.Placements.Consul.Data() == nil:
		report.Silence = "the task can't take what Consul has: " + v.Placements.Cause.Reason
	case !v.Placements.IsKnown():
		report.Doubt = "it is not known what the device has: " + v.Placements.Cause.Reason
	}
	report.Placements, report.Remembered = v.Placements.Find(name), v.Placements.NeverAppliedServices(name)
	report.Starting = report.Starting || v.Placements.Replacing
	return report
}

// Stored is the view of a task from its records alone.
func Stored(memory state.Memory, runs []state.Run) View {
	v := viewOf(memory, withRuns(nil, runs...))
	v.State, v.Hold = Standby, withoutOverruledRejection(v.Hold, v.Approvals)
	return v
}

func viewOf(memory state.Memory, recent []state.Run) View {
	v := View{Recent: recent, Hold: memory.Hold, Approvals: memory.Approvals, Removal: memory.Removal, Drift: memory.Drift, LastSuccess: memory.LastSuccess, OutOfStep: memory.OutOfStep}
	v.HooksDue, v.Versions = memory.HooksDue, latestVersions(recent)
	if len(recent) > 0 {
		v.Error = recent[0].Error
	}
	if memory.Hold != nil {
		v.Error = cmp.Or(failureBesideHold(recent), memory.Hold.Reason)
	}
	return v
}

// failureBesideHold returns a failure that matters more than the hold, or nil: one that has left the hold
// in place, or has used up the approval that a retry asks for again.
func failureBesideHold(recent []state.Run) *failure.Error {
	for i, run := range recent {
		repeats := run.Trigger.Kind == state.TriggerRetry || run.Trigger.Kind == state.TriggerStart
		switch {
		case run.Result == state.Failed && (i == 0 || run.ApprovedBy != ""):
			return run.Error
		case run.Result != state.Held || !repeats:
			return nil
		}
	}
	return nil
}

// withRuns adds finished runs to a copy of recent, which others may be reading.
func withRuns(recent []state.Run, runs ...state.Run) []state.Run {
	recent = slices.Concat(runs, recent)
	slices.SortStableFunc(recent, func(a, b state.Run) int { return cmp.Compare(b.ID, a.ID) })
	recent = slices.CompactFunc(recent, func(a, b state.Run) bool { return a.ID == b.ID })
	recent = recent[:min(len(recent), RecentRuns)]
	for i := WholeRuns; i < len(recent); i++ {
		recent[i] = state.Run{ID: recent[i].ID, Result: recent[i].Result, Versions: recent[i].Versions, Untried: recent[i].Untried}
	}
	return recent
}
