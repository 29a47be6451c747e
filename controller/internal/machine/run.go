package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// run is an entry of the history in the making.
type run struct {
	record state.Run
	// state is Running, Rechecking or Checking. The last two are not shown, and
	// are put on record only if they come to something new.
	state     State
	stage     stage // the furthest that any attempt has got
	announced bool
	calledOff bool
	cancelled bool      // by an operator, so that it is interrupted too
	override  bool      // it passes freezes and pauses
	requests  []Request // that its end answers

	upgrade *Upgrade // until the task keeps its versions

	// A destroy has these.
	shownPlan string // the only plan that may be applied; empty for any
	guarded   bool
	setAside  *backlog           // what the task had to do before
	destroyed *snapshot.Snapshot // the input that it was rendered from, once it has succeeded

	// The rest is about the latest attempt.
	attempt  state.Attempt
	job      JobKind // in progress
	jobsLeft []JobKind
	changing bool // the job has passed every hold
	waiting  *Waiting
	grant    *state.Approval // that the job is using
	intended state.Moves     // by the job, once it is changing
	stall    *failure.Error  // set while the job makes no progress
	outcome  Outcome
	omission *failure.Error
	resume   time.Time // when the next attempt begins
}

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

// lastError is that of the latest attempt that has ended.
func (r *run) lastError() *failure.Error {
	if n := len(r.record.Attempts); n > 0 {
		return r.record.Attempts[n-1].Error
	}
	return nil
}

func (t *Task) newRecord(trigger state.Trigger) state.Run {
	return t.describe(state.Run{ID: t.options.NewRunID(), Task: t.options.Name, Trigger: trigger, Start: t.now, Result: state.Running})
}

// describe adds what a run's record says of its task.
func (t *Task) describe(record state.Run) state.Run {
	task := &t.current.Task
	record.Module, record.Providers, record.Services = t.current.Module, append([]string{}, task.Providers...), task.ServiceNames()
	record.Member, record.Attempts = t.options.Member, []state.Attempt{}
	return record
}

// beginRun opens a run that covers all of the backlog.
func (t *Task) beginRun(kind state.TriggerKind, by string) {
	b := &t.backlog
	r := &run{state: Running, record: t.newRecord(state.Trigger{Kind: kind, By: by, At: earliest(b.buffer.first, t.memory.OutOfStep)})}
	t.run, t.destroyAgain = r, never
	if kind != state.TriggerDestroy {
		r.upgrade = t.heldUpgrade()
	}

	switch kind {
	case state.TriggerRetry:
		if t.memory.Hold != nil && !t.options.Once {
			r.state = Rechecking
		}
	case state.TriggerDestroy:
		r.setAside = new(*b)
		b.retries = retries{}
	case state.TriggerDrift:
		r.record.Drifted = true
		t.markOutOfStep(r.record)
		t.notifyOfDrift(r.record)
	case state.TriggerChange, state.TriggerConfig:
		t.markOutOfStep(r.record)
	}
	if t.options.Once || kind == state.TriggerManual || kind == state.TriggerConfig || kind == state.TriggerUpgrade {
		t.memory.Timers = roster.Retry(t.memory.Timers) // the module may have been mended
		t.look()
	}
	if kind != state.TriggerRetry && !t.options.Once {
		b.retries.startCounting() // each trigger gets its three attempts
	}
	if t.reached(t.nextTick) {
		t.scheduleTick()
	}
	b.due, b.buffer, b.tried = due{}, buffer{}, t.consul.digests
	t.beginAttempt(r)
}

func (t *Task) markOutOfStep(record state.Run) {
	t.memory.OutOfStep = earliest(t.memory.OutOfStep, record.Trigger.At, record.Start)
}

func (t *Task) beginAttempt(r *run) {
	r.jobsLeft, r.attempt = t.jobsOf(r), state.Attempt{Start: t.now}
	r.outcome, r.omission, r.resume = Outcome{}, nil, never
}

