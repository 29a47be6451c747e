package driver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// repairing returns the workspace whose dead run Open has found.
func (w *Workspace) repairing(spec workspace.Spec) (*Workspace, workspace.Spec) {
	if w.former == nil {
		return w, spec
	}
	spec.Task = w.former.task
	return w.former, spec
}

// Repair brings a dead run's work into the state, and notes what it has left tainted or in doubt.
// It applies nothing of the module, and sends no change to a device.
// The run counts as dead until EndRepair, so that its record can be stored first. That is nil if the run lived to store its own.
func (w *Workspace) Repair(ctx context.Context, spec workspace.Spec) (record *state.Run, _ workspace.Result, _ error) {
	target, spec := w.repairing(spec)
	out, err := target.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		defer target.hosting.end()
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
	w.hosting.forPlansOnly(false)
	if err := w.restore(ctx, spec, &dead, out); err != nil {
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
		out.InDoubt, out.Settled = append(out.InDoubt, doubts...), append(out.Settled, recovery.Settled(dead.named, doubts)...)
		return nil, nil
	}
	record := recovery.DeadRun(w.subject, dead.Journal, w.state.current, doubts)
	record.Error = w.redactor.Error(record.Error)
	return &record, nil
}

// restore writes a dead run's kept answers into the state.
func (w *Workspace) restore(ctx context.Context, spec workspace.Spec, dead *deadRun, out *workspace.Result) error {
	kept, err := w.answers().Load(ctx, cmp.Or(dead.Journal.Answers, dead.Journal.UnboundAnswers))
	if errors.Is(err, statefile.ErrNoKey) {
		w.output.note(hclog.Warn, "the backend no longer has the key of the answers that run %s kept", dead.Journal.RunID)
	} else if err != nil {
		return err
	}
	dead.then, dead.today = spec, spec
	dead.then.Data = cmp.Or(kept.Input, spec.Data)
	if err = w.writeAnswers(ctx, kept, dead); err != nil {
		return err
	}
	dead.named = dead.restored.Doubts(w.subject, dead.Journal.Entries)
	if len(recovery.Unbound(kept.Calls, w.state.current.Objects)) > 0 {
		if kept.Calls, err = w.bind(ctx, kept.Calls, dead, out); err == nil {
			err = w.writeAnswers(ctx, kept, dead)
		}
	}
	for _, call := range kept.Calls {
		if call.Made() {
			w.calls.noteMade(call.Type, object.FromJSON(call.Attributes), call.Answered)
		}
		for _, failed := range call.Errors {
			said := failure.Diagnostic{Summary: failed.Summary, Detail: failed.Detail, Address: call.Address, InCall: true}
			dead.Failures = append(dead.Failures, w.terraform.Classify([]failure.Diagnostic{said})...)
		}
	}
	return err
}

