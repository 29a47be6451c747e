package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
)

const maxPlanText = 256 << 10

// savedPlan is a plan in a file.
type savedPlan struct {
	state.Plan
	file    string
	options engine.PlanOptions
	actions map[string]state.Action // of every current object that changes
	changes []recovery.Change       // with values only for the creates and imports
}

func (p *savedPlan) applyOptions() engine.ApplyOptions {
	return engine.ApplyOptions{PlanFile: p.file, SkipRefresh: p.options.SkipRefresh, Parallelism: p.options.Parallelism}
}

// planner makes and reads a folder's saved plans.
type planner struct {
	terraform *engine.Terraform
	redactor  *redact.Redactor
}

// save makes a plan. If Terraform fails to, the report says what it did read.
func (p planner) save(ctx context.Context, options engine.PlanOptions) (*savedPlan, engine.Report, error) {
	return p.saveAs(ctx, workdir.PlanFile, options)
}

func (p planner) saveAs(ctx context.Context, file string, options engine.PlanOptions) (*savedPlan, engine.Report, error) {
	if report, err := p.terraform.Plan(ctx, file, options); err != nil {
		return nil, report, err
	}
	shown, err := p.terraform.ShowPlan(ctx, file)
	if err != nil {
		return nil, engine.Report{}, err
	}
	plan := summarize(shown, p.redactor.String)
	plan.file, plan.options = file, options
	return plan, engine.Report{}, nil
}

// saveFor makes the plan of an apply, whose outcome tells of flaky reads.
func (p planner) saveFor(ctx context.Context, options engine.PlanOptions, out *Outcome) (*savedPlan, error) {
	plan, report, err := p.save(ctx, options)
	out.FlakyReads = report.Reads > 0
	return plan, err
}

// summarize keeps what may be stored of a plan. The ID is a stored format: an
// approval names its plan by it.
func summarize(shown *tfjson.Plan, mask func(string) string) *savedPlan {
	plan := &savedPlan{actions: map[string]state.Action{}}
	sum := sha256.New()
	digest := json.NewEncoder(sum) // what it is given came from JSON, and can't fail
	slices.SortFunc(shown.ResourceChanges, func(a, b *tfjson.ResourceChange) int {
		return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.DeposedKey, b.DeposedKey))
	})
	for _, rc := range shown.ResourceChanges {
		if rc.Mode != tfjson.ManagedResourceMode || rc.Change == nil {
			continue
		}
		action := actionOf(rc.Change.Actions)
		if action != state.Create {
			plan.Resources++
		}
		imports := rc.Change.Importing != nil
		if action != "" || imports {
			plan.changes = append(plan.changes, changeOf(rc, action))
		}
		if imports {
			plan.Adopts = append(plan.Adopts, mask(rc.Address))
			_ = digest.Encode([]any{rc.Address, "import", rc.Change.Importing.ID})
		}
		if action == "" {
			continue
		}
		_ = digest.Encode([]any{rc.Address, rc.DeposedKey, action, rc.Change.Before, rc.Change.After, rc.Change.AfterUnknown})
		plan.Counts.Count(action)
		if rc.DeposedKey == "" {
			plan.actions[rc.Address] = action
		}
		if len(plan.Changes) < state.MaxChanges {
			plan.Changes = append(plan.Changes, state.Change{Address: mask(rc.Address), Action: action})
		}
	}
	for _, change := range shown.OutputChanges {
		plan.Outputs = plan.Outputs || !change.Actions.NoOp()
	}
	plan.Adopts = plan.Adopts[:min(len(plan.Adopts), state.MaxChanges)]
	plan.ID = fmt.Sprintf("%x", sum.Sum(nil)[:8])
	return plan
}

func changeOf(rc *tfjson.ResourceChange, action state.Action) recovery.Change {
	change := recovery.Change{Address: rc.Address, Type: rc.Type, Action: action, Deposed: rc.DeposedKey != "", Imports: rc.Change.Importing != nil}
	if change.Imports || action == state.Create {
		change.Before, _ = rc.Change.Before.(map[string]any)
		change.After, _ = rc.Change.After.(map[string]any)
		change.Unknown, _ = rc.Change.AfterUnknown.(map[string]any)
	}
	return change
}

func actionOf(actions tfjson.Actions) state.Action {
	switch {
	case actions.Replace():
		return state.Replace
	case actions.Create():
		return state.Create
	case actions.Delete():
		return state.Delete
	case actions.Update():
		return state.Update
	}
	return ""
}

// describe fills in a plan's text. That costs a process, so it is done only for
// a plan that somebody will read.
func (p planner) describe(ctx context.Context, plan *savedPlan) error {
	text, err := p.terraform.ShowPlanText(ctx, plan.file)
	plan.Text = cmp.Or(strings.TrimSpace(p.redactor.String(text)), "No changes.") + "\n"
	if len(plan.Text) > maxPlanText {
		plan.Text = strings.ToValidUTF8(plan.Text[:maxPlanText], "") + fmt.Sprintf("\n[cut short; in all, %s]\n", plan.Counts)
	}
	return err
}
