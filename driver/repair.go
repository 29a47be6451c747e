package driver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// repairTarget returns the workspace whose dead run Open has found.
func (w *Workspace) repairTarget(spec workspace.Spec) (*Workspace, workspace.Spec) {
	if w.former == nil {
		return w, spec
	}
	spec.Task = w.former.task
	return w.former, spec
}

// Repair brings a dead run's work into the state, and notes what it has left tainted or in doubt.
// It applies nothing of the module, and sends no change to a device.
// The run counts as dead until EndRepair, so that its record can be stored first. The record is nil if the run lived to store its own.
func (w *Workspace) Repair(ctx context.Context, spec workspace.Spec) (record *state.Run, _ workspace.Result, _ error) {
	target, spec := w.repairTarget(spec)
	out, err := target.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		defer target.hosting.End()
		record, err = target.repair(ctx, spec, out)
		return err
	})
	if record != nil {
		record.Task = w.task.Name
	}
	if target != w {
		out.StateVersion = nil
	}
	return record, out, err
}

func (w *Workspace) repair(ctx context.Context, spec workspace.Spec, out *workspace.Result) (*state.Run, error) {
	journal := w.ledger.Journal
	dead := deadRun{FailedRun: recovery.FailedRun{Journal: *journal, InputDigest: w.inputDigest, Provisioned: w.dir.Provisioned(), Died: true}}
	w.ledger.Stale = true // some of its updates and deletes may have no answer
	w.hosting.SetPlanOnly(false)
	if err := w.restoreAnswers(ctx, spec, &dead, out); err != nil {
		return nil, err
	}
	journal.AnswersRestored = true // or tasks that died together would wait for each other's creates
	if err := w.ledger.save(ctx); err != nil {
		return nil, err
	}
	if err := w.adoptInDoubt(ctx, &dead, out); err != nil {
		return nil, err
	}
	if err := w.render(ctx, spec, out); err != nil { // in place of the dead run's input
		return nil, err
	}
	doubts, err := w.noteLeftovers(ctx, dead)
	if err != nil {
		return nil, err
	}

	if journal.Reported {
		out.InDoubt, out.Settled = append(out.InDoubt, doubts...), append(out.Settled, recovery.Settled(dead.reportedDoubts, doubts)...)
		return nil, nil
	}
	record := recovery.DeadRun(w.subject, dead.Journal, w.state.current, doubts)
	record.Error = w.redactor.Error(record.Error)
	return &record, nil
}

// deadRun is what is known of a run that died, as its recovery goes on.
type deadRun struct {
	recovery.FailedRun
	reportedDoubts       []state.Doubt  // the doubts that the run has reported itself, if it outlived its Terraform
	ownSpec, currentSpec workspace.Spec // with its input, if that was kept, and with the newest
	restored             recovery.Restored
	missed               []recovery.Import // its creates whose objects were looked for in vain
}

// noteLeftovers puts into the ledger what the dead run has left tainted or in doubt.
func (w *Workspace) noteLeftovers(ctx context.Context, dead deadRun) ([]state.Doubt, error) {
	entries := dead.Journal.Entries
	dead.restored.State = w.state.current
	addresses, unprovisioned := recovery.Unprovisioned(w.subject, entries, w.state.current, dead.Provisioned)
	doubts := append(dead.restored.Doubts(w.subject, entries), unprovisioned...)
	if addresses = append(addresses, recovery.StillTriggered(entries, w.state.current)...); len(addresses) > 0 {
		if err := w.state.setTainted(ctx, addresses, true); err != nil {
			return nil, err
		}
	}
	dead.State = w.state.current
	w.noteCreates(entries, dead.Journal.Updated)
	w.ledger.Taints = recovery.Taints(w.subject, w.ledger.Taints, dead.FailedRun, time.Now())
	w.ledger.Orphans = recovery.WithGuesses(w.subject, recovery.Orphans(w.ledger.Orphans, dead.FailedRun, w.ledger.runID), dead.missed, dead.Journal.RunID, time.Now())
	w.ledger.Orphans = recovery.WithDoubts(w.ledger.Orphans, dead.FailedRun)
	return doubts, nil
}

// EndRepair deletes the dead run's journal and answers.
func (w *Workspace) EndRepair(ctx context.Context) error {
	w, _ = w.repairTarget(workspace.Spec{})
	return w.whileLocked(ctx, func(ctx context.Context) error {
		kept := w.answers()
		w.ledger.Journal, w.ledger.Unread = nil, w.recent.Unread()
		if err := w.ledger.save(ctx); err != nil {
			return err
		}
		w.warnIfNotCleanedUp(kept.Delete(ctx))
		w.warnIfNotCleanedUp(w.backend.Sweep(ctx))
		return nil
	})
}

