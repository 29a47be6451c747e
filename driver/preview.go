package driver

import (
	"context"
	"io"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/claims"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Preview is a scratch copy of a task's folder and state. It plans as a Workspace does, but
// takes no lock and writes to no backend, so it is safe beside a run.
type Preview struct {
	driver *Driver
	task   config.Task
	alone  bool
	output *runoutput.Writer

	// These are set by Open.
	scratch  workdir.Dir
	remove   func()
	pins     workdir.Pins
	planner  planfile.Planner
	hosting  *hosting.Run
	current  statefile.State
	orphans  map[string]state.Orphan
	tasks    workspace.Tasks
	rendered workspace.Spec

	isLost      bool // current is the copy that a run would write back
	isInherited bool // current is new to the task

	saved *planfile.Plan // the latest
}

// Preview returns a task's Preview, which must be closed. With alone, it has an empty
// state, and asks neither Consul nor a backend. w, if set, gets what Terraform prints.
func (d *Driver) Preview(task config.Task, alone bool, w io.Writer) *Preview {
	out := runoutput.New(d.log.With("task", task.Name), d.redactor, runoutput.Destinations{Writer: w, ToLog: d.cfg.Driver.Log})
	return &Preview{driver: d, task: task, alone: alone, output: out}
}

// Open makes the scratch copy, and says what it has found.
func (p *Preview) Open(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions) (facts workspace.Facts, _ workspace.Result, _ error) {
	d := p.driver
	p.tasks = o.Tasks
	dir, ledger, err := p.dirAndLedger(ctx, p.task)
	if err == nil && !p.alone {
		err = d.inheritVersions(ctx, &ledger, o.Elders)
	}
	if err == nil {
		p.scratch, p.remove, err = dir.Scratch()
	}
	p.pins = d.pinsForRun(ledger, dir)
	if err == nil && o.Upgrade != nil {
		p.pins, err = pinsOfUpgrade(o.Upgrade), p.scratch.SetVersionsAside()
	}
	if err != nil {
		return facts, workspace.Result{}, p.masked(err)
	}
	tf := d.locator.Terraform(ctx, p.task, p.scratch, p.output)
	p.planner = planfile.Planner{Terraform: tf, Modules: p.scratch.Tree, Redactor: d.redactor, OutputsKept: ledger.OutputsKept}
	p.hosting = &hosting.Run{
		Shared: d.providers, Task: p.task, Blocks: spec.Providers, Dir: p.scratch, Terraform: tf, Output: p.output,
		PlanOnly: true, Hurry: ctx, State: func() statefile.State { return p.current },
	}
	tf.Env, tf.Providers = d.locator.Environment(p.scratch, spec.Providers), p.hosting.ForCommand

	err = p.step(ctx, func() error {
		conflict, err := p.chooseState(ctx, spec, o, dir, ledger)
		if err != nil {
			return err
		}
		if err := p.render(ctx, spec); err != nil {
			return err
		}
		versions, err := p.scratch.Installed()
		facts = factsOfFolder(d.subject(p.task.Name), p.scratch, versions, p.scratch.Substitutes(p.pins.Modules))
		facts.Conflict = d.redactor.Error(conflict)
		return err
	})
	p.orphans = ledger.Orphans
	facts = d.withStateFacts(facts, p.task, p.scratch, ledger, p.current, o.InputDigest)
	facts.Inherited = ledger.Inherited || p.isInherited
	facts.Restored = p.isLost || !ledger.Restored.IsZero()
	facts.DeadRun = ledger.Journal != nil || len(ledger.FollowUp.Actions) > 0
	return facts, workspace.Result{}, err
}

// render readies the scratch folder, with a local copy of the state.
func (p *Preview) render(ctx context.Context, spec workspace.Spec) error {
	if isSameInput(p.rendered, spec) {
		return nil
	}
	settings := config.Backend{Type: "local"}
	local := backend.NewLocal(backend.Options{Settings: settings, Workspace: p.task.Name, Dir: p.scratch.Path()})
	if err := local.CreateWorkspace(ctx); err != nil {
		return err
	}
	if _, err := p.scratch.WithBackend(settings).Prepare(ctx, p.planner.Terraform, local, spec, p.pins); err != nil {
		return err
	}
	if err := p.showOutputTypes(); err != nil {
		return err
	}
	p.rendered = spec
	p.driver.redactor.Add(p.scratch.Sensitive().VariableStrings()...)
	if !p.current.Exists() {
		return nil
	}
	return files.Write(local.File, p.current.ForDisk())
}

// Plan makes a plan, whose Text is not filled in.
func (p *Preview) Plan(ctx context.Context, spec workspace.Spec, o workspace.Options, purpose workspace.Purpose) (*state.Plan, workspace.Result, error) {
	var out workspace.Result
	err := p.step(ctx, func() (err error) {
		p.hosting.End()
		if err := p.render(ctx, spec); err != nil {
			return err
		}
		p.saved, _, err = p.planner.Save(ctx, planOptions(o, purpose))
		im := importer{finder: recovery.ImportFinder{Rules: p.task.Adopt, Orphans: p.orphans, State: p.current}, planner: p.planner, dir: p.scratch, output: p.output}
		im.checker = claims.Checker{Cache: p.driver.otherStates, Task: p.task, Tasks: p.tasks}
		if err == nil && purpose == workspace.ToApply && im.finder.MayImport() {
			p.saved, err = im.extend(ctx, p.saved, &out)
		}
		if err != nil {
			return p.scratch.ExplainModule(err, spec)
		}
		p.saved.Versions, err = p.scratch.Installed()
		return err
	})
	if err != nil {
		return nil, out, explainUnknown(err, spec.Dependencies)
	}
	_, withheld := recovery.Withhold(p.saved.ResourceChanges, recovery.Unrepeatable(p.orphans, p.current, p.saved.ResourceChanges), nil)
	return p.saved.ForGuards(p.task), workspace.Result{Withheld: withheld}, nil
}

// Describe returns the latest plan with its text.
func (p *Preview) Describe(ctx context.Context) (*state.Plan, workspace.Result, error) {
	err := p.planner.Describe(ctx, p.saved)
	return p.withOutputs(p.saved.Plan), workspace.Result{}, p.masked(err)
}

// Close removes the copy.
func (p *Preview) Close() {
	if p.hosting != nil {
		p.hosting.End()
	}
	if p.remove != nil {
		p.remove()
	}
	p.output.Close()
}

// step runs work, and again if a provider has to be installed anew.
func (p *Preview) step(ctx context.Context, work func() error) error {
	err := work()
	if p.hosting.IsDamaged() {
		p.rendered.Data = nil
		if err = p.hosting.Reinstall(ctx); err == nil {
			err = work()
		}
	}
	if err != nil {
		p.hosting.End()
	}
	return p.masked(p.hosting.Explain(err))
}

func (p *Preview) masked(err error) error {
	if err == nil {
		return nil
	}
	return p.driver.redactor.Error(failure.From(err, failure.HostError))
}
