package machine

import (
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/state"
)

// redefine switches to the latest definition. Its failures start afresh, and a run is due.
func (t *Task) redefine() {
	kind := state.TriggerConfig
	if t.current == nil && !t.options.Added {
		kind = state.TriggerStart
	}
	t.current, t.definedAt = t.latest.Definition, t.now
	t.backlog = backlog{due: dueRun{kind: kind, buffered: t.latest.Buffered}, tried: t.backlog.tried}
	t.scheduleTick()

	if t.needsWatches() {
		t.watch() // in one go, so that the watches that the two have in common stay up
	}
}

// FirstRunOf returns the first run with a definition that has ended, or nil.
// takenUp is false while the view is of another definition.
func (v View) FirstRunOf(latest *roster.Definition) (_ *state.Run, takenUp bool) {
	if v.definition != latest {
		return nil, false
	}
	for _, run := range slices.Backward(v.Recent) {
		if !run.Start.Before(v.definedAt) {
			return &run, true
		}
	}
	return nil, true
}

func (t *Task) scheduleTick() {
	t.nextTick = never
	if schedule := t.current.Task.Condition.Schedule; schedule != nil && !t.options.Once {
		t.nextTick = schedule.Next(t.now)
	}
}
