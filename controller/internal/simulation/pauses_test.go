package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/state"
)

// Pauses add up, and an override that names some passes no others.

func (t *task) pause() {
	pause := state.Pause{ID: fmt.Sprint("pause-", t.nextID()), By: "ops", Reason: "a change window", Since: t.now}
	if !t.oneIn(3) {
		pause.Until = t.now.Add(t.upTo(30 * time.Second))
	}
	t.setPauses(append(slices.Clip(t.pauses), pause))
}

func (t *task) resume() {
	t.setPauses(slices.DeleteFunc(slices.Clone(t.pauses), func(state.Pause) bool { return !t.oneIn(4) }))
}

func (w *world) setPauses(pauses []state.Pause) {
	w.pauses = pauses
	w.wake()
}

// pausesOn returns their IDs.
func (w *world) pausesOn() (ids []string) {
	for _, p := range w.pauses {
		if p.Until.IsZero() || w.now.Before(p.Until) {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

// nameOverridden has most overrides name what the task shows, but for the odd one that came after the operator had looked.
func (t *task) nameOverridden(request *machine.Request) {
	gate := t.view().Gate
	if !request.Override || gate == nil || t.oneIn(3) {
		return
	}
	for _, cause := range gate.Causes {
		if !t.oneIn(8) {
			request.Only = append(request.Only, cause.ID)
		}
	}
}

func (j *judge) isOverridden(id string) bool {
	return slices.ContainsFunc(j.requests, func(r *request) bool { return r.Override && (len(r.Only) == 0 || slices.Contains(r.Only, id)) })
}
