package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Event is something that has happened to a task. Its errors have their secrets masked.
type Event interface{ happen(*Task) }

// Owned gives the task to this owner, with what the last one left.
type Owned struct {
	Memory state.Memory
	Runs   []state.Run
}

func (e Owned) happen(t *Task) {
	t.ownership, t.memory, t.recent = owned, e.Memory, withRuns(nil, e.Runs...)
}

// Defined says what the task is to be from now on.
type Defined struct {
	Definition *roster.Definition // nil if the task is deleted
	Buffered   bool               // its first run waits out the buffer period
}

var errRedefined = failure.New(failure.Interrupted, "the task was changed, disabled or deleted")

func (e Defined) happen(t *Task) {
	t.latest = e
	if e.Definition != t.current {
		t.callOff(errRedefined)
	}
}

// Observed is what Consul says now. With neither Digests nor Err, some answer is pending.
type Observed struct {
	roster.Seen
	Summary snapshot.Summary
	Err     *failure.Error
	Alone   bool // Consul is well, but for the task's own queries
}

func (e Observed) happen(t *Task) {
	if !t.consul.watching {
		return
	}
	t.consul.note(t.now, e)
}

// Constrained brings new constraints.
type Constrained struct{ roster.Constraints }

func (e Constrained) happen(t *Task) {
	t.constraints = e.Constraints
	t.invalidateDesired()
}

// Asked is an operator's request, which View.Admit has let in. It gets exactly one Reply.
type Asked struct{ Request Request }

func (e Asked) happen(t *Task) {
	request, r := e.Request, t.run
	request.asked = t.now
	switch {
	case request.Kind == AskCancel:
		t.cancel(request)
	case request.Join && r != nil && r.isFirstOfDefinition():
		r.requests = append(r.requests, request)
	default:
		t.requests = append(t.requests, request)
		t.yieldDriftCheck()
	}
	switch {
	case request.Kind == AskDestroy && r != nil && !r.destroys() && r.state != Checking:
		t.interrupt(r, failure.New(failure.Interrupted, "%s asked for the task to be destroyed", request.By))
	case request.Kind == AskReject:
		t.interruptIfApproved(failure.New(failure.Interrupted, "%s has withdrawn the approval", request.By))
	}
}

// Tick says that the deadline has come.
type Tick struct{}

func (Tick) happen(*Task) {}

// Leave says that the daemon is stopping, or that the task is to move. The task
// ends its run, and then waits in Leaving.
type Leave struct{ Cause *failure.Error }

func (e Leave) happen(t *Task) {
	t.ownership = max(t.ownership, ending)
	t.callOff(e.Cause)
}

// HandOver is the last event. It comes in Leaving, once no further request can.
type HandOver struct {
	Deleted   bool  // for good, and not only from this member's files
	FromFiles bool  // by a reload, which may be a slip
	Answer    error // for requests that the next owner can be asked instead
}

func (e HandOver) happen(t *Task) {
	if !e.Deleted {
		t.ownership = handedOver
		t.handOverRequests(e.Answer)
		return
	}
	t.ownership = deleted
	t.emit(Forget{Later: e.FromFiles})
	for _, request := range t.takeRequests() {
		t.emit(Reply{To: request.ID, Err: ErrStopped})
	}
}

// The events below come from the attempt in progress.

// Waiting says that the attempt can't go on yet. With neither field, it waits for a slot.
type Waiting struct {
	Lock  *failure.Error // why the state's lock can't be had
	Limit string         // the label of the provider_limit that is reached
}

func (e Waiting) happen(t *Task) { t.noteWait(t.run, e) }

// Stalled says that the attempt has made no progress for long.
type Stalled struct{ For time.Duration }

func (e Stalled) happen(t *Task) { t.noteStall(t.run, e.For) }

// Resumed says that a wait for a limit or a slot is over, or a stall.
type Resumed struct{}

func (Resumed) happen(t *Task) { t.run.waiting, t.run.stall = nil, nil }

// Recalled is the memory of another host that has changed the device, which the attempt has found under its lock.
type Recalled struct{ Memory state.Memory }

func (e Recalled) happen(t *Task) {
	if t.memory.Device.Untraced && !e.Memory.Device.Untraced && t.stateDoubt == nil { // that host may have run before the state was lost
		t.stateDoubt = &stateDoubt{}
	}
	t.memory = t.memory.CaughtUpWith(e.Memory)
	if t.run.state == Rechecking && t.memory.Hold == nil {
		t.run.state = Running
	}
	t.invalidateDesired()
	t.saveMemory()
}

// Prepared says that the attempt has its lock and its input, and will start
// Terraform unless it has been called off by the time that this is heard.
type Prepared attempt.Prepared

func (e Prepared) happen(t *Task) {
	t.noteStateAboutToBeRead()
	t.notePrepared(t.run, e)
}

// Changing says that Terraform is about to change things.
type Changing attempt.Changing

func (e Changing) happen(t *Task) {
	r := t.run
	if r.state == Rechecking && r.calledOff { // so the attempt gives up
		return
	}
	r.state, r.stage, r.phase = Running, changing, applying
	t.noteApproval(r, e.ApprovedBy)
	t.reserveApprovals(r)
	t.forgetHeldSwap()
	r.changing, r.replacing = e, false
	t.memory.Device, r.returned = e.Device, nil
	t.endRemovalsOfReturned() // some may be back since the attempt has decided
	if len(r.reservedApprovals)+len(e.Device.Touched) > 0 || e.Device.Untraced || t.options.Once {
		t.saveMemory() // so that a kill brings back no approval and leaves no instance sure that may have changed, and a daemon hears of a job
	}
	t.noteUnreturned(e.Unreturned) // the apply erases the signs of the loss, so the next owner could not begin these waits
	r.intendedMoves = t.movesOf(r, t.memory.Applied, e.Instances, true)
	t.reportStart(r)
}

// Destroying says what the apply in progress is to delete or replace, as its first change begins.
type Destroying struct{ Changes []state.Change }

func (e Destroying) happen(t *Task) { t.markReplacedUnsure(t.run, e.Changes) }

// Recovered is a run that died, which the attempt has found in a journal.
type Recovered struct{ Run state.Run }

func (e Recovered) happen(t *Task) {
	record := t.withTaskDetails(e.Run)
	record.Member, record.Trigger.Kind = e.Run.Member, state.TriggerRecovered
	t.record(record)
}

// Applied says what Terraform has done. Only the hooks may follow.
type Applied attempt.Applied

func (e Applied) happen(t *Task) {
	t.noteReads(t.run, e.Outcome)
	t.noteStateRead(e.Outcome)
	t.noteOutcome(t.run, e.Outcome)
}

// Finished is the end of the attempt.
type Finished struct {
	attempt.Done
	LockWait  time.Duration
	QueueWait time.Duration // for a provider_limit or a slot
	Lease     Lease
}

// Lease says what a failure may have to do with a leased secret.
type Lease int

// What a lease may have done.
const (
	NoLease  Lease = iota
	OldLease       // it was from an earlier run, and the next attempt gets a new one
	NewLease       // it may not work yet, and the next attempt gets the same
)

func (e Finished) happen(t *Task) { t.endAttempt(t.run, e) }
