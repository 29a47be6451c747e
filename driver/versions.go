package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// The ledger has the versions of a task's modules and providers, and every host gives its
// folder those. What the configuration moves goes into the ledger at once. An upgrade, or a
// substitute for a module that can't be had, goes there only when its plan is about to be applied.

// pinsOf returns the versions that a task last ran with.
func pinsOf(ledger state.Ledger) workdir.Pins {
	return workdir.Pins{Providers: ledger.Providers, Modules: ledger.Modules}
}

// pinsForRun is pinsOf, but for -once on a new runner: that follows a module's branch, unless a daemon runs the task too.
func (d *Driver) pinsForRun(ledger state.Ledger, dir workdir.Dir) workdir.Pins {
	pins := pinsOf(ledger)
	if d.daemonID == "" && !files.Exists(dir.CopyFile()) && !ledger.Modules.ByDaemon && ledger.Owner == nil {
		pins.Modules = state.Modules{}
	}
	return pins
}

// pinsOfUpgrade returns the versions that an upgrade asks for. It pins nothing for an upgrade to the newest.
func pinsOfUpgrade(upgrade *workspace.Upgrade) workdir.Pins {
	if upgrade.To == nil {
		return workdir.Pins{}
	}
	downloads := maps.Clone(upgrade.To.Downloads)
	for place, download := range downloads {
		if upgrade.To.Rollback { // also from a ref that the configuration has named since
			download.Request = ""
			downloads[place] = download
		}
	}
	return workdir.Pins{Providers: upgrade.To.Providers, Modules: state.Modules{Downloads: downloads}}
}

// inheritVersions gives the ledger of a set's new task the versions that most of its elders
// have. Otherwise a service's registration would bring the newest to a device. An elder that
// is on trial in a rollout counts with those that it had before.
func (d *Driver) inheritVersions(ctx context.Context, ledger *state.Ledger, elders []config.Task) error {
	hasVersions := func(l *state.Ledger) bool { return len(l.Providers) > 0 || l.Modules.Digest != "" }
	if hasVersions(ledger) {
		return nil
	}
	votes, most := map[string]int{}, 0
	for _, task := range elders {
		elder, err := d.locator.ReadLedger(ctx, task)
		if err != nil {
			return err
		}
		if before := elder.VersionHistory.Previous; before != nil && elder.VersionHistory.OnTrial() {
			elder.Providers, elder.Modules.Downloads = before.Providers, before.Downloads
		}
		versions := fmt.Sprint(elder.Providers, elder.Modules.Downloads)
		votes[versions]++
		if hasVersions(&elder) && votes[versions] > most {
			most, ledger.Providers, ledger.Modules = votes[versions], elder.Providers, elder.Modules
		}
	}
	if ledger.Modules.Downloads == nil { // a digest alone covers the task's name, so it says nothing of another's
		ledger.Modules = state.Modules{}
	}
	return nil
}

// pins returns the versions that the folder is to have now.
func (w *Workspace) pins() workdir.Pins {
	if w.upgrading != nil {
		return *w.upgrading
	}
	return w.driver.pinsForRun(w.ledger.Ledger, w.dir)
}

// maxErrorsBeforeUpgrade is how often a dead run's repair may fail before an upgrade stops waiting for it.
const maxErrorsBeforeUpgrade = 2

// prepareForUpgrade is prepare, with the versions of any upgrade. A dead run is first repaired with its own, since by another
// module its objects would not be as planned. That is given up if they fail, for the upgrade may be what mends them.
func (w *Workspace) prepareForUpgrade(ctx context.Context, spec workspace.Spec, upgrade *workspace.Upgrade, out *workspace.Result) error {
	if dead := w.ledger.Journal; upgrade != nil && dead != nil {
		err := errors.New("its repair has failed before")
		if dead.RecoveryErrors < maxErrorsBeforeUpgrade {
			if err = w.prepare(ctx, spec, out); err == nil || w.willPass(ctx, err) {
				return err
			}
		}
		w.output.Note(hclog.Warn, "run %s is repaired with the new versions, and not with its own: %s", dead.RunID, w.redactor.String(err.Error()))
	}
	if err := w.beginUpgrade(upgrade); err != nil {
		return err
	}
	return w.prepare(ctx, spec, out)
}

// beginUpgrade has the next init take the versions of an upgrade, once for each
// lock. Unless they are kept, the folder gets its own back when that is released.
func (w *Workspace) beginUpgrade(upgrade *workspace.Upgrade) error {
	if upgrade == nil || w.upgrading != nil || w.upgraded {
		return nil
	}
	w.upgrading = new(pinsOfUpgrade(upgrade))
	return w.dir.SetVersionsAside()
}

