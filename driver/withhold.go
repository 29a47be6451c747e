package driver

import (
	"context"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// inDoubt returns the addresses at which the device may have an object that the state lacks.
func (w *Workspace) inDoubt() []string {
	return recovery.InDoubt(w.ledger.Orphans, w.state.current)
}

// askAboutDoubts returns the question about the creates in doubt, or nil.
func (w *Workspace) askAboutDoubts() *failure.Error {
	return w.redactor.Error(recovery.AskAboutDoubts(w.subject, w.ledger.Orphans, w.state.current))
}

// Settle ends the question about the creates in doubt if confirm agrees, which is not called if there is none. It touches no device.
func (w *Workspace) Settle(ctx context.Context, c Command, confirm func(question *failure.Error) (agreed bool, err error)) error {
	return w.forCommand(ctx, c, func(ctx context.Context) error {
		if err := w.readForCommand(ctx, c); err != nil {
			return err
		}
		if err := w.refuseIfUnrecovered(); err != nil {
			return err
		}
		question := w.askAboutDoubts()
		if question == nil {
			return nil
		}
		if agreed, err := confirm(question); err != nil || !agreed {
			return err
		}
		w.ledger.Orphans = recovery.WithoutDoubts(w.ledger.Orphans)
		return w.ledger.save(ctx)
	})
}

// withhold returns a plan like whole, but without the creates in doubt and what has to wait for them.
func (w *Workspace) withhold(ctx context.Context, whole *planfile.Plan, out *workspace.Result) (*planfile.Plan, error) {
	resources, doubted := w.dir.Resources(), recovery.Unrepeatable(w.ledger.Orphans, w.state.current, whole.ResourceChanges)
	going, waiting := recovery.Withhold(whole.ResourceChanges, doubted, resources)
	if len(waiting) == 0 {
		return whole, nil
	}
	w.output.Note(hclog.Warn, "%d changes wait for an answer about the creates in doubt, and %d go on", len(waiting), len(going))
	nothing := &planfile.Plan{Withheld: slices.Concat(waiting, going), Empty: true}
	if len(going) == 0 {
		return nothing, nil
	}
	options := whole.Options
	options.Targets = slices.Clone(going)
	for _, step := range whole.Steps {
		if step.From != "" { // Terraform refuses to leave a move out
			options.Targets = append(options.Targets, step.From, step.Address)
		}
	}
	rest, err := w.planner.SaveForApply(ctx, options, out)
	if err == nil {
		rest, err = w.withImports(ctx, rest, out)
	}
	if err != nil {
		return nil, err
	}
	if _, drawnIn := recovery.Withhold(rest.ResourceChanges, doubted, resources); len(drawnIn) > 0 {
		return nothing, nil
	}
	rest.StandInFor(whole, waiting)
	return rest, nil
}
