package machine

import (
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// noteMoves keeps, for `lockstep why`, what a successful apply or destroy has done to each instance.
func (t *Task) noteMoves(r *run, applied snapshot.Summary, now roster.Instances) {
	if moves := t.movesOf(r, applied, now, r.record.Counts.Any()); len(moves.Instances) > 0 {
		t.emit(Moved{moves})
	}
}

func (t *Task) movesOf(r *run, applied snapshot.Summary, now roster.Instances, changes bool) state.Moves {
	var before roster.Instances
	arrival := state.MoveAdded
	if data := applied.Data(); data != nil {
		before = data.Services
	} else if applied.Digest != "" || !changes {
		arrival = state.MoveFound
	}
	moves := state.Moves{Task: t.options.Name, Run: r.record.ID, Time: t.now, Since: r.record.Trigger.At, By: r.record.Trigger.By, ApprovedBy: r.record.ApprovedBy}
	for _, key := range roster.Changes(before, now) {
		was, had := before[key]
		instance, stays := now[key]
		move := state.Movement{Key: key, Kind: state.MoveChanged}
		switch {
		case !stays:
			instance, move.Kind = was, state.MoveRemoved
		case !had:
			move.Kind, move.Since = arrival, t.memory.Timers.Waiting[key]
		case instance.Status == snapshot.Draining && t.memory.Device.Undrained[key] == state.Live:
			move.Kind = state.MoveKept
		case instance.Status == snapshot.Draining:
			move.Kind = state.MoveDraining
		case was.Endpoint() != instance.Endpoint():
			move.Was = was.Endpoint()
		}
		move.ID, move.Service, move.Node, move.Endpoint = instance.ID, instance.Name, instance.Node, instance.Endpoint()
		moves.Instances = append(moves.Instances, move)
	}
	return moves
}
