package machine

import "github.com/lockstep-sync/lockstep/state"

// redefine takes up the latest definition. Its failures start afresh, and a run is due.
func (t *Task) redefine() {
	kind := state.TriggerConfig
	if t.current == nil && !t.options.Added {
		kind = state.TriggerStart
	}
	t.current = t.latest.Definition
	t.backlog = backlog{due: due{kind: kind, buffered: t.latest.Buffered}, tried: t.backlog.tried}
	t.scheduleTick()

	if t.watches() {
		t.watch() // in one go, so that the watches that the two have in common stay up
	}
}

func (t *Task) scheduleTick() {
	t.nextTick = never
	if schedule := t.current.Task.Condition.Schedule; schedule != nil && !t.options.Once {
		t.nextTick = schedule.Next(t.now)
	}
}
