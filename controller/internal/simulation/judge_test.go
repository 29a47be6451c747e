package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// judge holds the invariants of one task. It goes by what operators did and by the
// device, and keeps its own books: it shares no rule with the code.
//
// This file has those about requests, owners, pauses after failures and notifications.
// judge_guards_test.go has what may be applied, and judge_device_test.go what the device must have.
type judge struct {
	task *task

	requests []*request // that have no answer yet
	runOwed  bool       // somebody was told that a run will come

	failures      int  // of attempts in a row, since one that succeeded or was held
	cancelled     bool // the latest attempt, which is then retried late
	sawPastHold   bool // the latest run got as far as Terraform
	destroyFailed bool

	guardBooks
	deviceBooks
	timingBooks
}

// jobNotes are the judge's about one attempt.
type jobNotes struct {
	// As it began.
	began   *reading // what its owner had seen
	unsure  idSet    // the instances that an earlier attempt may have added
	covered idSet    // as in guardBooks

	// As it decided what to apply.
	decidedAt    time.Time
	pauses       []string
	missingSince [instanceCount]time.Time // as in deviceBooks
	hurried      idSet                    // likewise, then or earlier in the attempt
	evicted      idSet                    // the instances whose applied addresses had left Consul for a successor

	seenToLeave   idSet // the instances that the task lacked when the attempt said what it would add
	mayBeReplaced bool  // a dependency has evicted an instance, whose successor is still to come

	inputs      []string // the digests of all that it has read
	approvedBy  string
	used        []*grant
	approved    *plan // that it has begun to apply, and may go on with in parts
	hasPlanned  bool
	isSearching bool        // it tries parts of the whole
	whole       pool        // that it was last to apply, but for those parts
	preview     *preview    // until it has been compared
	foretold    *state.Plan // by that, until the run has applied it or is held
}

func (j *judge) notesFor(o *owner) jobNotes {
	notes := jobNotes{began: o.seen, covered: j.covered, hurried: j.hurried}
	if o.progress != nil {
		for key := range o.progress.Instances {
			notes.unsure |= only(placeOf(key))
		}
	}
	return notes
}

type request struct {
	machine.Request
	of    *owner
	shown *state.Hold
}

func newJudge(t *task) judge {
	return judge{task: t, guardBooks: guardBooks{offered: map[int]bool{}, versionOf: map[string]int{}, answeredCalmly: map[string]bool{}}}
}

func (j *judge) complain(format string, args ...any) {
	if t := j.task; t.verdict == nil {
		t.verdict = fmt.Errorf("after %s, task %s: %s", t.now.Sub(epoch).Round(time.Millisecond), t.name, fmt.Sprintf(format, args...))
		t.note("! %v", t.verdict)
	}
}

// Every request is answered exactly once.

func (j *judge) asked(o *owner, r machine.Request, shown *state.Hold) {
	j.requests = append(j.requests, &request{r, o, shown})
	if r.Kind == machine.AskApprove {
		j.grants = append(j.grants, &grant{id: r.ID, by: r.By, hold: *shown})
	}
}

// awaits reports whether somebody waits for the answer to a request of some kind.
func (j *judge) awaits(kind machine.RequestKind) bool {
	return slices.ContainsFunc(j.requests, func(r *request) bool { return r.Kind == kind })
}

