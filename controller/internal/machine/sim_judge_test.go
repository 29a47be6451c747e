package machine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// judge holds the invariants. It goes by what operators did and by the device,
// and keeps its own books: it shares no rule with the machine.
type judge struct {
	sim     *simulation
	verdict error // the first invariant that broke

	requests map[RequestID]*member // that have no answer yet
	made     map[RequestID]Request
	grants   map[string]*grant // by who gave them; each operator acts once
	runOwed  bool              // somebody was told that a run will come

	failures      int  // of jobs in a row, since one that succeeded or was held
	sawPastHold   bool // the latest run got as far as Terraform
	tampered      bool // the device was changed by hand since it was last applied in full
	hooksOwed     bool
	destroyFailed bool
	cancelled     bool // the latest job, which is then retried late

	missingSince map[pool]time.Time // for each instance that the owner has not seen since
	hurried      pool               // those of them that a person has asked to go, or been asked about
}

// grant is what an operator said yes to.
type grant struct {
	id   RequestID
	hold state.Hold
	void string // why it may no longer be used
}

func (j *judge) complain(format string, args ...any) {
	if j.verdict == nil {
		j.verdict = fmt.Errorf("after %s, %s", j.sim.now.Sub(epoch).Round(time.Millisecond), fmt.Sprintf(format, args...))
		j.sim.note("judge", j.verdict.Error())
	}
}

// Every request is answered exactly once.

func (j *judge) asked(m *member, r Request, shown *state.Hold) {
	j.requests[r.ID], j.made[r.ID] = m, r
	if r.Kind == AskApprove {
		j.grants[r.By] = &grant{id: r.ID, hold: *shown}
	}
}

func (j *judge) answered(m *member, reply Reply) {
	if j.requests[reply.To] != m {
		j.complain("request %d was answered twice, or was never made", reply.To)
	}
	delete(j.requests, reply.To)

	request, refused := j.made[reply.To], errors.Is(reply.Err, ErrRefused)
	switch {
	case !m.hasClaim(): // nothing that it says is stored
	case request.Kind == AskApprove && refused:
		j.grants[request.By].void = "refused"
	case request.Kind == AskReject && !refused && reply.Err == nil:
		for _, g := range j.grants {
			if g.id < request.ID {
				g.void = "rejected or withdrawn"
			}
		}
	case request.Kind == AskCancel:
		if !refused && reply.Err == nil && m.job != nil && m.job.RunID == reply.Run.ID && m.job.interrupted == nil {
			j.complain("a cancellation was accepted, and its run goes on")
		}
	case request.Kind != AskDestroy && !refused && reply.Err != nil:
		j.runOwed = true
	}
}

func (j *judge) handedOver(m *member) {
	if m.job != nil {
		j.complain("%s let the task go with a job in progress", m.name)
	}
	for id, asked := range j.requests {
		if asked == m {
			j.complain("%s left without answering request %d", m.name, id)
		}
	}
}

func (j *judge) killed(m *member) {
	for id, asked := range j.requests {
		if asked == m {
			delete(j.requests, id) // its caller's connection breaks
		}
	}
}

// No task has two owners.

func (j *judge) tookOver() { j.failures = 0 }

func (j *judge) started(m *member, job Job) {
	if m.job != nil {
		j.complain("%s started a second job", m.name)
	}
	if job.Kind == Hooks || job.Kind == Remove {
		return // these finish what was begun under the claim
	}
	if !m.hasClaim() {
		j.complain("%s started a job without the claim", m.name)
	}
	for _, other := range j.sim.members {
		if other != m && other.job != nil && other.job.Kind != Hooks {
			j.complain("%s and %s both run the task", m.name, other.name)
		}
	}
}

// Nothing is applied without a matching grant or an open gate.

