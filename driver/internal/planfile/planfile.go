// Package planfile makes Terraform's saved plans, and reads what they would do.
package planfile

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// Plan is a plan in a file. With no file, it has only the options from which an apply makes its own.
type Plan struct {
	state.Plan
	File            string
	json            []byte // with its secrets
	Options         engine.PlanOptions
	Actions         map[string]state.Action         // of every current object that changes
	Steps           []state.JournalEntry            // all that it plans, which its apply does not announce again
	Withheld        []string                        // the addresses whose changes it leaves out
	Empty           bool                            // it leaves out every change, so there is nothing to run
	invokes         map[string]recovery.Invocations // the providers' actions, which its apply does not announce again either
	served          []string                        // the providers that have read for it
	ResourceChanges []recovery.Change               // with values only for the creates and imports
	Drifted         map[string]bool                 // true at each address where its refresh has found something other than the state had
	Gone            []string                        // the addresses where that has found nothing

	outputChanges []outputChange
	ModuleOutputs map[string]state.OutputValue // the module's outputs after the apply
}

// ForGuards returns the plan as a task's guards may see it.
func (p *Plan) ForGuards(task config.Task) *state.Plan {
	plan := p.Plan
	if len(task.GuardCommand) > 0 {
		plan.JSON, plan.Secrets = p.json, secretsOf(p.json)
	}
	return &plan
}

// ApplyOptions returns the options with which the plan is applied.
func (p *Plan) ApplyOptions() engine.ApplyOptions {
	return engine.ApplyOptions{PlanFile: p.File, SkipRefresh: p.Options.SkipRefresh, Targets: p.Options.Targets, Parallelism: p.Options.Parallelism}
}

// StandInFor makes the plan a part of another, without some changes. What that one has read counts for it too.
func (p *Plan) StandInFor(whole *Plan, withheld []string) {
	p.Withheld, p.Resources, p.served = withheld, whole.Resources, slices.Concat(whole.served, p.served)
}

// Complete adds to the report of the plan's apply what it would have if one process had done both.
func (p *Plan) Complete(report engine.Report) engine.Report {
	actions := map[string]recovery.Invocations{}
	maps.Copy(actions, report.Actions)
	for address, planned := range p.invokes {
		planned.Begun, planned.Done = actions[address].Begun, actions[address].Done
		actions[address] = planned
	}
	report.Actions, report.Served = actions, slices.Concat(p.served, report.Served)
	return report
}

// secretsOf returns the sensitive values in a plan's JSON.
func secretsOf(plan []byte) (secrets []string) {
	var shown struct {
		Resources []struct {
			Change struct {
				Before, After   json.RawMessage
				BeforeSensitive any `json:"before_sensitive"`
				AfterSensitive  any `json:"after_sensitive"`
			}
		} `json:"resource_changes"`
	}
	_ = json.Unmarshal(plan, &shown) // it has been read before
	for _, resource := range shown.Resources {
		c := resource.Change
		secrets = append(secrets, object.MarkedLeaves(object.Decode(c.Before), c.BeforeSensitive)...)
		secrets = append(secrets, object.MarkedLeaves(object.Decode(c.After), c.AfterSensitive)...)
	}
	return sorted.Set(secrets)
}
