package simulation

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// folder is a task's workspace, for as long as an attempt has the lock, or a preview's copy of it.
type folder struct {
	task      *task
	module    module // as it was when the folder was opened
	facts     workspace.Facts
	upgrading bool
	saved     *plan
}

var errOtherVersions = failure.New(failure.ModuleInvalid, "the newest versions are no longer those that were shown")

func (m module) versions() *state.Versions {
	commit := strconv.Itoa(m.version)
	return &state.Versions{ID: commit + " " + strconv.FormatBool(m.edited), Commit: commit}
}

func (f *folder) open(o workspace.OpenOptions) (r attempt.StepResult) {
	i := &f.task.infra
	f.module, f.upgrading, f.saved = i.module, o.Upgrade != nil, nil
	var substitutes []string
	switch {
	case f.upgrading && o.Upgrade.To != nil:
		f.module.version, _ = strconv.Atoi(o.Upgrade.To.Commit) // versions wrote it
	case f.upgrading:
		f.module.version = i.newest
	case i.versionGone:
		f.module.version, substitutes = i.newest, []string{"the newest stands in"}
	}
	versions := f.module.versions()
	if f.upgrading && o.Upgrade.Shown != "" && o.Upgrade.Shown != versions.ID {
		return attempt.StepResult{Err: errOtherVersions}
	}
	if i.conflict != "" && (o.Choice == "" || o.Conflict != "" && o.Conflict != i.conflict) {
		return attempt.StepResult{Err: &failure.Error{Code: failure.StateConflict, Message: "the state is gone", Subject: i.conflict}}
	}
	r.Result = workspace.Result{Versions: versions, ConflictSettled: i.conflict != "", StateVersion: i.stateVersion()}
	i.conflict = ""

	f.facts = workspace.Facts{Versions: versions, TakesOutputs: f.module.takesOutputs, Substitutes: substitutes, DeadRun: i.journal != "", Empty: len(i.state) == 0}
	f.facts.Restored = i.restored
	f.facts.Twins = i.pairs == mergesPairs && slices.ContainsFunc(i.state.addresses(), func(address string) bool { return len(i.state.twinsOf(address, i.state[address])) > 0 })
	if i.isLarge {
		f.facts.Objects = 100
	}
	if !f.facts.DeadRun {
		f.noteLedger()
	}
	r.Facts = f.facts
	return r
}

func (f *folder) noteLedger() {
	i := &f.task.infra
	f.facts.Inherited, f.facts.IsDaemon = i.inherited, !f.task.once
	if i.retyped {
		f.facts.Retyped = []string{"size"}
	}
	if i.tainted != "" {
		f.facts.Tainted = &failure.Error{Code: failure.ResourceTainted, Message: "an object is tainted", Subject: "taint " + strconv.Itoa(i.taints)}
	}
	if i.hasDoubt() {
		f.facts.InDoubt = &failure.Error{Code: failure.CreateInDoubt, Message: "an object may exist", Subject: "doubt " + strconv.Itoa(i.doubts)}
		f.facts.Doubted = []string{i.inDoubt}
	}
	if i.rival {
		f.facts.OtherDaemon = &state.Owner{ID: "rival"}
	}
}

// stateVersion changes only when another host writes the state.
func (i *infrastructure) stateVersion() *state.StateVersion {
	return &state.StateVersion{Lineage: strconv.Itoa(i.emptyings), Resources: len(i.state)}
}

func (i *infrastructure) hasDoubt() bool {
	_, made := i.state[i.inDoubt]
	return i.inDoubt != "" && !made
}

