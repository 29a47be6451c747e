package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// Open reads the ledger and the state, readies the folder, and says what it has found. It changes no resource.
// If the state is not the one to go on from, the error is state_conflict.
func (w *Workspace) Open(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions) (facts workspace.Facts, _ workspace.Result, _ error) {
	w.useProviders(spec.Providers)
	w.dropPlan()
	w.opened = workspace.Facts{}
	var naming workspace.Result
	err := w.whileLocked(ctx, func(ctx context.Context) (err error) {
		if err := w.loadLedger(ctx); err != nil {
			return err
		}
		if naming.ConflictSettled, err = w.claimName(ctx, o); err != nil {
			return err
		}
		facts, err = w.completeRename(ctx, spec, o, &naming)
		return err
	})
	if err != nil || facts.DeadRun {
		return facts, naming, err
	}
	out, err := w.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		if facts, err = w.open(ctx, spec, o, out); err != nil || facts.DeadRun {
			return err
		}
		facts = w.driver.withStateFacts(facts, w.task, w.dir, w.ledger.Ledger, w.state.current, o.InputDigest)
		w.ledger.TextVariables = len(facts.Retyped) == 0
		facts.Inherited, facts.Objects, facts.Doubted = w.ledger.Inherited, len(w.state.current.Objects), w.inDoubt()
		facts.IsDaemon = w.driver.daemonID != ""
		facts.OtherDaemon, err = w.otherDaemon(ctx)
		return err
	})
	out.Versions, w.opened = facts.Versions, facts
	return facts, naming.Add(out), err
}

// open is Open once the ledger is loaded, but finds only the facts that a repair needs.
func (w *Workspace) open(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions, out *workspace.Result) (facts workspace.Facts, err error) {
	w.inputDigest, w.rendered, w.tasks = o.InputDigest, spec, o.Tasks
	if o.Choice != state.Fresh {
		if facts.AwaitsCopy, err = w.writeBack(ctx, o.Known); err != nil {
			return facts, err
		}
	}
	if err := w.driver.inheritVersions(ctx, &w.ledger.Ledger, o.Elders); err != nil {
		return facts, err
	}
	// Init would make a missing state and hide that it was lost, so the state is
	// read first wherever that can be done.
	if w.backend.Direct() {
		if err := w.loadState(ctx, o); err != nil {
			return facts, err
		}
	}
	// Init takes the backend's lock to create the workspace.
	if err := w.retryPastDeadLock(ctx, func() error { return w.prepareForUpgrade(ctx, spec, o.Upgrade, out) }); err != nil {
		return facts, err
	}
	versions, err := w.installed(o.Upgrade)
	if err != nil {
		return facts, err
	}
	if err := w.settleState(ctx, o, out); err != nil {
		return facts, err
	}

	w.recent.Load(w.ledger.Unread, w.state.current)
	facts = factsOfFolder(w.subject, w.dir, versions, w.substitutes)
	facts.Restored = !w.ledger.Restored.IsZero()
	facts.DeadRun = w.ledger.Journal != nil // of a run that died, or could not clear up after its Terraform
	return facts, nil
}

// settleState makes the backend's state the one to go on from, in an initialised folder.
func (w *Workspace) settleState(ctx context.Context, o workspace.OpenOptions, out *workspace.Result) error {
	if !w.backend.Direct() {
		if err := w.releaseDeadLock(ctx); err != nil {
			return err
		}
		if err := w.loadState(ctx, o); err != nil {
			return err
		}
	}
	chosen, err := w.state.settle(ctx)
	out.ConflictSettled = out.ConflictSettled || chosen
	if err == nil {
		out.Settled = append(out.Settled, recovery.Imported(w.subject, w.ledger.Orphans, w.state.current)...)
	}
	return err
}

// render prepares the folder, unless it has this very spec already.
func (w *Workspace) render(ctx context.Context, spec workspace.Spec, out *workspace.Result) error {
	if isSameInput(w.rendered, spec) {
		return nil
	}
	return w.prepare(ctx, spec, out)
}

// isSameInput compares two specs of one attempt, whose dependencies are read only once.
func isSameInput(a, b workspace.Spec) bool {
	return a.Data == b.Data && (a.Dependencies == nil) == (b.Dependencies == nil)
}

// renderedDigest sums up the module and the values that the folder has now, but for the providers' own.
func (w *Workspace) renderedDigest() string {
	sum := sha256.New()
	if versions := w.opened.Versions; versions != nil {
		fmt.Fprintln(sum, versions.ID)
	}
	for _, name := range templates.ValueFileNames() {
		content, _ := os.ReadFile(w.dir.Path(name)) // a missing one counts as empty
		sum.Write(content)
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}

// prepare renders and initialises the folder, with the versions of the task's last run.
func (w *Workspace) prepare(ctx context.Context, spec workspace.Spec, out *workspace.Result) (err error) {
	defer timeIn(&out.Timing.Init)()
	w.rendered = spec
	if w.skippedInit, err = w.dir.Prepare(ctx, w.terraform, w.backend, spec, w.pins()); err != nil {
		w.rendered.Data = nil
		return err
	}
	if !w.skippedInit {
		w.redactor.Add(w.dir.Sensitive().VariableStrings()...) // the module may have changed
	}
	w.warnOfUndeclared()
	if err := w.noteVersions(ctx); err != nil || w.skippedInit {
		return err
	}
	return w.checkOpenedVersions()
}

// warnOfUndeclared names the values that the module does not take, or a misspelt one would go unnoticed. A process says that once.
func (w *Workspace) warnOfUndeclared() {
	if len(w.task.OptionalVariables) == 0 { // which spares reading the module
		return
	}
	names := strings.Join(w.dir.Declared().Undeclared(w.task), ", ")
	if last, _ := w.driver.undeclared.Swap(w.task.Name, names); names != "" && last != names {
		w.output.Note(hclog.Warn, "the module does not declare %s, so that is not passed to it", names)
	}
}

// checkOpenedVersions fails if an init since Open has brought other versions than those that the guards were told of.
func (w *Workspace) checkOpenedVersions() error {
	if w.opened.Versions == nil {
		return nil
	}
	found, err := w.dir.Installed()
	if err != nil || found.ID == w.opened.Versions.ID && (len(w.substitutes) == 0 || len(w.opened.Substitutes) > 0) {
		return err
	}
	return failure.New(failure.Interrupted, "the folder had to be initialised again, and now has other versions").
		With("it has: %s", found).Advise("Nothing to do: the next attempt starts from those.")
}

// useProviders gives Terraform its environment and its providers, the first time.
func (w *Workspace) useProviders(blocks []config.Provider) {
	if w.hosting != nil {
		return
	}
	w.hosting = &hosting.Run{
		Shared: w.driver.providers, Task: w.task, Blocks: blocks, Dir: w.dir, Terraform: w.terraform, Output: w.output,
		Calls: w.calls, Patience: patienceWithin(w.driver.cfg.ShutdownTimeout), Hurry: w.lock.hurry,
		State:     func() statefile.State { return w.state.current },
		Instances: func() int { return len(cmp.Or(w.rendered.Data, &snapshot.Snapshot{}).Services) },
	}
	w.terraform.Env, w.terraform.Providers = w.driver.locator.Environment(w.dir, blocks), w.hosting.ForCommand
}

// patienceWithin is how long calls may go on after an interrupt. It leaves the
// rest of a shutdown_timeout for the other stages of a stop, and to save the state.
func patienceWithin(timeout time.Duration) time.Duration {
	const otherStages = 8 * time.Second
	return max(timeout-otherStages-savingTime, timeout/4)
}