// installed returns the folder's versions, unless they are an upgrade's and not those that were shown.
func (w *Workspace) installed(upgrade *workspace.Upgrade) (*state.Versions, error) {
	found, err := w.dir.Installed()
	if err != nil || w.upgrading == nil {
		return found, err
	}
	if to := upgrade.To; to != nil {
		found.Rollout, found.Rollback = to.Rollout, to.Rollback
	}
	if found.Rollback {
		err = CheckRollback(upgrade.To, found)
	}
	if err == nil && upgrade.Shown != "" && upgrade.Shown != found.ID {
		err = failure.New(failure.ModuleInvalid, "the versions are no longer those that were shown, so the task keeps its own").
			With("they are now: %s", found).Advise("Run the command again, and look at the new plan.")
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}

// noteVersions follows each init. It keeps the folder's versions, unless a plan has to be judged first.
func (w *Workspace) noteVersions(ctx context.Context) error {
	w.substitutes = w.dir.Substitutes(w.pins().Modules)
	if w.hasUntriedVersions() {
		return nil
	}
	return w.keepVersions(ctx)
}

func (w *Workspace) hasUntriedVersions() bool { return w.upgrading != nil || len(w.substitutes) > 0 }

// keepUntriedVersions keeps an upgrade's versions, or a substitute's, just before a plan that was made with them is applied.
func (w *Workspace) keepUntriedVersions(ctx context.Context) error {
	if !w.hasUntriedVersions() {
		return nil
	}
	if err := w.keepVersions(ctx); err != nil {
		return err
	}
	w.upgraded, w.upgrading, w.substitutes = w.upgrading != nil, nil, nil
	return w.dir.DropVersionsAside()
}

// keepVersions puts the folder's versions into the ledger, so that the task has them on any host.
func (w *Workspace) keepVersions(ctx context.Context) error {
	providers, err := w.dir.Providers()
	if err != nil {
		return err
	}
	was, modules := pinsOf(w.ledger.Ledger), w.dir.Modules()
	modules.ByDaemon = modules.Digest != "" && (was.Modules.ByDaemon || w.driver.daemonID != "")
	sameModules := modules.Digest == was.Modules.Digest && modules.ByDaemon == was.Modules.ByDaemon && maps.Equal(modules.Downloads, was.Modules.Downloads)
	if !sameModules || !maps.Equal(providers, was.Providers) || w.upgrading != nil {
		before := keptVersions(w.ledger.Ledger)
		w.ledger.Providers, w.ledger.Modules = providers, modules
		w.ledger.VersionHistory = w.historyAfter(before)
		w.logMoves(was, pinsOf(w.ledger.Ledger))
		if err := w.ledger.save(ctx); err != nil {
			return err
		}
	}
	return w.dir.NoteAgreedProviders(providers)
}

func (w *Workspace) logMoves(from, to workdir.Pins) {
	for _, address := range slices.Sorted(maps.Keys(to.Providers)) {
		if was, is := from.Providers[address], to.Providers[address]; was != "" && was != is {
			w.output.Note(hclog.Info, "the provider %s moves from %s to %s", address, was, is)
		}
	}
	for _, place := range slices.Sorted(maps.Keys(to.Modules.Downloads)) {
		is, name := to.Modules.Downloads[place], strings.Replace(place, ".", " ", 1)
		switch was, known := from.Modules.Downloads[place]; {
		case known && !was.Same(is):
			w.output.Note(hclog.Info, "the %s moves from %s to %s", name, was, is)
		case !known && from.Modules.Digest != "" && from.Modules.Digest != to.Modules.Digest:
			w.output.Note(hclog.Info, "the %s moves to %s", name, is)
		}
	}
}

// acceptUpgrade follows a person's `init -upgrade`, or the next run would undo that.
// It also hands the task over to -once, until a daemon next runs it.
func (w *Workspace) acceptUpgrade(ctx context.Context) error {
	w.ledger.Modules.ByDaemon = false
	return errors.Join(w.dir.AcceptDownloads(ctx), w.keepVersions(ctx), w.ledger.save(ctx))
}

// adviseUpgrade tells how a fix reaches a task whose downloaded module is at fault.
func (w *Workspace) adviseUpgrade(err error) error {
	if failure.CodeOf(err) != failure.ModuleInvalid || w.upgrading != nil || w.dir.Modules().Digest == "" {
		return err
	}
	failed := failure.From(err, failure.HostError)
	return failed.Advise("%s\nThe task keeps the modules that it has downloaded. To take up a fix, run `lockstep task upgrade %s`; with no daemon, `%s`.",
		failed.Advice, w.task.Name, w.subject.Command("init", "-upgrade"))
}
