package controller

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// fakeWorkspace is the world's Terraform, for as long as one attempt has the lock.
type fakeWorkspace struct {
	*world
	task   config.Task
	output io.Writer
	choice state.Choice // that has settled a conflict
	saved  *state.Plan
}

func (w *fakeWorkspace) Close() { w.change(func() { w.locked = false }) }

func (w *fakeWorkspace) Open(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions) (facts workspace.Facts, out workspace.Result, err error) {
	var hold failure.Code
	w.change(func() {
		if out.ConflictSettled = w.hold == failure.StateConflict && o.Choice != ""; out.ConflictSettled {
			w.hold, w.choice = "", o.Choice
		}
		hold, facts = w.hold, workspace.Facts{Versions: &state.Versions{}, DeadRun: w.deadRun, Empty: len(w.devices[spec.Task.Name]) == 0, Objects: w.objects}
		facts.TakesOutputs = w.outputs != "" && len(spec.Task.DependsOn) > 0
	})
	if o.Upgrade != nil {
		facts.Versions = cmp.Or(o.Upgrade.To, &state.Versions{ID: "newest"})
		w.trace.addOf(spec.Task.Name, called, "take the versions %q", facts.Versions.ID)
		out.Versions = facts.Versions
	}
	if hold == "" {
		return facts, out, nil
	}
	question := failure.New(hold, "a person must decide")
	switch hold {
	case failure.ResourceTainted:
		facts.Tainted = question
		return facts, out, nil
	case failure.CreateInDoubt:
		facts.InDoubt = question
		return facts, out, nil
	}
	w.trace.addOf(spec.Task.Name, called, "open")
	wait.Sleep(ctx, time.Second)
	return facts, out, question
}

func (w *fakeWorkspace) Repair(_ context.Context, spec workspace.Spec) (*state.Run, workspace.Result, error) {
	w.trace.addOf(spec.Task.Name, called, "repair")
	dead := state.Run{ID: uuid.Nil.String(), Task: spec.Task.Name, Result: state.Interrupted, Error: failure.New(failure.Interrupted, "it died")}
	return &dead, workspace.Result{}, nil
}

func (w *fakeWorkspace) EndRepair(context.Context) error {
	w.change(func() { w.deadRun = false })
	return nil
}

func (w *fakeWorkspace) Remove(context.Context) error {
	w.trace.add(called, "remove the state")
	return nil
}

// plan is named by its changes, as in "+a-b". An instance that is draining has a ~ after it.
func (w *world) plan(spec workspace.Spec, o workspace.Options) (plan *state.Plan, wanted []string) {
	for id := range spec.Data.Services {
		if !o.Destroy {
			wanted = append(wanted, id)
		}
	}
	slices.Sort(wanted)
	for i, id := range wanted {
		if address := spec.Data.Services[id].Address; address != id {
			wanted[i] += "@" + address
		}
		if spec.Data.Services[id].Status == snapshot.Draining && !w.ignoresStatus {
			wanted[i] += "~"
		}
	}
	if output, takes := spec.Dependencies["web"]["name"]; takes {
		wanted = append(wanted, "output="+string(output.Value))
	}
	device := w.devices[spec.Task.Name]
	plan = &state.Plan{Resources: len(device)}
	note := func(sign string, action state.Action, these, butNot []string) {
		for _, id := range these {
			action := action
			if slices.ContainsFunc(butNot, func(other string) bool { return w.objectOf(other) == w.objectOf(id) }) {
				if action == state.Delete || slices.Contains(butNot, id) {
					continue
				}
				action = state.Update
			}
			plan.ID += sign + id
			plan.Counts.Count(action)
			plan.Changes = append(plan.Changes, state.Change{Address: id, Action: action})
		}
	}
	note("+", state.Create, wanted, device)
	note("-", state.Delete, device, wanted)
	return plan, wanted
}