// restoreAnswers writes a dead run's kept answers into the state.
func (w *Workspace) restoreAnswers(ctx context.Context, spec workspace.Spec, dead *deadRun, out *workspace.Result) error {
	kept, err := w.answers().Load(ctx, cmp.Or(dead.Journal.Answers, dead.Journal.UnboundAnswers))
	if errors.Is(err, statefile.ErrNoKey) {
		w.output.Note(hclog.Warn, "the backend no longer has the key of the answers that run %s kept", dead.Journal.RunID)
	} else if err != nil {
		return err
	}
	dead.ownSpec, dead.currentSpec = spec, spec
	dead.ownSpec.Data = cmp.Or(kept.Input, spec.Data)
	if err = w.writeAnswers(ctx, kept, dead); err != nil {
		return err
	}
	dead.reportedDoubts = dead.restored.Doubts(w.subject, dead.Journal.Entries)
	if len(recovery.Unbound(kept.Calls, w.state.current.Objects)) > 0 {
		if kept.Calls, err = w.bindAnswers(ctx, kept.Calls, dead, out); err == nil {
			err = w.writeAnswers(ctx, kept, dead)
		}
	}
	for _, call := range kept.Calls {
		if call.Made() {
			w.recent.NoteMade(call.Type, object.FromJSON(call.Attributes), call.Answered)
		}
		for _, failed := range call.Errors {
			said := failure.Diagnostic{Summary: failed.Summary, Detail: failed.Detail, Address: call.Address, InCall: true}
			dead.Failures = append(dead.Failures, w.terraform.Classify([]failure.Diagnostic{said})...)
		}
	}
	return err
}

func (w *Workspace) writeAnswers(ctx context.Context, kept recovery.Answers, dead *deadRun) (err error) {
	dead.Journal.Entries = recovery.WithCalls(w.subject, dead.Journal.Entries, kept.Calls)
	if dead.restored, err = recovery.Restore(w.subject, w.state.current, kept, dead.Journal.Entries); err != nil {
		return err
	}
	if err := w.writeRepaired(ctx, dead.restored.State); err != nil {
		return err
	}
	if n := dead.restored.Created; n > 0 {
		w.output.Note(hclog.Info, "the state now has %d objects that run %s created, with nothing sent to a device", n, dead.Journal.RunID)
	}
	return nil
}

// writeRepaired replaces the backend's state, if that is another.
func (w *Workspace) writeRepaired(ctx context.Context, repaired statefile.State) error {
	if bytes.Equal(repaired.Raw, w.state.current.Raw) {
		return nil
	}
	return w.state.replace(ctx, repaired, w.state.current.Serial+1)
}

// bindAnswers finds addresses for the answers that have none. Today's module and providers say what else a state needs of them.
func (w *Workspace) bindAnswers(ctx context.Context, calls []recovery.Call, dead *deadRun, out *workspace.Result) ([]recovery.Call, error) {
	bound := recovery.Bind(w.subject, calls, dead.Journal.Entries, nil, w.state.current)
	if len(recovery.Unbound(bound, w.state.current.Objects)) > 0 {
		defer w.dir.RemovePlans()
		err := w.planForRepair(ctx, dead, out, func() error {
			plan, _, err := w.planner.Save(ctx, engine.PlanOptions{SkipRefresh: true, Quiet: true})
			if err == nil {
				bound = recovery.Bind(w.subject, bound, dead.Journal.Entries, plan.ResourceChanges, w.state.current)
			}
			return err
		})
		if err != nil {
			return calls, err
		}
	}
	schemas, err := w.terraform.ProviderSchemas(ctx)
	if err != nil {
		return calls, err
	}
	resources, origins := w.dir.Resources(), w.dir.Origins()
	for i := range bound {
		if call := &bound[i]; call.Address != calls[i].Address {
			block := statefile.ParseAddress(call.Address).Block
			call.Resource, call.Origins = resources[block], origins[block]
			for _, provider := range schemas.Schemas {
				if schema := provider.ResourceSchemas[call.Type]; schema != nil {
					call.SchemaVersion = cmp.Or(call.SchemaVersion, &schema.Version)
				}
			}
		}
	}
	return bound, nil
}
