package driver

import (
	"context"
	"io"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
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
	output *output

	// These are set by Open.
	scratch  workdir.Dir
	remove   func()
	pins     workdir.Pins
	planner  planner
	hosting  *hosting
	current  statefile.State
	orphans  map[string]state.Orphan
	tasks    workspace.Tasks
	rendered workspace.Spec
	saved    *savedPlan
}

// Preview returns one for a task, which must be closed. With alone, it has an empty
// state, and asks neither Consul nor a backend. output, if set, gets what Terraform prints.
func (d *Driver) Preview(task config.Task, alone bool, w io.Writer) *Preview {
	out := &output{log: d.log.With("task", task.Name), redactor: d.redactor, toLog: d.cfg.Driver.Log}
	out.open(w)
	return &Preview{driver: d, task: task, alone: alone, output: out}
}

// Open makes the copy.
func (p *Preview) Open(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions) (facts workspace.Facts, _ workspace.Result, _ error) {
	d := p.driver
	p.tasks = o.Tasks
	dir, ledger, err := p.records(ctx, p.task)
	if err == nil && !p.alone {
		err = d.inheritVersions(ctx, &ledger, o.Elders)
	}
	if err == nil {
		p.scratch, p.remove, err = dir.Scratch()
	}
	p.pins = d.presence.pinsForRun(ledger, dir)
	if err == nil && o.Upgrade != nil {
		p.pins, err = pinsOfUpgrade(o.Upgrade), p.scratch.SetAside()
	}
	if err != nil {
		return facts, workspace.Result{}, p.masked(err)
	}
	tf := d.terraform(p.task, p.scratch, p.output, ctx.Done())
	p.planner = planner{terraform: tf, modules: p.scratch.Tree, redactor: d.redactor, outputsKept: ledger.OutputsKept}
	p.hosting = &hosting{
		shared: d.providers, task: p.task, blocks: spec.Providers, dir: p.scratch, terraform: tf, output: p.output,
		planOnly: true, hurry: ctx, state: func() statefile.State { return p.current },
	}
	tf.Env, tf.Providers = d.environment(p.scratch, spec.Providers), p.hosting.forCommand

	err = p.step(ctx, func() error {
		conflict, err := p.chooseState(ctx, spec, o, dir, ledger)
		if err != nil {
			return err
		}
		if err := p.render(ctx, spec); err != nil {
			return err
		}
		versions, err := p.scratch.Installed()
		facts = factsOfFolder(d.subject(p.task), p.scratch, versions, p.scratch.Substitutes(p.pins.Modules))
		facts.Conflict = d.redactor.Error(conflict)
		return err
	})
	facts.Inherited = ledger.Inherited || ledger.LastSeen == nil && !files.Exists(dir.CopyFile())
	facts.Empty, facts.Twins = len(p.current.Objects) == 0, len(p.current.Twins()) > 0
	p.orphans = ledger.Orphans
	facts.InDoubt = d.redactor.Error(recovery.AskAboutDoubts(d.subject(p.task), p.orphans, p.current))
	facts.DeadRun = ledger.Journal != nil || len(ledger.FollowUp.Actions) > 0
	policy := recovery.TaintPolicy{OnTainted: p.task.OnTainted, RetryMax: p.task.Retry.Max, InputDigest: o.InputDigest}
	facts.Tainted = d.redactor.Error(recovery.JudgeTaints(d.subject(p.task), policy, ledger.Taints, p.current, time.Now()).Hold)
	facts.Retyped = retypedVariables(ledger, p.current, p.task, p.scratch)
	return facts, workspace.Result{}, err
}

// records returns a task's folder and ledger.
func (p *Preview) records(ctx context.Context, task config.Task) (dir workdir.Dir, ledger state.Ledger, err error) {
	d := p.driver
	if p.alone {
		return workdir.Of(d.cfg, task, d.engine.Binary), ledger, nil
	}
	if dir, err = d.dirOf(ctx, task); err == nil {
		ledger, err = d.ledgerStore(task, dir, nil).Load(ctx)
	}
	if err == nil && ledger.LastSeen == nil && task.RenamedFrom != "" { // its first run takes these over
		var former state.Ledger
		_, former, err = p.records(ctx, d.cfg.BeforeRename(task))
		ledger.Providers, ledger.Modules, ledger.TextVariables = former.Providers, former.Modules, former.TextVariables
	}
	return dir, ledger, err
}

// readState reads the task's real state, and creates no workspace for it.
func (p *Preview) readState(ctx context.Context, spec workspace.Spec, ledger state.Ledger) (err error) {
	d, tf := p.driver, p.planner.terraform
	actual := d.backendOf(p.task, p.scratch, tf)
	if !actual.Direct() {
		if _, err := p.scratch.Prepare(ctx, tf, actual, spec, p.pins); err != nil {
			return err
		}
	}
	if p.current, err = readIfPresent(ctx, actual, p.scratch); err != nil {
		return err
	}
	if from := p.task.RenamedFrom; len(p.current.Objects) == 0 && from != "" && from != ledger.RenamedFrom {
		p.current, err = d.formerState(ctx, spec, p.scratch.Cipher(tf))
	}
	if err == nil && !p.current.Exists() {
		d.neighbours.warn(ctx, p.scratch.Backend().Consul, p.task.Name, p.output)
	}
	return err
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
	if _, err := p.scratch.WithBackend(settings).Prepare(ctx, p.planner.terraform, local, spec, p.pins); err != nil {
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
		p.hosting.end()
		if err := p.render(ctx, spec); err != nil {
			return err
		}
		p.saved, _, err = p.planner.save(ctx, planOptions(o, purpose))
		im := importer{seeker: recovery.Seeker{Rules: p.task.Adopt, Orphans: p.orphans, State: p.current}, planner: p.planner, dir: p.scratch, output: p.output}
		im.claimant = claimant{driver: p.driver, task: p.task, tasks: p.tasks}
		if err == nil && purpose == workspace.ToApply && im.seeker.Seeks() {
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
	_, withheld := recovery.Withhold(p.saved.changes, recovery.InDoubt(p.orphans, p.current), nil)
	return p.saved.forGuards(p.task), workspace.Result{Withheld: withheld}, nil
}

// Describe returns the latest plan with its text.
func (p *Preview) Describe(ctx context.Context) (*state.Plan, workspace.Result, error) {
	err := p.planner.describe(ctx, p.saved)
	return p.withOutputs(p.saved.Plan), workspace.Result{}, p.masked(err)
}

// Close removes the copy.
func (p *Preview) Close() {
	if p.hosting != nil {
		p.hosting.end()
	}
	if p.remove != nil {
		p.remove()
	}
	p.output.close()
}

// step runs work, and again if a provider has to be installed anew.
func (p *Preview) step(ctx context.Context, work func() error) error {
	err := work()
	if len(p.hosting.damaged) > 0 {
		p.rendered.Data = nil
		if err = p.hosting.reinstall(ctx); err == nil {
			err = work()
		}
	}
	if err != nil {
		p.hosting.end()
	}
	return p.masked(p.hosting.explain(err))
}

func (p *Preview) masked(err error) error {
	if err == nil {
		return nil
	}
	return p.driver.redactor.Error(failure.From(err, failure.HostError))
}
