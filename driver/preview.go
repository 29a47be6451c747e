package driver

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// purpose is what a preview plans for.
type purpose struct{ destroy, upgrade, alone bool }

// Preview plans against a copy of the state, in a scratch folder. It takes no
// lock and writes to no backend, so it is safe beside a run.
func (d *Driver) Preview(ctx context.Context, in Input, destroy bool) (*state.Plan, error) {
	return d.masked(d.preview(ctx, workdir.Input(in), purpose{destroy: destroy}))
}

// PreviewUpgrade is Preview with the newest module and providers that the task allows.
func (d *Driver) PreviewUpgrade(ctx context.Context, in Input) (*state.Plan, error) {
	return d.masked(d.preview(ctx, workdir.Input(in), purpose{upgrade: true}))
}

// PreviewAlone plans against an empty state, and asks neither Consul nor a backend.
func (d *Driver) PreviewAlone(ctx context.Context, in Input) (*state.Plan, error) {
	return d.masked(d.preview(ctx, workdir.Input(in), purpose{alone: true}))
}

// recordsOf returns a task's folder and ledger.
func (d *Driver) recordsOf(ctx context.Context, task config.Task, to purpose) (dir workdir.Dir, ledger state.Ledger, err error) {
	if to.alone {
		return workdir.Of(d.cfg, task, d.engine.Binary), ledger, nil
	}
	if dir, err = d.dirOf(ctx, task); err == nil {
		ledger, err = d.ledgerStore(task, dir, nil).Load(ctx)
	}
	if err == nil && ledger.Mark == nil && task.RenamedFrom != "" { // its first run takes these over
		var former state.Ledger
		_, former, err = d.recordsOf(ctx, d.cfg.Former(task), to)
		ledger.Providers, ledger.Modules, ledger.TextVariables = former.Providers, former.Modules, former.TextVariables
	}
	return dir, ledger, err
}

func (d *Driver) masked(plan *state.Plan, err error) (*state.Plan, error) {
	if err != nil {
		return nil, d.redactor.Error(failure.From(err, failure.HostError))
	}
	return plan, nil
}

func (d *Driver) preview(ctx context.Context, in workdir.Input, to purpose) (*state.Plan, error) {
	dir, ledger, err := d.recordsOf(ctx, in.Task, to)
	if err != nil {
		return nil, err
	}
	scratch, remove, err := dir.Scratch()
	if err != nil {
		return nil, err
	}
	defer remove()
	pins := d.presence.pinsForRun(ledger, dir)
	if to.upgrade {
		pins = workdir.Pins{}
		if err := scratch.SetAside(); err != nil {
			return nil, err
		}
	}
	out := &output{log: d.log.With("task", in.Task.Name), redactor: d.redactor, toLog: d.cfg.Driver.Log}
	out.open(nil)
	defer out.close()

	var current statefile.State
	tf := d.terraform(in.Task, scratch, out, ctx.Done())
	providers := &hosting{
		shared: d.providers, task: in.Task, blocks: in.Providers, dir: scratch, terraform: tf, output: out,
		planOnly: true, hurry: ctx, state: func() statefile.State { return current },
	}
	tf.Env, tf.Providers = d.environment(scratch, in.Providers), providers.forCommand
	actual := backend.New(backend.Options{
		Settings: dir.Backend(), Workspace: in.Task.Name, Dir: in.Task.WorkingDir, Consul: d.states, Terraform: tf, Cipher: scratch.Cipher(tf),
	})

	attempt := func() (_ *savedPlan, err error) {
		defer providers.end()
		if !to.alone {
			if current, err = readForPreview(ctx, actual, scratch, tf, in, pins); err != nil {
				return nil, err
			}
		}
		if !to.alone && len(current.Objects) == 0 && in.Task.RenamedFrom != ledger.RenamedFrom && in.Task.RenamedFrom != "" {
			if current, err = d.formerState(ctx, in, scratch.Cipher(tf)); err != nil {
				return nil, err
			}
		}
		return planAgainst(ctx, current, scratch, planner{terraform: tf, redactor: d.redactor}, out, in, pins, to.destroy)
	}
	plan, err := attempt()
	if len(providers.damaged) > 0 {
		if err := providers.reinstall(ctx); err != nil {
			return nil, err
		}
		plan, err = attempt()
	}
	if err != nil {
		return nil, providers.explain(err)
	}
	if !current.Exists() && !to.alone {
		d.neighbours.warn(ctx, dir.Backend().Consul, in.Task.Name, out)
	}
	if !to.destroy {
		inherited := ledger.Inherited || ledger.Mark == nil && !files.Exists(dir.CopyFile())
		retyped := retypedVariables(ledger, current, in.Task, scratch)
		plan.WouldHold = holdIfUnchosen(d.subject(in.Task), in.Task, plan, scratch.Substitutes(pins.Modules), retyped, inherited)
	}
	return plan.forGuards(in.Task), nil
}

// planAgainst gives a scratch folder a local copy of a state, and plans there.
func planAgainst(ctx context.Context, current statefile.State, scratch workdir.Dir, planner planner, out *output, in workdir.Input, pins workdir.Pins, destroy bool) (*savedPlan, error) {
	settings := config.Backend{Type: "local"}
	scratch = scratch.WithBackend(settings)
	local := backend.NewLocal(backend.Options{Settings: settings, Workspace: in.Task.Name, Dir: scratch.Path()})
	if err := local.CreateWorkspace(ctx); err != nil {
		return nil, err
	}
	if _, err := scratch.Prepare(ctx, planner.terraform, local, in, pins); err != nil {
		return nil, err
	}
	planner.redactor.Add(scratch.Sensitive().VariableStrings()...)
	if current.Exists() {
		if err := files.Write(local.File, current.ForDisk()); err != nil {
			return nil, err
		}
	}
	plan, _, err := planner.save(ctx, engine.PlanOptions{Destroy: destroy})
	im := importer{seeker: recovery.Seeker{Rules: in.Task.Adopt, State: current}, planner: planner, dir: scratch, output: out}
	if err == nil && im.seeker.Seeks() {
		plan, err = im.extend(ctx, plan)
	}
	if err != nil {
		return nil, scratch.ExplainModule(err, in)
	}
	if plan.Versions, err = scratch.Installed(); err != nil {
		return nil, err
	}
	return plan, planner.describe(ctx, plan)
}

// readForPreview reads the task's real state, and creates no workspace for it.
func readForPreview(ctx context.Context, b backend.Backend, scratch workdir.Dir, tf *engine.Terraform, in workdir.Input, pins workdir.Pins) (statefile.State, error) {
	if !b.Direct() {
		if _, err := scratch.Prepare(ctx, tf, b, in, pins); err != nil {
			return statefile.State{}, err
		}
	}
	return readIfPresent(ctx, b, scratch)
}
