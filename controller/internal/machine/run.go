package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// run is an entry of the history in the making.
type run struct {
	record state.Run
	// state is Running, Rechecking or Checking. The last two are not shown, and
	// are put on record only if they come to something new.
	state         State
	stage         stage // the furthest that any attempt has got
	startReported bool
	calledOff     bool
	cancelled     bool      // by an operator, so that it is interrupted too
	override      bool      // it passes freezes and pauses
	overrideIDs   []string  // as Request.Only
	requests      []Request // answered when it ends

	removalEnded bool // the approved removal has ended since the attempt began

	upgrade *workspace.Upgrade // until the task keeps its versions

	// A destroy has these.
	destroy      *guard.Destroy
	savedBacklog *backlog           // what the task had to do before
	destroyed    *snapshot.Snapshot // the input that it was rendered from, once it has succeeded

	result workspace.Result // of all its attempts
	// approvedFailure is the latest error of an attempt that had begun to apply what was approved.
	approvedFailure *failure.Error

	// The rest is about the latest attempt.
	phase             phase
	attempt           state.Attempt
	gate              *roster.Gate // as it began
	returned          []string     // the instances that have come back since their removal began
	waiting           *Waiting
	reservedApprovals []state.Approval       // while it applies
	planned           map[string]state.Touch // from its decision until Terraform has ended
	changing          Changing               // the latest
	replacing         bool                   // that apply destroys what holds instances that do not change
	intendedMoves     state.Moves            // once it applies
	stall             *failure.Error         // set while it makes no progress
	outcome           attempt.Outcome
	lease             Lease
	nextAttemptAt     time.Time // zero until the pause before it has been set
}

// phase is how far an attempt has got.
type phase int

const (
	starting   phase = iota // the worker is yet to be told of it
	preparing               // it has changed nothing
	applying                // every question is answered
	afterApply              // Terraform has ended, and the hooks may run
	ended
)

func (p phase) isUnderWay() bool { return starting < p && p < ended }

// stage is how far a run has got.
type stage int

const (
	waitingToBegin stage = iota
	planning             // Terraform has started
	changing             // it has passed every hold
)

func (r *run) destroys() bool { return r.record.Trigger.Kind == state.TriggerDestroy }

// isFirstOfDefinition reports whether this is the run that the task's newest definition has caused.
func (r *run) isFirstOfDefinition() bool {
	kind := r.record.Trigger.Kind
	return !r.calledOff && (kind == state.TriggerStart || kind == state.TriggerConfig)
}

// lastError returns the error of the latest attempt that has ended.
func (r *run) lastError() *failure.Error {
	if n := len(r.record.Attempts); n > 0 {
		return r.record.Attempts[n-1].Error
	}
	return nil
}

func (t *Task) newRecord(trigger state.Trigger) state.Run {
	return t.withTaskDetails(state.Run{ID: t.options.NewRunID(), Task: t.options.Name, Trigger: trigger, Start: t.now, Result: state.Running})
}

// withTaskDetails adds what a run's record says of its task.
func (t *Task) withTaskDetails(record state.Run) state.Run {
	task := &t.current.Task
	record.Module, record.Providers, record.Services = t.current.Module, append([]string{}, task.Providers...), task.ServiceNames()
	record.Member, record.Attempts = t.options.Member, []state.Attempt{}
	return record
}

// beginRun opens a run that covers all of the backlog.
func (t *Task) beginRun(kind state.TriggerKind, by string) {
	b := &t.backlog
	r := &run{state: Running, record: t.newRecord(state.Trigger{Kind: kind, By: by, At: roster.Earliest(b.buffer.first, t.memory.OutOfStep)})}
	t.run, t.destroyRetryAt = r, never
	if kind != state.TriggerDestroy {
		r.upgrade = t.heldUpgrade()
	}

	switch kind {
	case state.TriggerRetry:
		if t.memory.Hold != nil && !t.options.Once {
			r.state = Rechecking
		}
	case state.TriggerDestroy:
		r.savedBacklog = new(*b)
		b.retries = retries{}
	case state.TriggerDrift:
		r.record.Drifted = true
		t.markOutOfStep(r.record)
		t.notifyOfDrift(r.record)
	case state.TriggerChange, state.TriggerConfig:
		t.markOutOfStep(r.record)
	}
	if t.options.Once || kind == state.TriggerManual || kind == state.TriggerConfig || kind == state.TriggerUpgrade || kind == state.TriggerRollback {
		t.memory.Timers = roster.EndQuarantines(t.memory.Timers) // the module may have been mended
		t.decide()
	}
	if kind == state.TriggerManual && len(t.memory.Approvals) == 0 { // the device may have been mended
		t.forgetHeldSwap()
	}
	if kind != state.TriggerRetry && !t.options.Once {
		b.retries.resetCounts() // each trigger gets its three attempts
	}
	if t.reached(t.nextTick) {
		t.scheduleTick()
	}
	b.due, b.buffer, b.tried, t.burst.isNew = dueRun{}, buffer{}, t.consul.digests, false
}

func (t *Task) markOutOfStep(record state.Run) {
	t.memory.OutOfStep = roster.Earliest(t.memory.OutOfStep, record.Trigger.At, record.Start)
}

// reportStart reports that a run has begun, once. From then on it is put on record
// however it ends.
func (t *Task) reportStart(r *run) {
	if r.state == Running && !r.startReported {
		r.startReported = true
		t.emit(Began{r.record})
	}
}
