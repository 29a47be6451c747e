package driver

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// importsSince is the first version of Terraform that has import blocks.
const importsSince = "1.5.0"

// importer turns a plan's creates into imports, where their objects exist. Only
// Terraform can tell whether they do, so it plans with import blocks, and drops
// those that fail.
type importer struct {
	seeker   recovery.Seeker
	claimant claimant
	planner  planner
	dir      workdir.Dir
	output   *output

	alone  bool // plan the imports and nothing else
	found  []recovery.Import
	missed []recovery.Import
	latest *savedPlan // with just what was found; nil if its file has been overwritten
}

func (w *Workspace) importer(seeker recovery.Seeker) *importer {
	return &importer{seeker: seeker, claimant: w.claimant(), planner: w.planner, dir: w.dir, output: w.output}
}

// planAlone returns a plan that imports the creates in flight, or nil if none is found.
func (im *importer) planAlone(ctx context.Context) (*savedPlan, error) {
	im.alone = true
	base, _, err := im.planner.save(ctx, engine.PlanOptions{SkipRefresh: true, Targets: slices.Sorted(maps.Keys(im.seeker.InFlight))})
	if err != nil {
		return nil, err
	}
	plan, err := im.extend(ctx, base, &workspace.Result{})
	if plan == base {
		return nil, err
	}
	return plan, err
}

// extend returns a plan like base, but which imports what can be found; or else base.
// It fails if another task has any of that.
func (im *importer) extend(ctx context.Context, base *savedPlan, out *workspace.Result) (*savedPlan, error) {
	plan, err := im.find(ctx, base)
	if err == nil {
		err = im.claimant.claim(ctx, im, plan, out)
	}
	if err != nil {
		return nil, err
	}
	return plan, nil
}

func (im *importer) find(ctx context.Context, base *savedPlan) (*savedPlan, error) {
	if !im.planner.terraform.Engine.Binary.AtLeast(importsSince) {
		im.output.note(hclog.Warn, "adopt needs Terraform %s or later, or OpenTofu, so nothing is adopted", importsSince)
		return base, nil
	}
	// One object that is found may make known the attributes from which another's ID follows.
	for plan := base; ; plan = im.latest {
		more, warnings := im.seeker.Candidates(plan.changes, slices.Concat(im.found, im.missed))
		for _, warning := range warnings {
			im.output.note(hclog.Warn, "%s", warning)
		}
		if len(more) == 0 {
			return plan, nil
		}
		if err := im.try(ctx, more, base.options); err != nil {
			return nil, err
		}
		if len(im.found) == 0 {
			return base, nil
		}
		if im.latest == nil {
			var err error
			if im.latest, _, err = im.plan(ctx, im.found, base.options); err != nil {
				return nil, err
			}
		}
	}
}

// try sorts some imports into found and missed.
func (im *importer) try(ctx context.Context, imports []recovery.Import, options engine.PlanOptions) error {
	for len(imports) > 0 {
		im.latest = nil
		plan, report, err := im.plan(ctx, slices.Concat(im.found, imports), options)
		var verdict recovery.ImportVerdict
		if err != nil {
			verdict = recovery.BlameImports(imports, err, report.Failures)
		} else {
			verdict = im.seeker.Judge(imports, plan.changes, im.alone)
		}

		switch {
		case verdict.Err != nil:
			return verdict.Err
		case verdict.Split:
			if err := im.try(ctx, imports[:len(imports)/2], options); err != nil {
				return err
			}
			imports = imports[len(imports)/2:]
		case len(verdict.Missed) == 0:
			im.found, im.latest = append(im.found, imports...), plan
			return nil
		}
		for _, missed := range verdict.Missed {
			if missed.Refusal != "" && !missed.Later {
				im.output.note(hclog.Warn, "%s is not adopted: %s", im.planner.redactor.String(missed.Address), im.planner.redactor.String(missed.Refusal))
			}
			im.missed = append(im.missed, missed)
			imports = slices.DeleteFunc(slices.Clone(imports), func(i recovery.Import) bool { return i.Address == missed.Address })
		}
	}
	return nil
}

// plan keeps quiet, since an import that finds nothing is no error of the run.
func (im *importer) plan(ctx context.Context, imports []recovery.Import, options engine.PlanOptions) (*savedPlan, engine.Report, error) {
	ids := map[string]string{}
	for _, i := range imports {
		ids[i.Address] = i.ID
	}
	if im.alone {
		options.Targets = slices.Sorted(maps.Keys(ids))
	}
	defer im.dir.RemoveImports() // a saved plan has a copy
	if err := im.dir.WriteImports(ids); err != nil {
		return nil, engine.Report{}, err
	}
	options.Quiet = true
	return im.planner.saveAs(ctx, workdir.ImportPlanFile, options)
}

// noteAdopted reports a plan's imports, as far as its apply has got them into the state.
func (w *Workspace) noteAdopted(plan *savedPlan, orphans map[string]state.Orphan, out *workspace.Result) {
	for _, change := range plan.changes {
		if _, saved := w.state.current.Objects[change.Address]; saved && change.Imports {
			address := w.redactor.String(change.Address)
			w.output.note(hclog.Info, "adopted the object that exists already for %s", address)
			out.Adopted = append(out.Adopted, address)
			if _, named := orphans[change.Address]; named {
				out.Settled = append(out.Settled, address)
			}
		}
	}
}
