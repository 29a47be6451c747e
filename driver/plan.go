package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/state"
)

const (
	// planFile holds secrets, so it lives in the private folder and only for one run.
	planFile    = privateDir + "/plan"
	maxPlanText = 256 << 10
)

// savedPlan is the plan in planFile.
type savedPlan struct {
	state.Plan
	actions map[string]state.Action // of every current object that changes
}

// Plan compares the infrastructure with an input, and changes neither.
func (l *Locked) Plan(ctx context.Context, r Request) (*state.Plan, error) {
	var plan *savedPlan
	err := l.under(ctx, r.Output, func(ctx context.Context) error {
		defer os.Remove(l.path(planFile))
		return l.prepared(ctx, r, &Outcome{}, func() (err error) {
			// Terraform takes the backend's lock even to plan, and may die with it.
			if !l.readsDirectly() {
				if err := l.openJournal(ctx, atTheEnd); err != nil {
					return err
				}
				defer func() { l.closeJournal(err) }()
			}
			if plan, err = l.plan(ctx, r, &Outcome{}); err != nil || !plan.Counts.Any() {
				return err
			}
			return l.describe(ctx, plan)
		})
	})
	if err != nil {
		return nil, err
	}
	return &plan.Plan, nil
}

func (f *folder) plan(ctx context.Context, r Request, out *Outcome, extra ...string) (*savedPlan, error) {
	report, err := f.run(ctx, nil, slices.Concat([]string{"plan", "-out=" + planFile}, f.planArgs(r), extra)...)
	if err != nil {
		out.FlakyReads, out.found = report.reads > 0, report.found
		return nil, err
	}
	var shown tfjson.Plan
	shown.UseJSONNumber(true)
	if err := f.captureJSON(ctx, &shown, "show", "-json", "-no-color", planFile); err != nil {
		return nil, err
	}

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
		if action == "" {
			continue
		}
		_ = digest.Encode([]any{rc.Address, rc.DeposedKey, action, rc.Change.Before, rc.Change.After, rc.Change.AfterUnknown})
		plan.Counts.Count(action)
		if rc.DeposedKey == "" {
			plan.actions[rc.Address] = action
		}
		if len(plan.Changes) < state.MaxChanges {
			plan.Changes = append(plan.Changes, state.Change{Address: f.redactor.String(rc.Address), Action: action})
		}
	}
	for _, change := range shown.OutputChanges {
		plan.Outputs = plan.Outputs || !change.Actions.NoOp()
	}
	plan.ID = fmt.Sprintf("%x", sum.Sum(nil)[:8])
	return plan, nil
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
func (f *folder) describe(ctx context.Context, plan *savedPlan) error {
	text, err := f.capture(ctx, "show", "-no-color", planFile)
	plan.Text = cmp.Or(strings.TrimSpace(f.redactor.String(text)), "No changes.") + "\n"
	if len(plan.Text) > maxPlanText {
		plan.Text = strings.ToValidUTF8(plan.Text[:maxPlanText], "") + fmt.Sprintf("\n[cut short; in all, %s]\n", plan.Counts)
	}
	return err
}
