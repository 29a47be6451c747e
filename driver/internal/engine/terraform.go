package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine/launcher"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// DefaultGC is for Terraform's environment. It is short-lived, and would spend much of that life collecting garbage.
const DefaultGC = "GOGC=300"

// shortGrace is how long a short command has to end once it is interrupted.
const shortGrace = 2 * time.Second

// Terraform runs commands in one folder, one at a time. When a command's context
// ends, it is interrupted and waited for. Its error is a *failure.Error.
type Terraform struct {
	Engine *Engine
	Dir    string
	Env    []string  // of two values for a name, the later counts
	Output io.Writer // takes text that may hold secrets, from two goroutines
	Log    hclog.Logger
	Retry  config.Retry // for its rules on which errors pass

	Timeout time.Duration   // interrupts a command; 0 is none
	Grace   time.Duration   // from that interrupt to the kill
	Kill    context.Context // ends when an interrupted Terraform has had its time; nil for never
	Holder  *os.File        // if set, every process inherits a flock on it

	// Providers, if set, is asked before each command that would start providers.
	// Init is not such a command: told of running providers, it would install nothing.
	Providers func(context.Context) (Providers, error)
	// Ready, if set, is asked before each command that may write the state.
	Ready func(context.Context) error
	// Locking, if set, is called before each command that takes the backend's lock, and ended after it.
	Locking func() (ended func(recovery.CommandEnd))

	spent   time.Duration
	unclean bool
}

// Providers says how a command is to use its providers.
type Providers struct {
	Env         []string // tells it of those that are running already
	Parallelism int      // the most that they may be given; 0 for no limit
}

// Spent is the time that the commands have taken so far.
func (t *Terraform) Spent() time.Duration { return t.spent }

// EndedUncleanly reports whether an init, plan or apply has died, or has failed to release the backend's lock.
func (t *Terraform) EndedUncleanly() bool { return t.unclean }

// libraryCall is one call of terraform-exec, which starts one process.
type libraryCall func(context.Context, *tfexec.Terraform) error

// longCommand is init, plan or apply: it may take long, its output is the run's,
// and the operator's TF_VAR_*, TF_LOG* and TF_CLI_ARGS* are meant for it.
type longCommand struct {
	name        string
	dir         string
	env         []string // on top of Terraform.Env
	flag        string   // one that terraform-exec does not know; may be empty
	parallelism int      // as its flag says; 0 if it has none
	isJSON      bool
	quiet       bool                     // its output is not the run's
	onStep      func(state.JournalEntry) // may be nil
	events      *Events                  // may be nil
	call        func(ctx context.Context, tf *tfexec.Terraform, stdout io.Writer) error
}

// usesState reports whether the command locks the state and runs providers.
func (c longCommand) usesState() bool { return c.name == "plan" || c.name == "apply" }

func (t *Terraform) ready(ctx context.Context) error {
	if t.Ready == nil {
		return nil
	}
	return t.Ready(ctx)
}

func (t *Terraform) locking() (ended func(recovery.CommandEnd)) {
	if t.Locking == nil {
		return func(recovery.CommandEnd) {}
	}
	return t.Locking()
}

// runLong returns what the command reported, and a failure unless it succeeded.
func (t *Terraform) runLong(ctx context.Context, c longCommand) (report Report, err error) {
	err = pastClashes(ctx, func() error {
		report, err = t.tryLong(ctx, c)
		return err
	})
	return report, err
}

func (t *Terraform) tryLong(ctx context.Context, c longCommand) (Report, error) {
	ctx, kill, stop := t.withTimeout(ctx)
	defer stop()
	if err := t.ready(ctx); err != nil {
		return Report{}, err
	}
	output := &outputParser{output: t.Output, isJSON: c.isJSON, onStep: c.onStep}
	if c.quiet {
		output.output = io.Discard
	}
	stdout := &LineWriter{Line: output.stdoutLine}
	p := t.launch(launcher.Spec{Dir: c.dir, Env: slices.Concat(t.Env, c.env), Omit: unaskedFlagsAt(c.parallelism), Extra: c.flag}, kill, output.stderrLine)
	var err error
	endEvents := func() {}
	if c.events != nil {
		if p.spec.Stdout, endEvents, err = c.events.open(stdout); err != nil {
			return Report{}, failure.From(err, failure.HostError)
		}
	}
	ended := func(recovery.CommandEnd) {}
	if c.usesState() {
		ended = t.locking()
	}
	err = t.run(ctx, p, stdout, func(ctx context.Context, tf *tfexec.Terraform) error { return c.call(ctx, tf, stdout) })
	endEvents()
	stdout.Flush()

	report := output.report
	report.Parallelism = c.parallelism
	report.Served, report.Failed = slices.Collect(maps.Keys(output.served)), slices.Collect(maps.Values(output.inCall))
	end := output.end(err)
	report.Killed, t.unclean = end.Killed, t.unclean || end.IsUnclean()
	ended(end)
	if err == nil && !report.Interrupted {
		return report, nil
	}
	report.Failures = t.classify(output.diagnostics, output.stderr.String(), !c.usesState())
	name := t.Engine.Binary.Name
	switch exit, exited := errors.AsType[*exitError](err); {
	case ctx.Err() != nil:
		report.Interrupted = true
		return report, failure.From(context.Cause(ctx), failure.Interrupted)
	case report.Interrupted:
		return report, failure.New(failure.Interrupted, "%s was interrupted from outside", name)
	case !exited:
		return report, failure.New(failure.HostError, "starting %s: %v", name, err)
	case exit.killed:
		return report, failure.New(failure.Interrupted, "%s crashed or was killed from outside, perhaps for lack of memory", name).With("%v", exit)
	case len(report.Failures) == 0:
		return report, failure.New(failure.ApplyFailed, "%s %s failed without saying why: %v", name, c.name, err)
	}
	return report, failure.Combine(report.Failures)
}

