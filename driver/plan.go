package driver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
)

const maxPlanText = 256 << 10

// savedPlan is a plan in a file.
type savedPlan struct {
	state.Plan
	file     string
	json     []byte // with its secrets
	options  engine.PlanOptions
	actions  map[string]state.Action         // of every current object that changes
	steps    []state.JournalEntry            // all that it plans, which its apply does not announce again
	withheld []string                        // the addresses whose changes it leaves out
	empty    bool                            // it leaves out all, so there is nothing to run
	invokes  map[string]recovery.Invocations // which its apply does not announce again
	changes  []recovery.Change               // with values only for the creates and imports

	outputChanges []outputChange
	outputs       map[string]state.OutputValue // of the module, after it
}

// forGuards returns the plan as a task's guards may see it.
func (p *savedPlan) forGuards(task config.Task) *state.Plan {
	plan := p.Plan
	if len(task.GuardCommand) > 0 {
		plan.JSON, plan.Secrets = p.json, secretsOf(p.json)
	}
	return &plan
}

func (p *savedPlan) applyOptions() engine.ApplyOptions {
	return engine.ApplyOptions{PlanFile: p.file, SkipRefresh: p.options.SkipRefresh, Targets: p.options.Targets, Parallelism: p.options.Parallelism}
}

// withInvokes adds to the report of the plan's apply what its actions were planned for.
func (p *savedPlan) withInvokes(report engine.Report) engine.Report {
	actions := map[string]recovery.Invocations{}
	maps.Copy(actions, report.Actions)
	for address, planned := range p.invokes {
		planned.Begun, planned.Done = actions[address].Begun, actions[address].Done
		actions[address] = planned
	}
	report.Actions = actions
	return report
}

// planner makes and reads a folder's saved plans.
type planner struct {
	terraform *engine.Terraform
	modules   func() tfmodule.Tree
	redactor  *redact.Redactor
	onlyDrift bool // its plans leave out what changes in every run
	// outputsKept is as the ledger has it.
	outputsKept bool
}

// save makes a plan. If Terraform fails to, the report says what it did read.
func (p planner) save(ctx context.Context, options engine.PlanOptions) (*savedPlan, engine.Report, error) {
	return p.saveAs(ctx, workdir.PlanFile, options)
}

func (p planner) saveAs(ctx context.Context, file string, options engine.PlanOptions) (*savedPlan, engine.Report, error) {
	report, err := p.terraform.Plan(ctx, file, options)
	if options.Destroy && !options.SkipRefresh && recovery.OnlyDataFailed(report.Failures) {
		// What a module only reads may be gone before it is, and the state has what was read.
		options.SkipRefresh = true
		report, err = p.terraform.Plan(ctx, file, options)
	}
	if err != nil {
		return nil, report, err
	}
	shown, text, err := p.terraform.ShowPlan(ctx, file)
	if err != nil && strings.Contains(err.Error(), "as a state or plan file") { // Terraform reports no error when the disk fills
		err = failure.New(failure.HostError, "the plan was not saved whole, perhaps for lack of disk space").With("%v", err)
	}
	if err != nil {
		return nil, engine.Report{}, err
	}
	recurring, harmless := recurringChanges(shown, sync.OnceValue(p.recurring))
	if p.onlyDrift {
		dropRecurring(shown, recurring)
		harmless = 0
	}
	plan := summarize(shown, p.outputsKept, p.redactor.String)
	plan.Harmless = harmless
	plan.file, plan.options, plan.invokes, plan.json = file, options, report.Actions, text
	if options.Destroy { // no such ID is ever stored, and a destroy is asked for by it alone
		plan.ID = plan.ChangesDigest
	}
	return plan, report, nil
}

// saveFor makes the plan of an apply, whose outcome tells of flaky reads.
func (p planner) saveFor(ctx context.Context, options engine.PlanOptions, out *workspace.Result) (*savedPlan, error) {
	plan, report, err := p.save(ctx, options)
	if err != nil {
		out.Failure = failureOf(report, false)
	}
	return plan, err
}

// describe fills in a plan's text. That costs a process, so it is done only for
// a plan that somebody will read.
func (p planner) describe(ctx context.Context, plan *savedPlan) error {
	if plan.empty {
		plan.Text = "No changes, but for those that wait for a create in doubt.\n"
		return nil
	}
	text, err := p.terraform.ShowPlanText(ctx, plan.file)
	text = withOutputChanges(text, plan.outputChanges)
	plan.Text = cmp.Or(strings.TrimSpace(p.redactor.String(text)), "No changes.") + "\n"
	if len(plan.Text) > maxPlanText {
		plan.Text = strings.ToValidUTF8(plan.Text[:maxPlanText], "") + fmt.Sprintf("\n[cut short; in all, %s]\n", plan.Counts)
	}
	return err
}

func failureOf(report engine.Report, started bool) workspace.Failure {
	f := workspace.Failure{FlakyReads: !started && report.Reads > 0, Accepted: report.Accepted}
	for _, failed := range report.Failures {
		f.Addresses = append(f.Addresses, failed.Address)
	}
	return f
}

func (p planner) recurring() map[string]tfmodule.Recurring {
	return p.modules().Recurring()
}