func (j *judge) beganTerraform(job *simJob) {
	j.sawPastHold = true
	j.checkBlip(job)
	heard := job.member.heard
	if heard != job.Definition || !heard.Task.Enabled && job.Kind != Destroy {
		j.complain("Terraform began for a task that was changed, disabled or deleted")
	}
	if job.Kind == Apply && j.sim.wouldDestroyHidden() {
		j.use(job.result.ApprovedBy, "data that ACLs cut down", func(h state.Hold) bool {
			return h.Reason.Code == failure.InputsUntrusted && h.Input == job.digest
		})
	}
}

func (j *judge) settledConflict(by, loss string) {
	j.use(by, loss+" of the state", func(h state.Hold) bool { return h.Reason.Subject == loss })
}

func (j *judge) aboutToChange(job *simJob, plan *state.Plan, approvedBy string) {
	guard := job.Definition.Task.Guard
	shut := guard.RequireApproval && plan.Counts.Any() || guard.MaxDestroy != nil && plan.Counts.Destroy > *guard.MaxDestroy
	switch {
	case job.Kind == Destroy && !j.awaitsDestroy():
		j.complain("a destroy began that nobody is waiting for")
	case job.Kind == Apply && shut:
		j.use(approvedBy, "plan "+plan.ID, func(h state.Hold) bool { return h.Plan != nil && h.Plan.ID == plan.ID })
		job.result.ApprovedBy = approvedBy
	}
}

func (j *judge) awaitsDestroy() bool {
	for id := range j.requests {
		if j.made[id].Kind == AskDestroy {
			return true
		}
	}
	return false
}

func (j *judge) use(by, what string, matches func(state.Hold) bool) {
	switch g := j.grants[by]; {
	case g == nil || !matches(g.hold):
		j.complain("%s went ahead, and nobody had approved it", what)
	case g.void != "":
		j.complain("%s went ahead on an approval that was %s", what, g.void)
	}
}

func (j *judge) changed(job *simJob, reached pool) {
	j.hooksOwed = j.hooksOwed || job.Definition.HasHooks && reached != j.sim.device
	j.tampered = j.tampered && reached != job.data
}

func (j *judge) finished(job *simJob) {
	err := job.result.Err
	j.cancelled = job.interrupted != nil
	if g := j.grants[job.result.ApprovedBy]; g != nil && job.result.Outcome.Started && job.member.hasClaim() {
		g.void = "spent"
	}
	switch {
	case job.Kind == DriftCheck:
		return
	case err != nil && err.Code.Class() != failure.Held:
		j.failures++
	case job.Kind != Destroy && (err != nil || !job.HasSequel):
		j.failures = 0
	}
	switch job.Kind {
	case Hooks:
		j.hooksOwed = j.hooksOwed && err != nil
	case Apply:
		j.runOwed, j.destroyFailed = false, false
	case Destroy:
		j.destroyFailed = true // or else the task is gone
	}
}

// Most of the instances are taken away only after the buffer's max, whatever has caused the run.

func (j *judge) observed(m *member) {
	if !m.hasClaim() || m.task.tenure != owned {
		return
	}
	j.hurried &^= m.seen
	for instance := range everyInstance.each {
		if m.seen&instance != 0 {
			delete(j.missingSince, instance)
		} else if j.missingSince[instance].IsZero() {
			j.missingSince[instance] = j.sim.now
		}
	}
}

// noteHurry excuses the instances that are missing while a run that was asked for begins, or that a held plan is about.
func (j *judge) noteHurry(m *member) {
	r, hold := m.task.run, m.task.memory.Hold
	asked := r != nil && slices.ContainsFunc(r.requests, func(r Request) bool { return r.Kind == AskRun })
	if asked || hold != nil && hold.Plan != nil && hold.Input == m.task.consul.digests.All {
		j.hurried |= ^m.seen
	}
}

func (j *judge) checkBlip(job *simJob) {
	period, applied := job.Definition.Task.BufferPeriod, poolOf(job.Previous)
	if job.Kind != Apply || !period.Enabled || 2*(applied&^job.visible).size() <= applied.size() {
		return
	}
	for instance := range (applied &^ job.data &^ j.hurried).each {
		if missing := j.sim.now.Sub(j.missingSince[instance]); missing < period.Max {
			j.complain("most instances are taken away, and %04b had been missing for only %s", instance, missing)
		}
	}
}