// runWithProviders is runShort for a command that would start providers.
func (t *Terraform) runWithProviders(ctx context.Context, call libraryCall) error {
	providers, err := t.providers(ctx)
	if err != nil {
		return err
	}
	return t.runShortAs(ctx, shortCommand{hasProviders: true, env: providers.Env}, call)
}

func (t *Terraform) providers(ctx context.Context) (Providers, error) {
	if t.Providers == nil {
		return Providers{}, nil
	}
	return t.Providers(ctx)
}

// shortCommand is any but a longCommand. What it prints may be a whole state or plan, and goes only to the caller.
type shortCommand struct {
	hasProviders bool
	locks        bool
	env          []string // on top of Terraform.Env
}

// runShort runs a command that needs neither providers nor the backend's lock.
func (t *Terraform) runShort(ctx context.Context, call libraryCall) error {
	return t.runShortAs(ctx, shortCommand{}, call)
}

// runLocking is runShort for a command that takes the backend's lock.
func (t *Terraform) runLocking(ctx context.Context, call libraryCall) error {
	return t.runShortAs(ctx, shortCommand{locks: true}, call)
}

func (t *Terraform) runShortAs(ctx context.Context, c shortCommand, call libraryCall) error {
	return pastClashes(ctx, func() error { return t.tryShort(ctx, c, call) })
}

func (t *Terraform) tryShort(ctx context.Context, c shortCommand, call libraryCall) error {
	ctx, _, stop := t.withTimeout(ctx)
	defer stop()
	graceOver, endGrace := wait.Linger(ctx, shortGrace)
	defer endGrace()
	output := &outputParser{output: io.Discard}
	env := append(slices.DeleteFunc(slices.Clone(t.Env), onlyForLongCommands), c.env...)
	p := t.launch(launcher.Spec{Dir: t.Dir, Env: env}, graceOver.Done(), output.stderrLine)
	ended := func(recovery.CommandEnd) {}
	if c.locks {
		if err := t.ready(ctx); err != nil {
			return err
		}
		ended = t.locking()
	}
	err := t.run(ctx, p, nil, call)
	ended(output.end(err))
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return failure.From(context.Cause(ctx), failure.Interrupted)
	}
	text := fmt.Sprintf("%v\n%s", err, output.stderr.String())
	return failure.Combine(t.classify(nil, strings.Replace(text, "Error: ", "\nError: ", 1), !c.hasProviders))
}

// onlyForLongCommands reports whether an entry of the environment is one that a
// short command has no use for, or would be upset by: `show` takes no -parallelism.
func onlyForLongCommands(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	// OpenTofu's encryption may take its key from a variable.
	if name == "TF_IN_AUTOMATION" || name == "TF_DISABLE_PLUGIN_TLS" || strings.HasPrefix(name, "TF_VAR_") {
		return false
	}
	return len(tfexec.ProhibitedEnv(map[string]string{name: ""})) > 0
}

func (t *Terraform) launch(spec launcher.Spec, kill <-chan struct{}, stderr func(string)) launch {
	spec.Binary = t.Engine.Binary.Path
	return launch{spec: spec, holder: t.Holder, kill: kill, stderr: stderr, log: t.Log, name: t.Engine.Binary.Name}
}

func (t *Terraform) run(ctx context.Context, p launch, stdout io.Writer, call libraryCall) error {
	begun := time.Now()
	defer func() { t.spent += time.Since(begun) }()
	return p.supervise(ctx, func(env map[string]string, stderr io.Writer) error {
		return t.Engine.clients.use(env, stdout, stderr, call)
	})
}

func (t *Terraform) kill() context.Context { return cmp.Or(t.Kill, context.Background()) }

// withTimeout applies Timeout, which interrupts and then kills as a stop does.
func (t *Terraform) withTimeout(ctx context.Context) (_ context.Context, kill <-chan struct{}, stop func()) {
	if t.Timeout == 0 {
		return ctx, t.kill().Done(), func() {}
	}
	late := failure.New(failure.TimedOut, "%s ran for longer than the task's timeout of %s", t.Engine.Binary.Name, t.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, t.Timeout, late)
	over, end := context.WithTimeout(t.kill(), t.Timeout+t.Grace)
	return ctx, over.Done(), func() { cancel(); end() }
}

// classify turns every error that was reported into a failure. Secrets are
// masked first, since one that is cut short could not be found afterwards.
func (t *Terraform) classify(diagnostics []failure.Diagnostic, stderr string, noProvider bool) []*failure.Error {
	stderr = strings.TrimSpace(stderr)
	diagnostics = slices.Concat(diagnostics, failure.ParseText(stderr))
	if len(diagnostics) == 0 && stderr != "" {
		summary, detail, _ := strings.Cut(strings.TrimPrefix(stderr, "exit status 1\n"), "\n")
		diagnostics = append(diagnostics, failure.Diagnostic{Summary: summary, Detail: detail})
	}
	for i := range diagnostics {
		diagnostics[i].NoProvider = noProvider
	}
	return t.Classify(diagnostics)
}

// Classify turns errors into failures, with their secrets masked.
func (t *Terraform) Classify(diagnostics []failure.Diagnostic) []*failure.Error {
	classifier, redactor := failure.NewClassifier(t.Retry.On, t.Retry.Never), t.Engine.options.Redactor
	var failures []*failure.Error
	for _, d := range diagnostics {
		d.Summary, d.Detail = redactor.String(d.Summary), redactor.String(d.Detail)
		failures = append(failures, classifier.Classify(d))
	}
	return failures
}
