package driver

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// cause says why modules may have been downloaded.
type cause bool

const (
	asked   cause = true  // by a person, or for a folder that is new
	unasked cause = false // to mend something
)

// noteVersions puts what init has selected into the ledger, so that the task keeps it on any host.
func (r *run) noteVersions(ctx context.Context, why cause) error {
	versions, err := r.dir.Versions()
	if err != nil {
		return err
	}
	was, modules := r.ledger.Modules, state.Modules{Downloads: r.dir.Downloads()}
	if modules.Downloads != "" {
		modules.Requested = r.dir.Requested()
	}
	switch {
	case modules.Downloads == was.Downloads:
		modules.Unseen = was.Unseen
	case was.Downloads != "":
		r.output.note(hclog.Info, "the downloaded modules are not those of the task's last run")
		modules.Unseen = why == unasked && modules.Requested == was.Requested
	}
	if before := r.ledger.Providers; !maps.Equal(versions, before) || modules != was {
		for _, address := range slices.Sorted(maps.Keys(versions)) {
			if was := before[address]; was != "" && was != versions[address] {
				r.output.note(hclog.Info, "the provider %s moves from %s to %s", address, was, versions[address])
			}
		}
		r.ledger.Providers, r.ledger.Modules = versions, modules
		if err := r.ledger.save(ctx); err != nil {
			return err
		}
	}
	return r.dir.NoteAgreement(versions)
}

// keepVersions has the next init select what the task last ran with.
func keepVersions(dir workdir.Dir, ledger state.Ledger) error {
	return errors.Join(dir.KeepVersions(ledger.Providers), dir.KeepDownloads(ledger.Modules.Downloads))
}

// upgrade takes up the newest module and providers, if those are what an operator was shown.
func (r *run) upgrade(ctx context.Context, req Request) error {
	found, settle, err := r.renew(ctx, req, workdir.NewerModulesAndProviders)
	if shown := req.Upgrade.Shown; err == nil && shown != "" && shown != found.ID {
		err = failure.New(failure.ModuleInvalid, "the newest versions are no longer those that were shown, so the task keeps its own").
			With("the newest are: %s", found).Advise("Run `lockstep task upgrade %s` again.", r.task.Name)
	}
	if err := errors.Join(err, settle(err == nil)); err != nil {
		return err
	}
	r.ledger.Modules.Unseen = false
	return r.noteVersions(ctx, asked)
}

// seekFix downloads the modules of a task that has failed, and makes another attempt
// if they have changed. If that fails in the same way, the task keeps its old ones.
func (r *run) seekFix(ctx context.Context, req Request, failed error, attempt func() error) error {
	before := r.ledger.Modules
	if r.dir.Downloads() == "" && r.task.LocalModule() != "" {
		return failed
	}
	_, settle, err := r.renew(ctx, req, workdir.NewerModules)
	if changed := r.dir.Downloads() != before.Downloads; err != nil || !changed {
		r.tidy(settle(false))
		return failed
	}
	if err = r.noteVersions(ctx, unasked); err == nil {
		err = attempt()
	}
	mended := failure.CodeOf(err) != failure.CodeOf(failed) || !r.ledger.Modules.Unseen
	r.tidy(settle(mended))
	if !mended {
		r.ledger.Modules = before
		r.tidy(r.ledger.save(ctx))
	}
	return err
}

// renew initialises the folder with newer versions. settle must be called even if that fails.
func (r *run) renew(ctx context.Context, req Request, newer workdir.Newer) (found *state.Versions, settle func(keep bool) error, err error) {
	if settle, err = r.dir.SetAside(newer); err != nil {
		return nil, settle, err
	}
	if _, err := r.dir.Prepare(ctx, r.terraform, r.backend, workdir.Input(req.Input)); err != nil {
		return nil, settle, err
	}
	r.redactor.Add(r.dir.Sensitive().VariableStrings()...)
	found, err = r.dir.Installed()
	return found, settle, err
}

// spareUnseen holds a plan that removes an object for good, if it comes from modules that
// moved by themselves. A fix will often replace one.
func (r *run) spareUnseen(plan *savedPlan, req Request) error {
	lost := plan.Counts.Forget
	for _, action := range plan.actions {
		if action == state.Delete {
			lost++
		}
	}
	if !r.ledger.Modules.Unseen || lost == 0 || req.Destroy || req.approves(&plan.Plan) {
		return nil
	}
	return failure.New(failure.ApprovalRequired, "the module was downloaded again and has changed, and its plan takes away %d objects", lost).
		Advise("Read the plan, then run `lockstep task approve %s`. For -once, `%s` takes the module as it is.", r.task.Name, r.subject.Command("init", "-upgrade"))
}