// A new secret ends the pause of a task that is failing, and runs no other.

func (j *judge) secretChanged(m *member, before View) {
	switch after := m.task.State(); {
	case before.State == Backoff && after == Backoff:
		j.complain("a failing task waits on, though its secret has changed")
	case before.Error == nil && before.State != after, before.State == Idle && after == Running:
		j.complain("a new secret has taken a task that was not failing from %s to %s", before.State, after)
	}
}

// What must hold after every step.

func (j *judge) stepped(m *member, e Event, before state.Memory, effects []Effect) {
	task, now := m.task, j.sim.now
	j.noteHurry(m)
	if deadline := task.Deadline(); !deadline.IsZero() && !deadline.After(now) {
		j.complain("the task spins: its deadline is not in the future")
	}
	if _, tookOver := e.(Owned); !tookOver && task.memory.Hold != before.Hold {
		j.holdChanged(before.Hold, task.memory.Hold, effects)
	}
	if f, ended := e.(Finished); ended && f.Err != nil && f.Err.Code.Class() == failure.Transient && !j.cancelled {
		j.failedInPassing(m, j.sim.task.Retry.Min)
	}
	if f, ended := e.(Finished); ended && f.Outcome.NewLease && !j.cancelled && task.backlog.retries.failing() {
		j.failedInPassing(m, 4*time.Second)
	}
	if _, hangs := e.(Stalled); hangs && (task.View().Error == nil || task.memory.Announced != notify.Failed) {
		j.complain("a run hangs, and nobody has been told")
	}
	if _, wakes := e.(Resumed); (wakes || m.job == nil) && task.View().Stalled {
		j.complain("a run has woken up or ended, and is still said to hang")
	}
	if task.run == nil {
		j.sawPastHold = false
	}

	if task.State() == Idle && j.runOwed && !j.destroyFailed {
		j.complain("the task is idle, and a run that was accepted has not come")
	}
	if task.outlook.Roster.Has(state.Missing) && task.tenure == owned && (task.State() == Idle || task.View().OutOfStep.IsZero()) {
		j.complain("the status is green, and missing instances are kept on the device")
	}
	if task.State() == Idle && m.seen != j.sim.device && !j.tampered {
		if view := task.View(); view.Error == nil && view.OutOfStep.IsZero() {
			j.complain("the status is green, and the device has %04b where Consul has %04b", j.sim.device, m.seen)
		}
	}
}

func (j *judge) failedInPassing(m *member, firstPause time.Duration) {
	if waits := m.task.State() == Backoff || m.task.State() == Held; !waits || j.destroyFailed || j.failures == 0 {
		return
	}
	longest := firstPause << min(j.failures-1, 20) * 5 / 4
	if pause := m.task.Deadline().Sub(j.sim.now); pause > longest {
		j.complain("the task waits too long after %d passing failures: %s", j.failures, pause)
	}
}

func (j *judge) holdChanged(was, is *state.Hold, effects []Effect) {
	if is == nil {
		if !j.sawPastHold {
			j.complain("a hold for %s was erased by a run that never looked", was.Reason.Code)
		}
		return
	}
	news := was == nil || was.Reason.Code != is.Reason.Code || was.RejectedBy != "" && was.Plan.ID != is.Plan.ID
	announces := func(e Effect) bool {
		n, notifies := e.(Notify)
		return notifies && n.Event.Kind == notify.Held
	}
	if news && !slices.ContainsFunc(effects, announces) {
		j.complain("a hold for %s was not announced", is.Reason.Code)
	}
}

// All converges once faults stop.

func (j *judge) converged() bool {
	s := j.sim
	if s.owner == nil || s.owner.task.State() != Idle || s.owner.heard != s.definition || s.owner.seen != s.registered {
		return false
	}
	return s.device == s.registered && !j.hooksOwed && !j.runOwed && len(j.requests) == 0 &&
		s.memory.Hold == nil && s.memory.HooksDue == nil && s.memory.OutOfStep.IsZero()
}