func (f *folder) plan(spec workspace.Spec, o workspace.Options) (r attempt.StepResult) {
	i, instances := &f.task.infra, poolOf(spec.Data)
	c := common{input: spec.Data.KV["input"], version: f.module.version}
	for _, name := range spec.Task.DependsOn {
		c.outputs += string(spec.Dependencies[name]["input"].Value)
	}
	wanted, err := f.module.render(instances, c)
	if o.Destroy {
		wanted, instances, err = nil, pool{}, nil
	}
	for id := range (instances.ids() & i.refusal.of).each {
		if i.refusal.inPlan {
			err = i.refusal.err
		}
		if i.refusal.inPlan && i.refusal.named {
			r.Result.Failure.Addresses = []string{f.module.addressOf(id, instances[id])}
		}
	}
	f.saved, r.Err = nil, err
	if err != nil {
		return r
	}

	prior := i.device
	if o.SkipRefresh && !i.stale && !i.restored {
		prior = i.state
	}
	if r.Result.Scoped = o.Scope != nil && !i.stale && i.tainted == "" && f.facts.InDoubt == nil; r.Result.Scoped {
		prior, wanted = f.keepTo(*o.Scope, wanted)
	}
	f.saved = f.module.newPlan(prior, wanted, i.tainted)
	f.saved.scoped = r.Result.Scoped
	if f.facts.InDoubt != nil && !o.CreateInDoubt && f.saved.creates(i.inDoubt) {
		rest := maps.Clone(wanted)
		delete(rest, i.inDoubt)
		f.saved = f.module.newPlan(prior, rest, i.tainted)
		f.saved.withheld, r.Result.Withheld = []string{i.inDoubt}, []string{i.inDoubt}
	}
	f.saved.wanted, r.Plan = instances, &f.saved.Plan
	return r
}

// keepTo reads and changes only the objects of a scope's instances, if it has no more than those. So it goes wrong if the scope does.
func (f *folder) keepTo(scope workspace.Scope, whole objects) (prior, wanted objects) {
	i := &f.task.infra
	targets := slices.Clone(scope.Drifted)
	for _, services := range []map[string]snapshot.Instance{scope.Before, scope.After} {
		instances := poolOf(&snapshot.Snapshot{Services: services})
		for id := range instances.ids().each {
			targets = append(targets, f.module.addressOf(id, instances[id]))
		}
	}
	if !scope.OnlyInstances && scope.Drifted == nil {
		targets = append(targets, f.module.newPlan(i.state, whole, "").Addresses()...)
	}
	taking := func(from objects) objects {
		result := objects{}
		maps.Copy(result, i.state)
		for _, address := range targets {
			delete(result, address)
			if o, has := from[address]; has {
				result[address] = o
			}
		}
		return result
	}
	return taking(i.device), taking(whole)
}

func (f *folder) repair() (dead state.Run) {
	i := &f.task.infra
	var doubts []state.Doubt
	for _, address := range i.device.addresses() {
		if _, known := i.state[address]; !known && !i.hosted {
			doubts = append(doubts, state.Doubt{Address: address, Action: state.Create})
		}
	}
	if i.unanswered != "" {
		i.inDoubt, i.doubts = i.unanswered, i.doubts+1
	}
	dead = state.Run{ID: i.journal, Task: f.task.name, Result: state.Interrupted, Error: errDied, InDoubt: doubts}
	i.state = i.device
	return dead
}

// applying is an apply in progress.
type applying struct {
	*folder
	plan        *plan
	done, left  []change
	refusesPair bool
	result      workspace.Result
}

// beginApply makes some of the saved plan's changes. Until it ends, only the journal knows of those.
func (f *folder) beginApply(runID string, o workspace.Options) *applying {
	t, i := f.task, &f.task.infra
	a := &applying{folder: f, plan: f.saved, left: f.saved.changes, result: workspace.Result{Started: len(f.saved.changes) > 0, Upgraded: f.upgrading, Scoped: f.saved.scoped}}
	if f.upgrading || len(f.facts.Substitutes) > 0 {
		i.module.version, i.versionGone = f.module.version, false
	}
	i.journal, i.hosted = runID, !o.Destroy && !t.oneIn(4)
	i.retyped, i.rival = false, i.rival && !o.TakeOver
	i.stale, i.restored = false, false // its plan has read the device
	a.change(func(change) bool { return t.oneIn(2) })
	i.unanswered, a.result.Withheld = "", a.plan.withheld
	if len(a.left) > 0 && a.left[0].Action == state.Create {
		i.unanswered = a.left[0].Address
	}
	if o.CreateInDoubt {
		i.inDoubt = ""
	}
	return a
}

