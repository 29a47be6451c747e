package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/claims"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/ownership"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// importsSince is the first version of Terraform that has import blocks.
const importsSince = "1.5.0"

// importer turns a plan's creates into imports, where their objects exist. Only
// Terraform can tell whether they do, so it plans with import blocks, and drops
// those that fail.
type importer struct {
	finder  recovery.ImportFinder
	checker claims.Checker
	ledger  *ledger // nil for a preview, which claims nothing
	planner planfile.Planner
	dir     workdir.Dir
	output  *runoutput.Writer

	alone  bool // plan the imports and nothing else
	found  []recovery.Import
	missed []recovery.Import
	latest *planfile.Plan // with just what was found; nil if its file has been overwritten
}

func (w *Workspace) importer(finder recovery.ImportFinder) *importer {
	return &importer{
		finder: finder, checker: claims.Checker{Cache: w.driver.otherStates, Task: w.task, Tasks: w.tasks, MayWait: true},
		ledger: w.ledger, planner: w.planner, dir: w.dir, output: w.output,
	}
}

func (w *Workspace) importFinder() recovery.ImportFinder {
	return recovery.ImportFinder{Rules: w.task.Adopt, Orphans: w.ledger.Orphans, State: w.state.current}
}

// withImports returns a plan like base that imports the objects which exist already, if there is a way to find any.
func (w *Workspace) withImports(ctx context.Context, base *planfile.Plan, out *workspace.Result) (*planfile.Plan, error) {
	if !w.importFinder().MayImport() {
		return base, nil
	}
	return w.importer(w.importFinder()).extend(ctx, base, out)
}