// objectOf leaves out of a word of the device what changes in place.
func (w *world) objectOf(word string) string {
	if w.movesInPlace {
		word, _, _ = strings.Cut(word, "@")
	}
	return strings.TrimSuffix(word, "~")
}

func next(faults *[]failure.Code) error {
	if len(*faults) == 0 {
		return nil
	}
	code := (*faults)[0]
	*faults = (*faults)[1:]
	return failure.New(code, "it failed")
}

func (w *fakeWorkspace) Plan(ctx context.Context, spec workspace.Spec, o workspace.Options, purpose workspace.Purpose) (_ *state.Plan, out workspace.Result, err error) {
	switch purpose {
	case workspace.ToApply:
		w.traceApply(spec, o, " reviewed")
		err = w.refresh(ctx, spec)
	case workspace.ToCheck:
		w.trace.addOf(spec.Task.Name, called, "plan")
		err = w.refresh(ctx, spec)
	}
	w.change(func() {
		w.saved, _ = w.plan(spec, o)
		out.Scoped = o.Scope != nil
		err, out.Withheld = cmp.Or(err, w.refusal(spec)), w.withheld(o)
	})
	return w.saved, out, err
}

func (w *fakeWorkspace) withheld(o workspace.Options) []string {
	if w.hold != failure.CreateInDoubt || o.CreateInDoubt {
		return nil
	}
	return []string{`member["doubtful"]`}
}

func (w *fakeWorkspace) Describe(context.Context) (*state.Plan, workspace.Result, error) {
	return w.saved, workspace.Result{}, nil
}

