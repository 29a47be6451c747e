package moduletest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// sandbox runs the engine in the scratch folder, as a verdict.Sandbox.
type sandbox struct {
	ctx       context.Context // the rules have none
	dir       workdir.Dir
	spec      workspace.Spec
	backend   backend.Local
	terraform *engine.Terraform
	redactor  *redact.Redactor
	source    *source
	runs      int
}

func (s *sandbox) Apply(data snapshot.Snapshot) (verdict.Outcome, error) {
	if err := errors.Join(s.render(data), s.backend.Discard(s.ctx)); err != nil {
		return verdict.Outcome{}, err
	}
	if report, err := s.terraform.Apply(s.ctx, engine.ApplyOptions{}); err != nil {
		return s.failed(report, err)
	}
	state, err := s.backend.Read(s.ctx)
	outcome := verdict.Outcome{State: state.Raw}
	for _, address := range slices.Sorted(maps.Keys(state.Objects)) {
		o := objectAt(address, state.Objects[address].Type())
		o.Arguments = s.arguments(o, object.Attributes(state.Objects[address].Attributes), nil)
		outcome.Objects = append(outcome.Objects, o)
	}
	return outcome, err
}

func (s *sandbox) Plan(applied verdict.Outcome, data snapshot.Snapshot) (verdict.Outcome, error) {
	if err := errors.Join(s.render(data), files.Write(s.backend.File, applied.State)); err != nil {
		return verdict.Outcome{}, err
	}
	if report, err := s.terraform.Plan(s.ctx, workdir.PlanFile, engine.PlanOptions{SkipRefresh: true}); err != nil {
		return s.failed(report, err)
	}
	plan, _, err := s.terraform.ShowPlan(s.ctx, workdir.PlanFile)
	if err != nil {
		return verdict.Outcome{}, err
	}
	var outcome verdict.Outcome
	for _, planned := range plan.ResourceChanges {
		actions := planned.Change.Actions
		if actions.NoOp() || actions.Read() {
			continue
		}
		c := verdict.Change{Object: objectAt(planned.Address, planned.Type), Destroys: actions.Delete() || actions.Replace()}
		c.Arguments, c.After = s.arguments(c.Object, planned.Change.Before, nil), s.arguments(c.Object, planned.Change.After, planned.Change.AfterUnknown)
		outcome.Changes = append(outcome.Changes, c)
	}
	return outcome, nil
}

func (s *sandbox) render(data snapshot.Snapshot) error {
	s.runs++
	s.spec.Data = &data
	return s.dir.Render(s.spec)
}

// failed tells the module's errors from an engine that could not run.
func (s *sandbox) failed(report engine.Report, err error) (outcome verdict.Outcome, _ error) {
	if report.Interrupted || len(report.Errors) == 0 {
		return outcome, err
	}
	for _, d := range report.Errors {
		d.Summary, d.Detail = s.redactor.String(d.Summary), s.redactor.String(d.Detail)
		outcome.Errors = append(outcome.Errors, s.source.explain(d))
	}
	// The engine reports them in no order.
	slices.SortFunc(outcome.Errors, func(a, b verdict.Error) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return outcome, nil
}

var instanceKey = regexp.MustCompile(`\[(\d+|"(\\.|[^"\\])*")\]`)

func objectAt(address, resourceType string) verdict.Object {
	address = strings.TrimPrefix(address, modulePrefix)
	return verdict.Object{Address: address, Resource: instanceKey.ReplaceAllString(address, ""), Type: resourceType}
}

// arguments spells the attributes that the module sets, from a state's or a plan's JSON. It gives nil for no object.
func (s *sandbox) arguments(o verdict.Object, values, unknown any) map[string]string {
	attributes, exists := values.(map[string]any)
	if !exists {
		return nil
	}
	isUnknown, _ := unknown.(map[string]any)
	texts := map[string]string{}
	for name := range s.source.resources[o.Resource].Arguments {
		if value := attributes[name]; value != nil {
			texts[name] = fmt.Sprint(value)
		}
		if object.HasMark(isUnknown[name]) {
			texts[name] += " (unknown)"
		}
	}
	return texts
}