// planAlone returns a plan that imports the creates in flight, or nil if none is found.
func (im *importer) planAlone(ctx context.Context) (*planfile.Plan, error) {
	im.alone = true
	base, _, err := im.planner.Save(ctx, engine.PlanOptions{SkipRefresh: true, Targets: slices.Sorted(maps.Keys(im.finder.InFlight))})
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
func (im *importer) extend(ctx context.Context, base *planfile.Plan, out *workspace.Result) (*planfile.Plan, error) {
	plan, err := im.find(ctx, base)
	if err == nil {
		err = im.claim(ctx, plan, out)
	}
	if err != nil {
		return nil, err
	}
	return plan, nil
}

func (im *importer) find(ctx context.Context, base *planfile.Plan) (*planfile.Plan, error) {
	if !im.planner.Terraform.Engine.Binary.AtLeast(importsSince) {
		im.output.Note(hclog.Warn, "adopt needs Terraform %s or later, or OpenTofu, so nothing is adopted", importsSince)
		return base, nil
	}
	// One object that is found may make known the attributes from which another's ID follows.
	for plan := base; ; plan = im.latest {
		more, warnings := im.finder.Candidates(plan.ResourceChanges, slices.Concat(im.found, im.missed))
		for _, warning := range warnings {
			im.output.Note(hclog.Warn, "%s", warning)
		}
		if len(more) == 0 {
			return plan, nil
		}
		if err := im.try(ctx, more, base.Options); err != nil {
			return nil, err
		}
		if len(im.found) == 0 {
			return base, nil
		}
		if im.latest == nil {
			var err error
			if im.latest, _, err = im.plan(ctx, im.found, base.Options); err != nil {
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
		switch {
		case err == nil:
			verdict = im.finder.Judge(imports, plan.ResourceChanges, im.alone)
		case ctx.Err() != nil: // a plan that was cut short says nothing of any object
			return err
		default:
			verdict = recovery.BlameImports(imports, err, report.Failures)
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
			im.explain(missed)
			im.missed = append(im.missed, missed)
			imports = slices.DeleteFunc(slices.Clone(imports), func(i recovery.Import) bool { return i.Address == missed.Address })
		}
	}
	return nil
}

func (im *importer) explain(missed recovery.Import) {
	address, refusal := im.planner.Redactor.String(missed.Address), im.planner.Redactor.String(missed.Refusal)
	switch {
	case missed.Witness != "":
		im.output.Note(hclog.Info, "%s was not found, but may exist. The same search was tried on a like object that the state has: %s",
			address, cmp.Or(refusal, "it is not found either"))
	case refusal != "" && !missed.Later:
		im.output.Note(hclog.Warn, "%s is not adopted: %s", address, refusal)
	}
}

// plan keeps quiet, since an import that finds nothing is no error of the run.
func (im *importer) plan(ctx context.Context, imports []recovery.Import, options engine.PlanOptions) (*planfile.Plan, engine.Report, error) {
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
	return im.planner.SaveAs(ctx, workdir.ImportPlanFile, options)
}

// claim fails with object_in_use if another task has any object that the importer has found.
// Otherwise all that it has sought are the task's for as long as its journal is open.
func (im *importer) claim(ctx context.Context, plan *planfile.Plan, out *workspace.Result) error {
	if im.checker.Tasks == nil {
		return nil
	}
	existing, claimed := im.sought(plan)
	if im.ledger != nil {
		im.ledger.Journal.Claims = sorted.Set(im.ledger.Journal.Claims, claimed)
		if len(existing) > 0 { // or else the apply saves them
			if err := im.ledger.save(ctx); err != nil {
				return err
			}
		}
	}
	if len(existing) == 0 {
		return nil
	}
	others := im.checker.Others()
	if len(others) == 0 {
		return nil
	}
	inUse, err := im.checker.InUse(ctx, others, existing)
	if err != nil {
		return err
	}
	if len(inUse) == 0 {
		im.readAgainLater()
		return nil
	}
	out.Failure.Addresses = slices.Sorted(maps.Keys(inUse))
	reason := inUse[out.Failure.Addresses[0]].Reason
	if len(inUse) > 1 {
		reason = reason.With("other tasks have %d more of its objects", len(inUse)-1)
	}
	for _, conflict := range inUse {
		if conflict.Usage != ownership.Creating {
			return reason
		}
	}
	return othersCreatingError{reason}
}

// othersCreatingError is an object_in_use that lasts only until the other tasks' creates have ended.
type othersCreatingError struct{ error }

func (e othersCreatingError) Unwrap() error { return e.error }

// readAgainLater has the imports read again after the apply. No other task has them now, but one may have destroyed them since they were read.
func (im *importer) readAgainLater() {
	if im.ledger == nil {
		return
	}
	followUp := &im.ledger.FollowUp
	for _, i := range im.found {
		followUp.Adopted = append(followUp.Adopted, i.Address)
	}
	followUp.Adopted = sorted.Set(followUp.Adopted)
}

// sought returns by type the objects that exist, and the claims to all. One that a rule has
// found and can't import counts too: a device may take its create for the one that it has.
func (im *importer) sought(plan *planfile.Plan) (existing map[string][]ownership.Object, claimed []string) {
	existing, imported := map[string][]ownership.Object{}, map[string]map[string]any{}
	for _, change := range plan.ResourceChanges {
		if change.Imports {
			imported[change.Address] = change.Before
		}
	}
	for _, i := range slices.Concat(im.found, im.missed) {
		o := ownership.Object{Address: i.Address, Type: i.Type, ImportID: i.ID, Rule: im.finder.Rules[i.Type], Attributes: imported[i.Address]}
		claimed = append(claimed, o.Claims()...)
		if mayExist(i) {
			existing[i.Type] = append(existing[i.Type], o)
		}
	}
	return existing, claimed
}

func mayExist(i recovery.Import) bool { return !i.Absent && (i.Refusal == "" || i.ByRule) }

// noteAdopted reports a plan's imports, as far as its apply has got them into the state.
func (w *Workspace) noteAdopted(plan *planfile.Plan, orphans map[string]state.Orphan, out *workspace.Result) {
	for _, change := range plan.ResourceChanges {
		if _, saved := w.state.current.Objects[change.Address]; saved && change.Imports {
			address := w.redactor.String(change.Address)
			w.output.Note(hclog.Info, "adopted the object that exists already for %s", address)
			out.Adopted = append(out.Adopted, address)
			if _, named := orphans[change.Address]; named {
				out.Settled = append(out.Settled, address)
			}
		}
	}
}