func (j *judge) answered(o *owner, reply machine.Reply) {
	i := slices.IndexFunc(j.requests, func(r *request) bool { return r.ID == reply.To && r.of == o })
	if i < 0 {
		j.complain("request %d was answered twice, or was never made", reply.To)
		return
	}
	r, refused := j.requests[i], errors.Is(reply.Err, machine.ErrRefused)
	j.requests = slices.Delete(j.requests, i, i+1)

	switch {
	case !o.hasClaim(): // nothing that it says is stored
	case r.Kind == machine.AskApprove && refused:
		j.grantOf(r.By).end("refused")
	case refused, r.Kind == machine.AskDestroy:
	case r.Kind == machine.AskReject && reply.Err == nil:
		j.rejected(r)
	case r.Kind == machine.AskCancel && reply.Err == nil:
		if o.job != nil && o.job.params.RunID == reply.Run.ID && o.job.interrupted == nil {
			j.complain("a cancellation was accepted, and its run goes on")
		}
		if r.Run != "" && r.Run != reply.Run.ID {
			j.complain("run %s was cancelled, in the place of %s", reply.Run.ID, r.Run)
		}
		j.cancelledRun(reply.Run)
	case r.Kind == machine.AskApprove && reply.Err == nil:
		j.approvalRan(r, reply.Run)
	case r.Kind == machine.AskRun && reply.Err != nil, r.Kind == machine.AskApprove:
		j.runOwed = true
	}
}

func (j *judge) handedOver(o *owner) {
	if o.job != nil {
		j.complain("%s let the task go with an attempt in progress", o.member)
	}
	for _, r := range j.requests {
		if r.of == o {
			j.complain("%s left without answering request %d", o.member, r.ID)
		}
	}
}

// killed breaks the connections of those who wait.
func (j *judge) killed(o *owner) {
	j.requests = slices.DeleteFunc(j.requests, func(r *request) bool { return r.of == o })
	if o.job != nil {
		j.spend(o.job)
	}
	if o.job != nil && o.infra.journal == o.job.params.RunID {
		j.leftOutByCut = everyInstance &^ o.job.notes.whole.ids()
	}
}

func (j *judge) forgot(e machine.Forget) {
	if !e.Later && j.task.slipped {
		j.complain("a task that only left the files has lost its memory")
	}
}

func (j *judge) lostRecords() {
	j.protected, j.tallies = 0, [instanceCount]int{}
	j.unrepaired = true
	j.lostOrder()
}

// No task has two owners, and none runs that was changed, disabled or deleted.

func (j *judge) tookOver() { j.failures = 0 }

func (j *judge) started(o *owner, params attempt.Params) {
	j.cancelled = false
	if o.job != nil {
		j.complain("%s started a second attempt", o.member)
	}
	if params.Kind == attempt.AfterChange {
		return // it finishes what was begun under the claim
	}
	if !o.hasClaim() {
		j.complain("%s started an attempt without the claim", o.member)
	}
	for _, other := range j.task.owners {
		if other != o && other.task == o.task && other.job != nil && other.job.folder != nil {
			j.complain("%s and %s both run the task", o.member, other.member)
		}
	}
}

func (j *judge) prepared(job *job) {
	if job.calledOff != nil {
		return
	}
	j.sawPastHold = true
	if job.heard != job.params.Definition || !job.heard.Task.Enabled && job.params.Destroy == nil {
		j.complain("Terraform began for a task that was changed, disabled or deleted")
	}
}

// changing checks that no instance is added which the gate may have called gone.
func (j *judge) changing(job *job, step attempt.Changing) {
	applied := poolOf(job.memory.Applied.Data()).ids()
	for id := range (job.notes.seenToLeave &^ applied).each {
		if _, adds := step.Instances[keyOf(id)]; adds {
			j.complain("%s is added, though the task had seen it leave before the run said so", keyOf(id))
		}
	}
}

func (j *judge) finished(job *job, f machine.Finished) {
	switch {
	case job.params.Kind == attempt.DriftCheck:
		return
	case f.Err != nil && !f.Err.IsHeld(), f.Outcome.Omission != nil && !f.Outcome.Omission.IsHeld():
		j.failures++
	case job.params.Destroy == nil:
		j.failures = 0
	}
	j.checkDoubts(job, f)
	j.checkQuarantine(job, f)
	if f.Err == nil {
		j.leftOutByCut = 0
	}
	j.unrepaired = j.unrepaired && (f.Err != nil || j.tampered)
	if job.params.Destroy != nil {
		j.destroyFailed = true // or else the task is gone
	} else if job.params.Kind == attempt.Run {
		j.runOwed, j.destroyFailed = false, false
	}
}