// refresh is how a plan begins, also one that an apply makes for itself.
func (w *fakeWorkspace) refresh(ctx context.Context, spec workspace.Spec) error {
	w.stickIn("init", spec.Task, w.output)
	if !wait.Sleep(ctx, time.Second) {
		return failure.From(context.Cause(ctx), failure.Interrupted)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.panicIf("driver")
	return cmp.Or(next(&w.planFaults), w.refusal(spec))
}

func (w *world) refusal(spec workspace.Spec) error {
	for _, id := range w.refused {
		if _, has := spec.Data.Services[id]; has {
			return failure.New(failure.ModuleInvalid, "a value is invalid")
		}
	}
	addresses := map[string]bool{}
	for _, instance := range spec.Data.Services {
		addresses[instance.Address] = true
	}
	if w.byAddress && len(addresses) < len(spec.Data.Services) {
		return failure.New(failure.ModuleInvalid, "duplicate object key")
	}
	return nil
}

func (w *fakeWorkspace) Apply(ctx context.Context, spec workspace.Spec, o workspace.Options, planned bool) (workspace.Result, error) {
	var plan *state.Plan
	var wanted []string
	var hangs bool
	w.change(func() { plan, wanted = w.plan(spec, o); hangs = w.hangs && spec.Task.Name == "web" })
	if !planned {
		w.traceApply(spec, o, "")
		if err := w.refresh(ctx, spec); err != nil {
			return workspace.Result{}, err
		}
	}
	for hangs {
		fmt.Fprintln(w.output, "a: Still creating...")
		if !wait.Sleep(ctx, 10*time.Second) {
			return workspace.Result{Started: true}, context.Cause(ctx)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err := next(&w.faults); err != nil {
		return workspace.Result{Started: true}, err
	}
	if i := slices.IndexFunc(wanted, func(id string) bool { return slices.Contains(w.inUse, id) }); i >= 0 {
		failed := workspace.Failure{Addresses: []string{fmt.Sprintf("member[%q]", wanted[i])}}
		return workspace.Result{Failure: failed}, failure.New(failure.ObjectInUse, "another task has its object")
	}
	if slices.ContainsFunc(wanted, func(id string) bool { return slices.Contains(w.rejected, id) }) {
		failed := workspace.Failure{Addresses: []string{"list"}, Unfinished: []string{"list"}, Accepted: true}
		return workspace.Result{Started: true, Failure: failed}, failure.New(failure.RetryNeverMatched, "the list is refused")
	}
	if out := w.applyAllButRefused(spec.Task.Name, plan, wanted); len(out.Failure.Addresses) > 0 {
		return out, failure.New(failure.ApplyFailed, "the member is refused")
	}
	if id := w.unanswered; slices.Contains(wanted, id) {
		w.unanswered, w.devices[spec.Task.Name] = "", wanted
		failed := workspace.Failure{Unfinished: []string{fmt.Sprintf("member[%q]", id)}, Unaccounted: true}
		return workspace.Result{Started: true, Failure: failed}, failure.New(failure.ProviderUnreachable, "the plugin did not respond")
	}
	if taken := w.takenAddresses(spec); len(taken) > 0 {
		failed := workspace.Failure{Addresses: taken, Unfinished: taken}
		return workspace.Result{Started: true, Failure: failed}, failure.New(failure.EventualConsistency, "the address is in use")
	}
	w.devices[spec.Task.Name] = wanted
	if o.ReplaceTainted || o.CreateInDoubt {
		w.hold = ""
	}
	out := workspace.Result{Started: plan.Counts.Any(), Upgraded: true, Counts: plan.Counts, Changes: plan.Changes, Withheld: w.withheld(o), Scoped: o.Scope != nil}
	if spec.Task.Name == "web" {
		w.stateOutputs, out.Outputs = w.outputs, w.outputs
	}
	return out, nil
}

// applyAllButRefused does nothing if no member is refused.
func (w *world) applyAllButRefused(task string, plan *state.Plan, wanted []string) workspace.Result {
	out := workspace.Result{Started: true, Failure: workspace.Failure{Accepted: true}}
	for _, change := range plan.Changes {
		if slices.Contains(w.refusedMembers, change.Address) {
			out.Failure.Addresses = append(out.Failure.Addresses, fmt.Sprintf("member[%q]", change.Address))
		} else {
			out.Changes = append(out.Changes, change)
			out.Counts.Count(change.Action)
		}
	}
	out.Failure.Unfinished = out.Failure.Addresses
	if len(out.Failure.Addresses) > 0 {
		w.devices[task] = slices.DeleteFunc(slices.Clone(wanted), func(id string) bool { return slices.Contains(w.refusedMembers, id) })
	}
	return out
}

func (w *fakeWorkspace) traceApply(spec workspace.Spec, o workspace.Options, more string) {
	var wanted []string
	w.change(func() { _, wanted = w.plan(spec, o) })
	var flags strings.Builder
	for _, flag := range []struct {
		set  bool
		text string
	}{
		{o.Destroy, "destroy"}, {o.SkipRefresh, "no-refresh"}, {o.Scope != nil, "scoped"}, {o.Parallelism > 0, fmt.Sprint("parallelism=", o.Parallelism)},
		{w.choice != "", "state=" + string(w.choice)}, {o.ReplaceTainted, "replace-tainted"}, {o.CreateInDoubt, "create-in-doubt"},
	} {
		if flag.set {
			flags.WriteString(" " + flag.text)
		}
	}
	w.trace.addOf(spec.Task.Name, called, "apply %v%s%s", wanted, &flags, more)
}

func (w *world) Resources(_ context.Context, task config.Task) (count int, _ error) {
	w.change(func() { count = len(w.devices[task.Name]) })
	return count, nil
}

// takenAddresses returns the resources of the instances whose addresses the device has for others that are to stay.
func (w *world) takenAddresses(spec workspace.Spec) (resources []string) {
	for _, word := range w.devices[spec.Task.Name] {
		holder, address, _ := strings.Cut(strings.TrimSuffix(word, "~"), "@")
		_, stays := spec.Data.Services[holder]
		for id, instance := range spec.Data.Services {
			if w.refusesTaken && stays && id != holder && instance.Address == address {
				resources = append(resources, fmt.Sprintf("member[%q]", id))
			}
		}
	}
	return resources
}
