package machine

import (
	"time"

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
	t.tenure, t.memory, t.recent = owned, e.Memory, withRuns(nil, e.Runs...)
	t.takeUpRelease()
}

// Defined says what the task is to be from now on.
type Defined struct {
	Definition *Definition // nil if the task is deleted
	Buffered   bool        // its first run waits out the buffer period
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
	Seen
	Summary snapshot.Summary
	Err     *failure.Error
	Alone   bool // Consul is well, but for the task's own queries
}

// Digests identify a task's data.
type Digests struct {
	All     string // of all that the task watches
	Trigger string // of the part that triggers a run
	Weights string // of the instances in that part, for a module that takes them

	// An Outlook fills these in for a task that handles instances one by one. Trigger then goes by its roster.
	Roster  string
	Input   string // All, with the roster in place of Consul's instances
	Outputs string // of its dependencies

	// An Outlook fills these in for any task during a blip.
	KeepsMissing bool
	Overdue      uint64 // as in roster.Blip
}

func (e Observed) happen(t *Task) {
	if !t.consul.watching {
		return
	}
	t.consul.note(t.now, e)
}

// Surrounded brings new Circumstances.
type Surrounded struct{ Circumstances }

func (e Surrounded) happen(t *Task) {
	t.around = e.Circumstances
	t.forgetOutlook()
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
		t.withdrawGrant(failure.New(failure.Interrupted, "%s has withdrawn the approval", request.By))
	}
}

// Tick says that the deadline has come.
type Tick struct{}

func (Tick) happen(*Task) {}

// Leave says that the daemon is stopping, or that the task is to move. The task
// ends its run, and then waits in Leaving.
type Leave struct{ Cause *failure.Error }

func (e Leave) happen(t *Task) {
	t.tenure = max(t.tenure, ending)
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
		t.tenure = handedOver
		t.handOverRequests(e.Answer)
		return
	}
	t.tenure = deleted
	t.emit(Forget{Later: e.FromFiles})
	for _, request := range t.takeRequests() {
		t.emit(Reply{To: request.ID, Err: ErrStopped})
	}
}

// The events below come from the job in progress.

// Waiting says that the job can't go on yet. With neither field, it waits for a slot.
type Waiting struct {
	Lock  *failure.Error // why the state's lock can't be had
	Limit string         // the label of the provider_limit that is reached
}

func (e Waiting) happen(t *Task) { t.noteWait(t.run, e) }

// Stalled says that the job has made no progress for long.
type Stalled struct{ For time.Duration }

func (e Stalled) happen(t *Task) { t.noteStall(t.run, e.For) }

// Resumed says that a wait for a limit or a slot is over, or a stall.
type Resumed struct{}

func (Resumed) happen(t *Task) { t.run.waiting, t.run.stall = nil, nil }

// Prepared says that the job has its lock and its input, and will start
// Terraform unless it has been called off by the time that this is heard.
type Prepared struct {
	Digest      string
	Deltas      []snapshot.Delta
	SkipRefresh bool
}

func (e Prepared) happen(t *Task) { t.notePrepared(t.run, e) }

// Changing says that Terraform is about to change things.
type Changing struct {
	ApprovedBy string           // if the job has used its grant
	Instances  roster.Instances // that the device is to have
}

func (e Changing) happen(t *Task) {
	t.run.state, t.run.stage, t.run.changing = Running, changing, true
	t.noteApproval(t.run, e.ApprovedBy)
	t.setGrantAside(t.run)
	t.run.intended = t.movesOf(t.run, t.memory.Applied, e.Instances, true)
	t.announce(t.run)
}

// Recovered is a run that died, which the job has found in a journal.
type Recovered struct{ Run state.Run }

func (e Recovered) happen(t *Task) {
	record := t.describe(e.Run)
	record.Member, record.Trigger.Kind = e.Run.Member, state.TriggerRecovered
	t.record(record)
}

// Finished is the end of the job. Hooks and Remove fill in only Err and the waits.
type Finished struct {
	Err        *failure.Error
	LockWait   time.Duration
	QueueWait  time.Duration    // for a provider_limit or a slot
	Tried      Digests          // of the data that it read last; zero if it read none
	Baseline   snapshot.Summary // the Job's, with what was learnt in verifying that data
	ApprovedBy string           // if it used the Job's grant

	// Snapshot and Summary describe what Terraform was given, if it was started.
	Snapshot *snapshot.Snapshot
	Summary  snapshot.Summary
	Outcome  Outcome
	// Omission says what the Snapshot lacks. It fails the attempt once all its jobs are done.
	Omission    *failure.Error
	Basis       state.Basis                 // of the Snapshot
	Quarantined map[string]state.Quarantine // all that it has left out for that reason
	// Reached is the instances that a failed apply has left on the device; nil if that is not known.
	Reached roster.Instances

	Gated bool // it found a gate shut, and did nothing
}

// Outcome is what Terraform did, whether or not it succeeded.
type Outcome struct {
	Counts      state.Counts
	Changes     []state.Change
	Adopted     []string
	InDoubt     []state.Doubt
	Settled     []string // addresses that were in doubt, and no longer are
	Checkpoint  string
	Plan        *state.Plan // the one that was held, or that a drift check made
	Engine      time.Duration
	Timing      state.Timing
	ProviderUse []state.ProviderUse
	Versions    *state.Versions
	Upgraded    bool
	Parallelism int // that Terraform was given; 0 for its default

	Resources int // before any additions went in past the Plan

	ConflictSettled bool // by the operator's choice
	Started         bool // it got as far as changing resources
	FlakyReads      bool // it did not, because some reads failed while others worked
	Accepted        bool // a provider that failed has carried out other calls
	OldLease        bool // it failed with a leased secret from an earlier run, and the next gets a new one
	NewLease        bool // it failed with one that may not work yet, and the next gets the same
}

func (e Finished) happen(t *Task) { t.endJob(t.run, e) }
