package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says what freezes, pauses and the other tasks would keep back in Once, which takes turns until no task gets any further.

// prospect is all that a task's roster is made from, but for the other tasks.
type prospect struct {
	definition *roster.Definition
	memory     state.Memory
	seen       roster.Seen // without data if Consul gives none that a module could take
	pauses     []state.Pause
}

// outlook is where a task would stand after Once.
type outlook struct {
	roster.Desired
	Constraints roster.Constraints // that the other tasks then put on its instances
}

// gatherProspects returns those of the tasks that anything could keep back, and of the tasks that they are ordered with.
func (in inspector) gatherProspects(ctx context.Context) (map[string]prospect, error) {
	if err := in.pauses.read(ctx); err != nil {
		return nil, err
	}
	concerned := map[string]bool{}
	for name, d := range in.tasks {
		links, _ := in.progress.View(name)
		neighbours := links.Neighbours()
		for _, other := range neighbours {
			concerned[other] = true
		}
		if len(neighbours)+len(d.Freezes)+len(in.pauses.of(d.Task)) > 0 {
			concerned[name] = true
		}
	}
	prospects := map[string]prospect{}
	for _, p := range wait.Map(slices.Collect(maps.Keys(concerned)), Parallelism(in.Config()), func(name string) prospect { return in.prospectOf(ctx, name) }) {
		if p.definition != nil {
			prospects[p.definition.Task.Name] = p
		}
	}
	return prospects, nil
}

// prospectOf leaves out what can't be read. The task's own preview says why.
func (in inspector) prospectOf(ctx context.Context, name string) (p prospect) {
	w, err := in.worker(name)
	if err != nil {
		return p
	}
	p.definition = w.mailbox.latest().Definition
	p.pauses = in.pauses.of(p.definition.Task)
	p.memory, _, _ = in.newestMemory(ctx, p.definition.Task)
	p.seen, _ = in.readNow(ctx, p.definition.Task, nil)
	return p
}

// goesOn reports whether Once would apply a task's roster, as far as the previews so far show.
func (in inspector) goesOn(name string) bool {
	report, isPreviewed := in.reports[name]
	return in.isPlanned(name) && in.prospects[name].seen.Data != nil && (!isPreviewed || report.Plan != nil && report.Plan.WouldHold == nil)
}

// forecast starts from every task having what it wants, and takes back what a rule or another task keeps from it.
func (in inspector) forecast() map[string]outlook {
	now, outlooks := time.Now(), map[string]outlook{}
	progress, watches := map[string]state.Progress{}, map[string]map[string]bool{}
	decide := func(name string, constraints roster.Constraints) (differs bool) {
		p := in.prospects[name]
		constraints.Pauses = p.pauses
		desired := roster.Decide(now, p.definition, p.memory, p.seen, constraints, roster.Options{Unbuffered: true})
		if p.seen.Data != nil {
			outlooks[name] = outlook{desired, roster.Constraints{After: constraints.After, Before: constraints.Before}}
		}
		was, next := progress[name], *roster.ProgressOf(name, p.memory)
		if in.goesOn(name) && !desired.Shut {
			next.Ready, next.Instances = true, roster.Shown(state.Device{}, desired.Data)
		}
		progress[name] = next
		return next.Ready != was.Ready || !maps.Equal(next.Instances, was.Instances)
	}

	names := slices.Sorted(maps.Keys(in.prospects))
	for _, name := range names {
		if seen := in.prospects[name].seen; seen.Data != nil {
			watches[name] = seen.Answer.InstanceKeys()
		}
		decide(name, roster.Constraints{})
	}
	for turn, moved := 0, true; moved && turn <= len(names); turn++ {
		moved = false
		for _, name := range names {
			links, _ := in.progress.View(name)
			moved = decide(name, constraintsOf(links, progress, watches)) || moved
		}
	}
	return outlooks
}