// A new secret ends the pause of a task that is failing, and runs no other.

func (j *judge) secretChanged(o *owner, before machine.View) {
	switch after := o.view.State; {
	case before.State == machine.Backoff && after == machine.Backoff:
		j.complain("a failing task waits on, though its secret has changed")
	case before.Error == nil && before.State != after, before.State == machine.Idle && after == machine.Running:
		j.complain("a new secret has taken a task that was not failing from %s to %s", before.State, after)
	}
}

// What must hold after every step.

func (j *judge) stepped(o *owner, e machine.Event, before machine.View, effects []machine.Effect) {
	view := &o.view
	if deadline := o.machine.Deadline(); !deadline.IsZero() && !deadline.After(o.now) {
		j.complain("the task spins: its deadline is not in the future")
	}
	_, tookOver := e.(machine.Owned)
	_, recalled := e.(machine.Recalled)
	if !tookOver && !recalled && view.Hold != before.Hold { // or else another has judged it, and told of it
		j.holdChanged(before.Hold, view.Hold, effects)
	}
	switch e := e.(type) {
	case machine.Finished:
		j.checkPause(o, e)
	case machine.Stalled:
		if view.Error == nil || o.hasClaim() && o.memory.Announced != notify.Failed {
			j.complain("a run hangs, and nobody has been told")
		}
	}
	if _, wakes := e.(machine.Resumed); (wakes || o.job == nil) && view.Stalled {
		j.complain("a run has woken up or ended, and is still said to hang")
	}
	if !o.hasClaim() {
		return
	}
	if view.RunID != before.RunID {
		j.sawPastHold = false
	}
	if view.State == machine.Idle && j.runOwed && !j.destroyFailed {
		j.complain("the task is idle, and a run that was accepted has not come")
	}
	j.noteHurry(o)
	j.checkDriftNotice(effects)
	j.checkBuffer(o, e, before)
	j.checkStatus(o)
	j.checkLostState(o)
	if len(effects) > 0 || view.State != before.State {
		j.checkPlacements()
	}
}

// checkPause holds that the pause after a failure that may pass only doubles.
func (j *judge) checkPause(o *owner, f machine.Finished) {
	var first time.Duration
	switch {
	case f.Lease == machine.NewLease:
		first = 4 * time.Second
	case f.Err != nil && f.Err.Code.Class() == failure.Transient && !f.Outcome.Gated:
		first = o.settings.Retry.Min
	default:
		return
	}
	waits := o.view.State == machine.Backoff || o.view.State == machine.Held && o.view.Gate == nil
	if !waits || j.cancelled || j.destroyFailed || j.failures == 0 {
		return
	}
	longest := first << min(j.failures-1, 20) * 5 / 4
	if pause := o.machine.Deadline().Sub(o.now); pause > longest {
		j.complain("the task waits too long after %d passing failures: %s", j.failures, pause)
	}
}

func announces(e machine.Effect, kind string) bool {
	n, notifies := e.(machine.Notify)
	return notifies && n.Event.Kind == kind
}

func (j *judge) holdChanged(was, is *state.Hold, effects []machine.Effect) {
	if is == nil {
		if !j.sawPastHold {
			j.complain("a hold for %s was erased by a run that never looked", was.Reason.Code)
		}
		return
	}
	hasOtherPlan := was != nil && was.Plan != nil && is.Plan != nil && !was.Plan.Same(is.Plan)
	if hasOtherPlan || is.Reason.Has(failure.AwaitsDependency) { // which takes the place of any question about the plan
		clear(j.answeredCalmly)
	}
	news := was == nil || was.Reason.Code != is.Reason.Code || was.RejectedBy != "" && !was.Plan.Same(is.Plan)
	if news && !slices.ContainsFunc(effects, func(e machine.Effect) bool { return announces(e, notify.Held) }) {
		j.complain("a hold for %s was not announced", is.Reason.Code)
	}
}
