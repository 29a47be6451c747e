package simulation

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
)

type timingBooks struct {
	sawLast *reading
	sawAt   time.Time // when an owner last saw the instances change

	unreadSince time.Time // when a run first left part of the device unread
}

// After a quiet time, new instances wait for no eager buffer period. All else does, unless a deploy waits for it.

func (j *judge) checkBuffer(o *owner, e machine.Event, before machine.View) {
	if _, constrains := e.(machine.Constrained); constrains { // which may change what the task is to apply
		j.sawAt = o.now
	}
	if _, observes := e.(machine.Observed); !observes || o.seen == nil || o.heard == nil {
		return
	}
	was, quietFor := j.sawLast, o.now.Sub(j.sawAt)
	j.sawLast = o.seen
	if was == nil || was.visible == o.seen.visible {
		return
	}
	j.sawAt = o.now

	period, applied := o.settings.BufferPeriod, o.memory.Applied.Data()
	wasInStep := before.State == machine.Idle && !before.Pending && applied != nil && poolOf(applied) == was.visible
	if !period.Enabled || !wasInStep || len(o.view.Missing) > 0 || o.seen.scheduled || o.view.Gate != nil || roster.HandlesInstances(o.heard, o.heardConstraints) {
		return
	}
	onlyAdds := o.seen.visible.keeping(was.visible.ids()) == was.visible && o.seen.input == was.input && !o.seen.invalid
	switch mayRun := period.Eager && onlyAdds; {
	case mayRun && quietFor >= period.Min && o.view.State == machine.Buffering:
		j.complain("new instances wait, after %s of quiet", quietFor)
	case !mayRun && o.view.State == machine.Running:
		j.complain("a run begins at once for %s, after %s", o.seen.visible, was.visible)
	}
}

// What a run leaves unread is read in the end, and nothing puts that off for more than a minute.

func (j *judge) leftUnread(job *job, o attempt.Outcome) {
	if o.Result.Scoped && job.params.Refresh.Drifted == nil && j.unreadSince.IsZero() && job.hasClaim() {
		j.unreadSince = job.now
	}
	if o.Result.Scoped && job.options.Once {
		j.complain("-once goes by a plan that has not read the whole device")
	}
}

func (j *judge) checkShown(job *job, p *plan) {
	if p.scoped && job.settings.OnTrip == "" {
		j.complain("a person is shown a plan that has not read the whole device")
	}
}

func (j *judge) read(purpose workspace.Purpose, o workspace.Options, r attempt.StepResult) {
	if r.Err == nil && !r.Result.Scoped && !o.SkipRefresh && purpose != workspace.ToCount {
		j.unreadSince = time.Time{}
	}
}

func (j *judge) checkUnread(params attempt.Params) {
	unreadFor := j.task.now.Sub(j.unreadSince)
	putsOff := params.Refresh.After || params.Kind == attempt.DriftCheck && !params.Refresh.Overdue
	if !j.unreadSince.IsZero() && unreadFor > time.Minute && putsOff {
		j.complain("the device has been unread for %s, and that is put off again", unreadFor)
	}
}