func (t *Task) startJob(r *run) {
	r.job, r.jobsLeft = r.jobsLeft[0], r.jobsLeft[1:]
	if r.job == Hooks {
		t.announce(r)
	}
	t.emit(Start{t.newJob(r)})
}

// callOff ends the waits of the run in progress, and denies it further attempts.
func (t *Task) callOff(cause *failure.Error) {
	if r := t.run; r != nil && !r.calledOff {
		r.calledOff = true
		if r.job != noJob {
			t.emit(CallOff{cause})
		}
	}
}

// announce reports that a run has begun, once. From then on it is put on record
// however it ends.
func (t *Task) announce(r *run) {
	if r.state == Running && !r.announced {
		r.announced = true
		t.emit(Began{r.record})
	}
}

func (t *Task) noteWait(r *run, w Waiting) {
	if w.Lock != nil && r.state != Checking && (r.waiting == nil || r.waiting.Lock == nil || r.waiting.Lock.Message != w.Lock.Message) {
		t.log(Info, "waiting for the lock", "run", r.record.ID, "code", string(w.Lock.Code), "reason", w.Lock.Message)
	}
	r.waiting = &w
}

func (t *Task) notePrepared(r *run, p Prepared) {
	if r.calledOff {
		return
	}
	r.waiting, r.stage, r.record.Trigger.Deltas = nil, max(r.stage, planning), p.Deltas
	r.attempt.NoRefresh, r.attempt.Parallelism = p.SkipRefresh, t.backlog.retries.parallelism(t.policy())
	if p.Digest != t.memory.Applied.Digest && t.consul.digests.Roster == "" || len(p.Deltas) > 0 {
		t.markOutOfStep(r.record)
	}
	t.announce(r)
}

// endJob takes in what a job did. The attempt ends with its last job, or with one that failed.
func (t *Task) endJob(r *run, f Finished) {
	job := r.job
	t.memory.Approval, r.grant, r.intended = cmp.Or(t.memory.Approval, r.grant), nil, state.Moves{} // the outcome says whether it was used
	r.job, r.changing, r.waiting, r.stall = noJob, false, nil, nil
	r.attempt.LockWait += f.LockWait.Seconds()
	r.attempt.QueueWait += f.QueueWait.Seconds()
	switch {
	case f.Gated:
		t.stopAtGate(r)
	case job == Apply, job == Destroy:
		t.noteOutcome(r, f)
		r.omission = f.Omission
	case job == DriftCheck:
		r.outcome = f.Outcome
	case job == Hooks && f.Err == nil:
		t.memory.HooksDue = nil
	}
	if f.Err == nil && len(r.jobsLeft) > 0 {
		return
	}

	if f.Err == nil && job != DriftCheck && !r.destroys() {
		t.noteDelivery()
	}
	f.Err = cmp.Or(f.Err, r.omission)
	r.jobsLeft, r.attempt.End, r.attempt.Error = nil, t.now, f.Err.About(t.options.Name)
	r.record.Attempts = append(slices.Clip(r.record.Attempts), r.attempt)
	if job == DriftCheck {
		return
	}
	if !r.calledOff {
		t.announce(r)
	}
	t.lag.note(t.now, f.Err, r.outcome)
	if f.Err != nil && !f.Gated {
		t.backlog.retries.note(t.now, f.Err, r.outcome, r.attempt.NoRefresh)
	}
}

// pause sets the time of a run's next attempt.
func (t *Task) pause(r *run) {
	pause := t.retryPause()
	r.resume = t.now.Add(pause)
	t.emit(Retrying{Run: r.record, Pause: pause})
}

// retryPause is the time until the next attempt. In -once, the last comes at retry.timeout.
func (t *Task) retryPause() time.Duration {
	retries, policy := &t.backlog.retries, t.policy().Retry
	pause := retries.pause(policy, t.options.Jitter)
	if t.options.Once {
		return max(min(pause, retries.since.Add(policy.Timeout).Sub(t.now)), 0)
	}
	return pause
}
