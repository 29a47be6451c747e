package driver

import (
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// holdIfUnchosen holds a plan, whatever the task's guards, if it may come from a change that nobody has made on purpose.
func holdIfUnchosen(subject recovery.Task, task config.Task, plan *savedPlan, substitutes, retyped []string, inherited bool) *failure.Error {
	switch {
	case len(substitutes) > 0:
		return holdForSubstitutes(subject, substitutes)
	case len(retyped) > 0 && (plan.Counts.Any() || plan.moduleOutputs):
		return holdForRetyped(task, retyped)
	case inherited:
		return holdIfFirstRunDestroys(task, &plan.Plan)
	}
	return nil
}

func holdForSubstitutes(task recovery.Task, substitutes []string) *failure.Error {
	held := failure.New(failure.ApprovalRequired, "the module that the task last ran with can't be had, and this plan is made with another").
		Advise("Put that version back at its source. Or read the plan, and run `lockstep task approve %s`; with no daemon, `%s`.", task.Name, task.Command("init", "-upgrade"))
	held.Evidence = substitutes
	return held
}

// retypedVariables names the string variables whose text is not what the state was made with.
func retypedVariables(ledger state.Ledger, current statefile.State, task config.Task, dir workdir.Dir) []string {
	if ledger.TextVariables || len(task.VariableTexts) == 0 || len(current.Objects) == 0 && len(current.Outputs) <= len("{}") {
		return nil
	}
	return dir.Declared().Retyped(task)
}

// holdForRetyped leaves the values out, since they may be secrets. The plan has them.
func holdForRetyped(task config.Task, names []string) *failure.Error {
	return failure.New(failure.ApprovalRequired, "the module now gets the text of %s as it is written, and used to get the number that it spells", strings.Join(names, ", ")).
		Advise("Read the plan. If it is right, run `lockstep task approve %s`, or give the text its own quotes, as in \"\\\"1.10\\\"\". To keep the old value, write that.", task.Name)
}

// holdIfFirstRunDestroys holds the first plan for a state that another program wrote, if it
// would destroy most of that: the two may read the same configuration differently.
func holdIfFirstRunDestroys(task config.Task, plan *state.Plan) *failure.Error {
	lost := plan.Counts.Destroy + plan.Counts.Forget
	if task.Guard.MaxDestroyPercent != nil || lost*2 <= plan.Resources {
		return nil
	}
	return failure.New(failure.ApprovalRequired, "this is Lockstep's first run on the state, and it would destroy %d of its %d resources", lost, plan.Resources).
		Advise("Read the plan. If it is right, run `lockstep task approve %s`; for -once, give the task a guard with max_destroy_percent = 100.", task.Name)
}

// withOtherReason returns the earlier refusal of a plan, if there is one, with held as its evidence: one approval answers both.
func withOtherReason(held *failure.Error, earlier error) error {
	if earlier == nil {
		return held
	}
	return failure.From(earlier, failure.HostError).With("%s", strings.Join(append([]string{held.Message}, held.Evidence...), "; "))
}

// warnOfUndeclared keeps a misspelt name in a variable file from going unnoticed.
func (r *run) warnOfUndeclared() {
	if names := r.dir.Declared().Undeclared(r.task); len(names) > 0 {
		r.output.note(hclog.Warn, "the module does not declare %s, so that is not passed to it", strings.Join(names, ", "))
	}
}
