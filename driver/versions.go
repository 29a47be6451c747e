package driver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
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
func (p *presence) pinsForRun(ledger state.Ledger, dir workdir.Dir) workdir.Pins {
	pins := pinsOf(ledger)
	if p.id == "" && !files.Exists(dir.CopyFile()) && !ledger.Modules.ByDaemon && ledger.Owner == nil {
		pins.Modules = state.Modules{}
	}
	return pins
}

// pins returns the versions that the folder is to have now.
func (r *run) pins() workdir.Pins {
	if r.upgrading != nil {
		return *r.upgrading
	}
	return r.presence.pinsForRun(r.ledger.Ledger, r.dir)
}

// beginUpgrade has the next init take the versions of an upgrade, once for each
// lock. Unless they are kept, the folder gets its own back when that is released.
func (r *run) beginUpgrade(upgrade *Upgrade) error {
	if upgrade == nil || r.upgrading != nil || r.upgraded {
		return nil
	}
	r.upgrading = &workdir.Pins{}
	if to := upgrade.To; to != nil {
		r.upgrading = &workdir.Pins{Providers: to.Providers, Modules: state.Modules{Downloads: to.Downloads}}
	}
	return r.dir.SetAside()
}

// installed returns the folder's versions, unless they are an upgrade's and not those that were shown.
func (r *run) installed(upgrade *Upgrade) (*state.Versions, error) {
	found, err := r.dir.Installed()
	if err == nil && r.upgrading != nil && upgrade.Shown != "" && upgrade.Shown != found.ID {
		return nil, failure.New(failure.ModuleInvalid, "the newest versions are no longer those that were shown, so the task keeps its own").
			With("the newest are: %s", found).Advise("Run `lockstep task upgrade %s` again.", r.task.Name)
	}
	return found, err
}

// noteVersions follows each init. It keeps the folder's versions, unless a plan has to be judged first.
func (r *run) noteVersions(ctx context.Context) error {
	r.substitutes = r.dir.Substitutes(r.pins().Modules)
	if r.hasUntriedVersions() {
		return nil
	}
	return r.keepVersions(ctx)
}

func (r *run) hasUntriedVersions() bool { return r.upgrading != nil || len(r.substitutes) > 0 }

// keepUntriedVersions comes just before a plan is applied that was made with them.
func (r *run) keepUntriedVersions(ctx context.Context) error {
	if !r.hasUntriedVersions() {
		return nil
	}
	if err := r.keepVersions(ctx); err != nil {
		return err
	}
	r.upgraded, r.upgrading, r.substitutes = r.upgrading != nil, nil, nil
	return r.dir.DropAside()
}

// keepVersions puts the folder's versions into the ledger, so that the task has them on any host.
func (r *run) keepVersions(ctx context.Context) error {
	providers, err := r.dir.Providers()
	if err != nil {
		return err
	}
	was, modules := pinsOf(r.ledger.Ledger), r.dir.Modules()
	modules.ByDaemon = modules.Digest != "" && (was.Modules.ByDaemon || r.presence.id != "")
	sameModules := modules.Digest == was.Modules.Digest && modules.ByDaemon == was.Modules.ByDaemon && maps.Equal(modules.Downloads, was.Modules.Downloads)
	if !sameModules || !maps.Equal(providers, was.Providers) {
		r.ledger.Providers, r.ledger.Modules = providers, modules
		r.logMoves(was, pinsOf(r.ledger.Ledger))
		if err := r.ledger.save(ctx); err != nil {
			return err
		}
	}
	return r.dir.NoteAgreement(providers)
}

func (r *run) logMoves(from, to workdir.Pins) {
	for _, address := range slices.Sorted(maps.Keys(to.Providers)) {
		if was, is := from.Providers[address], to.Providers[address]; was != "" && was != is {
			r.output.note(hclog.Info, "the provider %s moves from %s to %s", address, was, is)
		}
	}
	for _, place := range slices.Sorted(maps.Keys(to.Modules.Downloads)) {
		is, name := to.Modules.Downloads[place], strings.Replace(place, ".", " ", 1)
		switch was, known := from.Modules.Downloads[place]; {
		case known && !was.Same(is):
			r.output.note(hclog.Info, "the %s moves from %s to %s", name, was, is)
		case !known && from.Modules.Digest != "" && from.Modules.Digest != to.Modules.Digest:
			r.output.note(hclog.Info, "the %s moves to %s", name, is)
		}
	}
}

// acceptUpgrade follows a person's `init -upgrade`, or the next run would undo that.
// It also hands the task over to -once, until a daemon next runs it.
func (r *run) acceptUpgrade(ctx context.Context) error {
	r.ledger.Modules.ByDaemon = false
	return errors.Join(r.dir.AcceptDownloads(ctx), r.keepVersions(ctx), r.ledger.save(ctx))
}

// adviseUpgrade tells how a fix reaches a task whose downloaded module is at fault.
func (r *run) adviseUpgrade(err error) error {
	if failure.CodeOf(err) != failure.ModuleInvalid || r.upgrading != nil || r.dir.Modules().Digest == "" {
		return err
	}
	failed := failure.From(err, failure.HostError)
	return failed.Advise("%s\nThe task keeps the modules that it has downloaded. To take up a fix, run `lockstep task upgrade %s`; with no daemon, `%s`.",
		failed.Advice, r.task.Name, r.subject.Command("init", "-upgrade"))
}
