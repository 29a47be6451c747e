package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/backendkeys"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Migration moves states from one Driver's backend to another's. It touches no device. It is safe for concurrent use.
type Migration struct {
	from, to *Driver
	keys     *backendkeys.Mover
}

// MigrationFrom returns the migration from old's backend to d's.
func (d *Driver) MigrationFrom(old *Driver) (*Migration, error) {
	m := &Migration{from: old, to: d, keys: backendkeys.NewMover(old.keys, d.keys)}
	if from, to := m.Backends(); from == to {
		return nil, fmt.Errorf("both configurations have the backend %s", to)
	}
	return m, nil
}

// Backends describes the old backend and the new one.
func (m *Migration) Backends() (from, to string) {
	return m.from.describeBackend(), m.to.describeBackend()
}

func (d *Driver) describeBackend() string {
	settings := d.cfg.Driver.Backend
	switch described := backend.Describe(settings); {
	case settings.Consul != nil:
		return fmt.Sprintf("%s address=%q", described, settings.Consul.Agent.Address)
	case settings.Type == "local":
		return fmt.Sprintf("%s in %s", described, d.cfg.WorkingDir)
	default:
		return described
	}
}

// Migrant is a task as one of the two configurations has it. Of its providers only task_env matters.
type Migrant struct {
	Task      config.Task
	Providers []config.Provider
}

// Moved is what has come of one state.
type Moved string

// What can come of a state.
const (
	MovedNow     Moved = "moved"
	MovedEarlier Moved = "moved earlier"
	NoState      Moved = "nothing to move"
)

// HasRun reports whether this deployment has run with a state that now has no task, as far as can be told:
// this host has a copy of it, or it has a ledger and no daemon that runs keeps it.
func (m *Migration) HasRun(ctx context.Context, old, next config.Task) (bool, error) {
	if hasRun, err := m.from.hasRun(ctx, old); hasRun || err != nil {
		return hasRun, err
	}
	return m.to.hasRun(ctx, next) // it may have moved earlier
}

func (d *Driver) hasRun(ctx context.Context, task config.Task) (bool, error) {
	dir, err := d.locator.Dir(ctx, task)
	if err != nil {
		return false, err
	}
	if files.Exists(dir.CopyFile()) {
		return true, nil
	}
	ledger, err := d.locator.LedgerStore(task, dir, nil).Load(ctx)
	if err != nil || ledger.Owner == nil {
		return ledger.LastSeen != nil, err
	}
	isKept, err := d.isDaemonRunning(ctx, ledger.Owner.ID)
	return !isKept, err
}

// Move takes a state to the new backend, with all that Lockstep keeps beside it, under the locks of both.
// It may be killed and repeated. isSealed says that a cluster has the task's definition under a key.
func (m *Migration) Move(ctx context.Context, old, next Migrant, isSealed bool) (moved Moved, err error) {
	from, to, err := m.lockBoth(ctx, old.Task, next.Task)
	if err != nil {
		return "", m.to.redactor.Error(failure.From(err, failure.HostError))
	}
	defer from.Close()
	defer to.Close()
	err = to.whileLocked(ctx, func(ctx context.Context) error {
		return from.whileLocked(ctx, func(ctx context.Context) error {
			if err := from.open(ctx, old.Providers); err != nil {
				return failure.From(err, failure.HostError).With("that is the old backend")
			}
			if err := to.open(ctx, next.Providers); err != nil {
				return failure.From(err, failure.HostError).With("that is the new backend")
			}
			moved, err = m.move(ctx, from, to, isSealed)
			return err
		})
	})
	return moved, err
}

// lockBoth gives the new state a ledger and a lock of its own, wherever its backend can be told from the old.
func (m *Migration) lockBoth(ctx context.Context, old, next config.Task) (from, to *movingState, err error) {
	fromDir, fromErr := m.from.locator.Dir(ctx, old)
	toDir, toErr := m.to.locator.Dir(ctx, next)
	if err := errors.Join(fromErr, toErr); err != nil {
		return nil, nil, err
	}
	if was, now := fromDir.Backend(), toDir.Backend(); m.from.locator.LedgerBase(old, was) == m.to.locator.LedgerBase(next, now) && was.Server != now.Server {
		toDir = toDir.WithBackend(now.WithLedgerPerServer())
	}
	o := LockOptions{RunID: uuid.NewString(), Operation: "lockstep state migrate", Abort: context.WithoutCancel(ctx), Waiting: func(why *failure.Error) {
		m.to.log.Info("waiting for the lock", "task", next.Name, "reason", why.Message)
	}}
	source, err := m.from.lockIn(ctx, old, fromDir, o)
	if err != nil {
		return nil, nil, err
	}
	_, fromBase, _ := m.from.locator.LockBase(old, fromDir.Backend())
	if _, toBase, ofState := m.to.locator.LockBase(next, toDir.Backend()); toBase == fromBase && !ofState { // two Consuls, with lock = false
		if err := toDir.Create(); err != nil {
			source.Close()
			return nil, nil, err
		}
		return &movingState{Workspace: source}, &movingState{Workspace: m.to.newWorkspace(next, toDir, source.lock, o)}, nil
	}
	target, err := m.to.lockIn(ctx, next, toDir, o)
	if err != nil {
		source.Close()
		return nil, nil, err
	}
	return &movingState{Workspace: source}, &movingState{Workspace: target}, nil
}

func (m *Migration) move(ctx context.Context, from, to *movingState, isSealed bool) (Moved, error) {
	mark := statefile.Move{To: m.to.describeBackend(), Place: backend.Location(to.dir.Backend().WithLedgerPerServer(), to.task.WorkingDir)}
	facts := recovery.Move{From: from.stored, To: to.stored, Place: mark.Place, SeenFrom: from.ledger.LastSeen, SeenTo: to.ledger.LastSeen}
	var err error
	if facts.Copy, err = m.from.copies.VersionOfCopy(ctx, from.task.Name, from.dir, from.stored); err != nil {
		return "", err
	}
	if from.dir.SecureErrored() {
		facts.Errored = from.dir.ErroredFile()
	}
	stage, refusal := facts.Stage(from.subject)
	if refusal != nil {
		return "", refusal
	}
	if err := m.keys.Move(ctx, to.task.Name, isSealed); err != nil {
		return "", err
	}
	switch stage {
	case recovery.NothingToMove:
		return NoState, to.takeRenameFrom(ctx, from)
	case recovery.Arrived:
		return MovedEarlier, from.dropRecords(ctx, to)
	}

	// A backend that takes no writes is found out while the task can still run on the old one.
	if err := backend.EnsureWorkspace(ctx, to.backend); err != nil {
		return "", err
	}
	if stage == recovery.NotBegun {
		if err := from.mark(ctx, mark); err != nil {
			return "", err
		}
	}
	if err := to.takeFrom(ctx, from); err != nil {
		return "", failure.From(err, failure.HostError).With("the old state is marked as moved, so the task runs on neither backend until this command has been repeated")
	}
	return MovedNow, from.dropRecords(ctx, to)
}
