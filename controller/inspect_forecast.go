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

// This file says what freezes, pauses and the other tasks would keep back in Once, which repeats its passes until no task gets any further.

// forecastInput is all that a task's roster is made from, but for the other tasks.
type forecastInput struct {
	definition *roster.Definition
	memory     state.Memory
	seen       roster.Seen // without data if Consul gives none that a module could take
	pauses     []state.Pause
}

// prediction is what a task would have applied after Once, and what would still be kept back.
type prediction struct {
	roster.Desired
	Constraints roster.Constraints // that the other tasks then put on its instances
}

// gatherForecastInputs covers the tasks that anything could keep back, and the tasks that they are ordered with.
func (in inspector) gatherForecastInputs(ctx context.Context) (map[string]forecastInput, error) {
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
	inputs := map[string]forecastInput{}
	for _, input := range wait.Map(slices.Collect(maps.Keys(concerned)), Parallelism(in.Config()), func(name string) forecastInput { return in.forecastInputOf(ctx, name) }) {
		if input.definition != nil {
			inputs[input.definition.Task.Name] = input
		}
	}
	return inputs, nil
}

// forecastInputOf leaves out what can't be read. The task's own preview says why.
func (in inspector) forecastInputOf(ctx context.Context, name string) (input forecastInput) {
	w, err := in.worker(name)
	if err != nil {
		return input
	}
	input.definition = w.mailbox.latest().Definition
	input.pauses = in.pauses.of(input.definition.Task)
	input.memory, _, _ = in.newestMemory(ctx, input.definition.Task)
	input.seen, _ = in.readNow(ctx, input.definition.Task, nil)
	return input
}

// wouldApply reports whether Once would apply a task's roster, as far as the previews so far show.
func (in inspector) wouldApply(name string) bool {
	report, isPreviewed := in.reports[name]
	return in.isPlanned(name) && in.forecastInputs[name].seen.Data != nil && (!isPreviewed || report.Plan != nil && report.Plan.WouldHold == nil)
}

// forecast starts from every task having what it wants, and takes back what a rule or another task keeps from it.
func (in inspector) forecast() map[string]prediction {
	now, predictions := time.Now(), map[string]prediction{}
	progress, watches := map[string]state.Progress{}, map[string]map[string]bool{}
	decide := func(name string, constraints roster.Constraints) (differs bool) {
		input := in.forecastInputs[name]
		constraints.Pauses = input.pauses
		desired := roster.Decide(now, input.definition, input.memory, input.seen, constraints, roster.Options{Unbuffered: true})
		if input.seen.Data != nil {
			predictions[name] = prediction{desired, roster.Constraints{Dependencies: constraints.Dependencies, Dependents: constraints.Dependents}}
		}
		was, next := progress[name], *roster.ProgressOf(name, input.memory)
		if in.wouldApply(name) && !desired.Blocked {
			next.Ready, next.Instances = true, roster.ProgressInstances(state.Device{}, desired.Data)
		}
		progress[name] = next
		return next.Ready != was.Ready || !maps.Equal(next.Instances, was.Instances)
	}

	names := slices.Sorted(maps.Keys(in.forecastInputs))
	for _, name := range names {
		if seen := in.forecastInputs[name].seen; seen.Data != nil {
			watches[name] = seen.Answer.InstanceKeys()
		}
		decide(name, roster.Constraints{})
	}
	for round, moved := 0, true; moved && round <= len(names); round++ {
		moved = false
		for _, name := range names {
			links, _ := in.progress.View(name)
			moved = decide(name, constraintsOf(links, progress, watches)) || moved
		}
	}
	return predictions
}
