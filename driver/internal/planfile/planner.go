package planfile

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

const maxPlanText = 256 << 10

// Planner makes and reads a folder's saved plans.
type Planner struct {
	Terraform *engine.Terraform
	Modules   func() tfmodule.Tree
	Redactor  *redact.Redactor
	OnlyDrift bool // its plans leave out what changes in every run
	// OutputsKept is state.Ledger.OutputsKept.
	OutputsKept bool
}

// Save makes a plan. If Terraform fails to, the report says what it did read.
func (p Planner) Save(ctx context.Context, options engine.PlanOptions) (*Plan, engine.Report, error) {
	return p.SaveAs(ctx, workdir.PlanFile, options)
}

// SaveAs is Save with another file than workdir.PlanFile.
func (p Planner) SaveAs(ctx context.Context, file string, options engine.PlanOptions) (*Plan, engine.Report, error) {
	report, err := p.Terraform.Plan(ctx, file, options)
	if options.Destroy && !options.SkipRefresh && recovery.OnlyDataFailed(report.Failures) {
		// What a module only reads may be gone before it is, and the state has what was read.
		options.SkipRefresh = true
		report, err = p.Terraform.Plan(ctx, file, options)
	}
	if err != nil {
		return nil, report, err
	}
	shown, text, err := p.Terraform.ShowPlan(ctx, file)
	if err != nil && strings.Contains(err.Error(), "as a state or plan file") { // Terraform reports no error when the disk fills
		err = failure.New(failure.HostError, "the plan was not saved whole, perhaps for lack of disk space").With("%v", err)
	}
	if err != nil {
		return nil, engine.Report{}, err
	}
	drifted, gone := driftIn(shown)
	recurring, harmless := recurringChanges(shown, drifted, sync.OnceValue(func() map[string]tfmodule.Recurring { return p.Modules().Recurring() }))
	if p.OnlyDrift {
		dropRecurring(shown, recurring)
		harmless = 0
	}
	plan := summarize(shown, p.OutputsKept, p.Redactor.String)
	plan.Drifted, plan.Gone, plan.Harmless = drifted, gone, harmless
	plan.File, plan.Options, plan.invokes, plan.served, plan.json = file, options, report.Actions, report.Served, text
	if options.Destroy { // no such ID is ever stored, and a destroy is asked for by it alone
		plan.ID = plan.ChangesDigest
	}
	return plan, report, nil
}

// SaveForApply is Save for the plan of an apply. If that fails, out says whether flaky reads were the cause.
func (p Planner) SaveForApply(ctx context.Context, options engine.PlanOptions, out *workspace.Result) (*Plan, error) {
	plan, report, err := p.Save(ctx, options)
	if err != nil {
		out.Failure = FailureOf(report, false)
	}
	return plan, err
}

// Describe fills in a plan's text. That costs a process, so it is done only for
// a plan that somebody will read.
func (p Planner) Describe(ctx context.Context, plan *Plan) error {
	if plan.Empty {
		plan.Text = "No changes, but for those that wait for a create in doubt.\n"
		return nil
	}
	text, err := p.Terraform.ShowPlanText(ctx, plan.File)
	text = withOutputChanges(text, plan.outputChanges)
	plan.Text = cmp.Or(strings.TrimSpace(p.Redactor.String(text)), "No changes.") + "\n"
	if len(plan.Text) > maxPlanText {
		plan.Text = strings.ToValidUTF8(plan.Text[:maxPlanText], "") + fmt.Sprintf("\n[cut short; in all, %s]\n", plan.Counts)
	}
	return err
}

// FailureOf says what the report of a failed command shows. started means that it had begun to change resources.
func FailureOf(report engine.Report, started bool) workspace.Failure {
	f := workspace.Failure{FlakyReads: !started && report.Reads > 0, Accepted: report.Accepted()}
	for _, failed := range report.Failures {
		f.Addresses = append(f.Addresses, failed.Address)
	}
	return f
}