// change carries out those of the changes that are chosen, and that the device takes.
func (a *applying) change(chosen func(change) bool) {
	i := &a.task.infra
	var left []change
	device, done := i.device, len(a.done)
	for _, c := range a.left {
		isPair := i.pairs == refusesPairs && len(device.twinsOf(c.Address, c.after)) > 0
		a.refusesPair = a.refusesPair || isPair
		if isPair || c.after.members.ids()&i.refusal.of != 0 || !chosen(c) {
			left = append(left, c)
			continue
		}
		if i.pairs == mergesPairs && (c.Action == state.Delete || c.Action == state.Replace) {
			for _, twin := range device.twinsOf(c.Address, c.before) {
				a.task.judge.excuseDependents(device[twin].members.ids()) // until it is repaired
				device, i.stale = device.with([]change{{Change: state.Change{Address: twin, Action: state.Delete}}}), true
			}
		}
		if _, isThere := device[c.Address]; isThere || c.Action != state.Update || i.pairs != mergesPairs {
			device = device.with([]change{c})
		}
		a.done = append(a.done, c)
		if c.Address == i.tainted {
			i.tainted = ""
		}
	}
	a.left = left
	if len(a.done) > done {
		i.device = device
		a.task.deviceChanged()
	}
}

// end finishes the apply, unless it is to fail.
func (a *applying) end(fault *failure.Error) attempt.StepResult {
	t, i, out := a.task, &a.task.infra, &a.result
	if fault == nil {
		a.change(func(change) bool { return true })
		a.refusesPair = false
		a.change(func(change) bool { return true }) // a destroy may have made room
	}
	i.state, i.journal = a.plan.prior.with(a.done), ""
	switch {
	case fault == nil || len(a.left) == 0 || a.left[0].Action != state.Create:
	case fault.Has(failure.ProviderUnreachable) && a.takes(a.left[0]):
		a.loseAnswer(a.left[0])
	case i.tainted == "" && t.oneIn(3):
		a.taint(a.left[0])
	}
	if made, isThere := i.device[i.tainted]; isThere {
		i.state[i.tainted] = made
	}
	out.Counts, out.Changes = summarize(a.done)
	out.StateVersion = i.stateVersion()
	out.ProviderUse = []state.ProviderUse{{Hosted: i.hosted}}
	if fault == nil && len(a.left) == 0 && i.stale {
		out.Failure.Unfinished = slices.DeleteFunc(i.state.addresses(), func(address string) bool { _, isThere := i.device[address]; return isThere })
		if len(out.Failure.Unfinished) > 0 {
			return attempt.StepResult{Result: *out, Err: errTakenAlong}
		}
	}
	if fault == nil && len(a.left) == 0 {
		i.inherited, i.tainted, out.Outputs = false, "", i.outputs()
		return attempt.StepResult{Result: *out}
	}

	i.inherited = i.inherited && len(a.done) == 0
	out.Failure.Accepted = len(a.done) > 0 || fault == nil
	for _, c := range a.left {
		out.Failure.Unfinished = append(out.Failure.Unfinished, c.Address)
	}
	if fault == nil {
		out.Failure.Addresses = out.Failure.Unfinished
	}
	if fault == nil && a.refusesPair {
		fault = errPair
	}
	return attempt.StepResult{Result: *out, Err: cmp.Or(fault, i.refusal.err, errUnexplained)}
}

// takes reports whether the device would carry out a create.
func (a *applying) takes(c change) bool {
	i := &a.task.infra
	return len(i.device.twinsOf(c.Address, c.after)) == 0 && c.after.members.ids()&i.refusal.of == 0
}

// loseAnswer has the provider die once the device has made an object, which the next run adopts.
func (a *applying) loseAnswer(c change) {
	i := &a.task.infra
	i.device, i.state = i.device.with([]change{c}), i.state.with([]change{c})
	a.result.Failure.Unaccounted = true
	a.task.deviceChanged()
}

// taint leaves an object half made.
func (a *applying) taint(c change) {
	i := &a.task.infra
	i.device, i.tainted, i.taints = i.device.with([]change{c}), c.Address, i.taints+1
	a.result.Failure.Unaccounted = true
	a.task.deviceChanged()
}

func (t *task) deviceChanged() {
	t.note("  the device has %s", t.infra.device)
	t.judge.deviceChanged()
	if len(t.settings.AfterApply) == 0 {
		t.commit()
	}
}

// commit has the device act on what it has been given.
func (t *task) commit() {
	t.infra.commit()
	t.judge.committed()
}

func (t *task) readOutputs() workspace.Outputs {
	outputs := workspace.Outputs{}
	for _, d := range t.after {
		if value := d.infra.outputs(); value != "" && d.infra.conflict == "" {
			outputs[d.name] = map[string]state.OutputValue{"input": {Value: []byte(value)}}
		}
	}
	return outputs
}
