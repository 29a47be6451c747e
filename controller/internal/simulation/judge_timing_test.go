package simulation

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
)

type timingBooks struct {
	sawLast *reading
	sawAt   time.Time // when an owner last saw the instances change
}

// After a quiet time, new instances wait for no eager buffer period. All else does, unless a deploy waits for it.

func (j *judge) checkBuffer(o *owner, e machine.Event, before machine.View) {
	if _, observes := e.(machine.Observed); !observes || o.seen == nil || o.heard == nil {
		return
	}
	was, quietFor := j.sawLast, o.now.Sub(j.sawAt)
	if j.sawLast = o.seen; was == nil || was.visible == o.seen.visible {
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