func (w *Workspace) writeAnswers(ctx context.Context, kept recovery.Kept, dead *deadRun) (err error) {
	dead.Journal.Entries = recovery.WithCalls(w.subject, dead.Journal.Entries, kept.Calls)
	if dead.restored, err = recovery.Restore(w.subject, w.state.current, kept, dead.Journal.Entries); err != nil {
		return err
	}
	if err := w.writeRepaired(ctx, dead.restored.State); err != nil {
		return err
	}
	if n := dead.restored.Created; n > 0 {
		w.output.note(hclog.Info, "the state now has %d objects that run %s created, with nothing sent to a device", n, dead.Journal.RunID)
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

// bind finds addresses for the answers that have none. Today's module and providers say what else a state needs of them.
func (w *Workspace) bind(ctx context.Context, calls []recovery.Call, dead *deadRun, out *workspace.Result) ([]recovery.Call, error) {
	bound := recovery.Bind(w.subject, calls, dead.Journal.Entries, nil, w.state.current)
	if len(recovery.Unbound(bound, w.state.current.Objects)) > 0 {
		defer w.dir.RemovePlans()
		err := w.planAfter(ctx, dead, out, func() error {
			plan, _, err := w.planner.save(ctx, engine.PlanOptions{SkipRefresh: true, Quiet: true})
			if err == nil {
				bound = recovery.Bind(w.subject, bound, dead.Journal.Entries, plan.changes, w.state.current)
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

// EndRepair deletes the dead run's journal and answers.
func (w *Workspace) EndRepair(ctx context.Context) error {
	w, _ = w.repairing(workspace.Spec{})
	return w.whileLocked(ctx, func(ctx context.Context) error {
		kept := w.answers()
		w.ledger.Journal, w.ledger.Unread = nil, w.calls.stillUnread()
		if err := w.ledger.save(ctx); err != nil {
			return err
		}
		w.tidy(kept.Delete(ctx))
		w.tidy(w.backend.Sweep(ctx))
		return nil
	})
}

// maxSetbacks is how often a recovery waits for an error of some class to pass. The dead run's input may name
// something that is gone for good, and -once makes only three attempts at an error of no known kind.
var maxSetbacks = map[failure.Class]int{failure.Transient: 3, failure.Unknown: 2}

// mustWait reports whether a step of a recovery is to be tried again by the next attempt.
func (w *Workspace) mustWait(ctx context.Context, err error) bool {
	switch code := failure.CodeOf(err); {
	case ctx.Err() != nil, len(w.hosting.damaged) > 0, code.IsOutage(), code == failure.BackendUnreachable, code == failure.LockHeld, code == failure.HostError:
		return true
	case w.ledger.Journal.RecoveryErrors >= maxSetbacks[code.Class()]:
		return false
	}
	w.ledger.Journal.RecoveryErrors++
	_ = w.ledger.save(ctx) // or else it is tried once more
	return true
}

// planAfter has plan work on the dead run's input, or else on today's, since the module may no longer take that.
// It returns an error if that is worth waiting for. Otherwise the recovery goes on without.
func (w *Workspace) planAfter(ctx context.Context, dead *deadRun, out *workspace.Result, plan func() error) (err error) {
	for _, spec := range []workspace.Spec{dead.then, dead.then, dead.today} { // twice, since an outage may end just after the first
		w.hosting.end()
		if err := w.render(ctx, spec, out); err != nil {
			return err
		}
		if err = plan(); err == nil || w.mustWait(ctx, err) {
			return err
		}
		// If no run could go on either, as in a long outage of the device, to wait costs nothing.
		w.hosting.end()
		stuck := w.render(ctx, dead.today, out)
		if stuck == nil {
			_, _, stuck = w.planner.save(ctx, engine.PlanOptions{})
		}
		if stuck != nil && failure.CodeOf(stuck).Class() != failure.Permanent {
			return err
		}
	}
	w.output.note(hclog.Warn, "the objects that are in doubt could not be looked for: %v", w.redactor.String(err.Error()))
	return nil
}

// deadRun is what is known of one, as recovery goes on.
type deadRun struct {
	recovery.FailedRun
	named       []state.Doubt  // by the run itself, if it outlived its Terraform
	then, today workspace.Spec // with its input, if that was kept, and with the newest
	restored    recovery.Restored
	sought      []recovery.Import // its creates whose objects were looked for in vain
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
	w.ledger.Orphans = recovery.WithGuesses(w.subject, recovery.Orphans(w.ledger.Orphans, dead.FailedRun, w.ledger.runID), dead.sought, dead.Journal.RunID, time.Now())
	w.ledger.Orphans = recovery.WithDoubts(w.ledger.Orphans, dead.FailedRun)
	return doubts, nil
}

// adoptInDoubt imports the objects that the dead run was creating, if they can be
// found. That one is absent is believed only once its API has had time to show it.
func (w *Workspace) adoptInDoubt(ctx context.Context, dead *deadRun, out *workspace.Result) error {
	if !w.terraform.Engine.Binary.AtLeast(importsSince) {
		return nil
	}
	aside, err := recovery.SetAside(w.state.current, recovery.InFlight(dead.Journal.Entries, w.state.current))
	if err == nil {
		err = w.writeRepaired(ctx, aside)
	}
	if err != nil {
		return err
	}
	before, shown := w.state.current, dead.Journal.Updated.Add(maxLag)
	early := time.Now().Before(shown)
	err = w.search(ctx, dead, out)
	if err == nil && early && slices.ContainsFunc(dead.sought, func(i recovery.Import) bool { return i.Absent && i.Sure || i.Lagging }) {
		wait.Sleep(ctx, min(time.Until(shown), maxLag)) // another host's clock may be ahead
		earlier := dead.sought
		err = w.search(ctx, dead, out)
		dead.sought = recovery.AsSureAs(earlier, dead.sought)
	}
	dead.Journal.Entries = recovery.AfterSearch(w.subject, dead.Journal.Entries, dead.sought, before, w.state.current, dead.Provisioned)
	back, unread := recovery.PutBack(w.state.current)
	if unread != nil {
		return unread
	}
	return cmp.Or(err, w.writeRepaired(ctx, back))
}

// search imports those that it finds just as they were planned, and notes the others in dead.sought.
func (w *Workspace) search(ctx context.Context, dead *deadRun, out *workspace.Result) error {
	dead.sought = nil
	inFlight := recovery.InFlight(dead.Journal.Entries, w.state.current)
	if len(inFlight) == 0 {
		return nil
	}
	defer w.dir.RemovePlans()
	var im *importer
	var plan *savedPlan
	err := w.planAfter(ctx, dead, out, func() (err error) {
		im = w.importer(recovery.Seeker{Rules: w.task.Adopt, InFlight: inFlight, State: w.state.current, Changed: w.renderedDigest() != dead.Journal.Rendered})
		plan, err = im.planAlone(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if plan != nil {
		_, result := w.terraform.Apply(ctx, plan.applyOptions())
		if err := w.state.reread(ctx); err != nil {
			return err
		}
		w.noteAdopted(plan, nil, out)
		if result != nil {
			return result
		}
	}
	dead.sought = recovery.Confirm(im.found, im.missed)
	return nil
}

// tidy reports a failure to delete what is no longer needed. That fails no run.
func (w *Workspace) tidy(err error) {
	if err != nil {
		w.output.log.Warn("what a run left behind could not be deleted", "error", err)
	}
}
