package driver

import (
	"context"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Command is a person's own Terraform command.
type Command struct {
	Args      []string
	Providers []config.Provider
	// Snapshot is asked only if the folder has to be rendered first.
	Snapshot       func() (snapshot.Snapshot, error)
	Dependencies   func(context.Context) (workspace.Outputs, error) // asked with Snapshot, if the module takes them
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// forCommand is whileLocked for a person's command, whose providers are not hosted.
func (w *Workspace) forCommand(ctx context.Context, c Command, work func(context.Context) error) error {
	w.terraform.Env = w.driver.locator.Environment(w.dir, c.Providers)
	return w.whileLocked(ctx, work)
}

// Exec runs a command in the task's folder, and returns its exit code. Terraform
// stays in the caller's process group, so that it can use the terminal.
func (w *Workspace) Exec(ctx context.Context, c Command) (code int, err error) {
	err = w.forCommand(ctx, c, func(ctx context.Context) (err error) {
		code, err = w.exec(ctx, c)
		return err
	})
	return code, err
}

// commandsWithInput are those of Terraform's that work out what the module makes of its variables.
var commandsWithInput = []string{"plan", "apply", "import", "refresh", "console"}

var upgradeFlag = regexp.MustCompile(`^--?upgrade(=(1|t|T|true|TRUE|True))?$`)

// exec runs a person's command. It recovers nothing: they may be here to do that. It only refuses
// to apply or destroy from a state that may lack objects, which would be made twice or left behind.
func (w *Workspace) exec(ctx context.Context, c Command) (code int, err error) {
	ledgerErr := w.ledger.load(ctx) // a person is not kept out for that
	command := ""
	if i := slices.IndexFunc(c.Args, func(arg string) bool { return !strings.HasPrefix(arg, "-") }); i >= 0 { // after any -chdir=DIR
		command = c.Args[i]
	}
	changesDevice := command == "apply" || command == "destroy"
	if unrecovered := w.refuseIfUnrecovered(); unrecovered != nil && changesDevice {
		return 0, unrecovered
	} else if unrecovered != nil {
		w.output.Log.Warn(unrecovered.Error())
	}
	prepare := w.initForCommand
	if !w.dir.HadRun(w.ledger.LastRun) && slices.Contains(commandsWithInput, command) { // so its instances may be long gone
		prepare = w.renderForCommand
	}
	// A person's own init may be just what mends Lockstep's.
	if err := prepare(ctx, c); err != nil && (command != "init" || !w.dir.Rendered()) {
		return 0, err
	}
	upgrades := command == "init" && slices.ContainsFunc(c.Args, upgradeFlag.MatchString)
	if substitutes := w.dir.Substitutes(w.ledger.Modules); len(substitutes) > 0 && !upgrades {
		w.output.Log.Warn("the module that the task last ran with can't be had, and this command uses another", "reason", substitutes[0])
	}
	setsUp := command == "init" || command == "workspace"
	if !setsUp {
		present := w.state.addToHistory(ctx)
		if question := w.redactor.Error(recovery.AskAboutDoubts(w.subject, w.ledger.Orphans, present)); question != nil && changesDevice {
			return 0, question
		}
	}
	code, err = w.terraform.Interactive(ctx, c.Args, c.Stdin, c.Stdout, c.Stderr)
	w.dir.SecureErrored()
	if setsUp {
		_ = w.dir.ForgetInit() // it may have undone Lockstep's own
	} else {
		w.noteResult(context.WithoutCancel(ctx), ledgerErr == nil)
	}
	if upgrades && code == 0 && err == nil && ledgerErr == nil {
		err = w.acceptUpgrade(ctx)
	}
	return code, err
}

// refuseIfUnrecovered fails while the state may lack what a dead run has done.
func (w *Workspace) refuseIfUnrecovered() error {
	journal := w.ledger.Journal
	if journal == nil {
		return nil
	}
	return failure.New(failure.Interrupted, "run %s was cut short, and the state may lack objects that it has made", journal.RunID).
		Advise("Let the task's next run recover that first: `lockstep task run %s`, or `lockstep start -once`.", w.task.Name)
}

// readForCommand reads the ledger and the state, and judges neither.
func (w *Workspace) readForCommand(ctx context.Context, c Command) error {
	if err := w.ledger.load(ctx); err != nil {
		return err
	}
	if !w.backend.Direct() {
		if err := w.initForCommand(ctx, c); err != nil {
			return err
		}
	}
	return w.state.read(ctx)
}

// noteResult keeps the state that a person's command has left.
func (w *Workspace) noteResult(ctx context.Context, hasLedger bool) {
	written := w.state.addToHistory(ctx)
	if !hasLedger {
		return
	}
	if err := w.state.noteManualWrite(ctx, written); err != nil {
		w.output.Log.Warn("the private copy of the state could not be brought up to date", "error", err)
	}
}

// initForCommand readies the folder for a command, and neither judges the state nor recovers a dead run.
func (w *Workspace) initForCommand(ctx context.Context, c Command) error {
	in := workspace.Spec{Task: w.task, Providers: c.Providers}
	if _, err := w.dir.DropUnpinned(ctx, pinsOf(w.ledger.Ledger)); err != nil {
		return err
	}
	if w.dir.Initialised(in) {
		if done, err := w.dir.RefreshProviders(in); done {
			return err
		}
	}
	return w.renderForCommand(ctx, c)
}

// renderForCommand is initForCommand with the data that Consul has now.
func (w *Workspace) renderForCommand(ctx context.Context, c Command) error {
	in, pins := workspace.Spec{Task: w.task, Providers: c.Providers}, pinsOf(w.ledger.Ledger)
	data, err := c.Snapshot()
	if err != nil {
		return err
	}
	in.Data = &data
	if w.backend.Direct() {
		if err := backend.EnsureWorkspace(ctx, w.backend); err != nil {
			return err
		}
	}
	if _, err := w.dir.Prepare(ctx, w.terraform, w.backend, in, pins); err != nil || c.Dependencies == nil || !w.dir.TakesOutputs(w.dir.Declared()) {
		return err
	}
	if in.Dependencies, err = c.Dependencies(ctx); err == nil {
		_, err = w.dir.Prepare(ctx, w.terraform, w.backend, in, pins)
	}
	return err
}
