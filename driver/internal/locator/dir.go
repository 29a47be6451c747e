package locator

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// ConfiguredDir returns a task's folder, with the backend just as it is configured.
func (l *Locator) ConfiguredDir(task config.Task) workdir.Dir {
	return workdir.Of(l.Config, task, l.Engine.Binary)
}

// Dir returns a task's folder, with the backend that has its state.
func (l *Locator) Dir(ctx context.Context, task config.Task) (workdir.Dir, error) {
	switch dir, settings := l.ConfiguredDir(task), l.Config.Driver.Backend; {
	case settings.Kind().HasServers():
		return l.onItsServer(ctx, task, dir)
	case settings.Consul != nil && settings.Consul.FormerPath != "":
		return l.atItsPath(ctx, task, dir)
	default:
		return dir, nil
	}
}

// atItsPath chooses between the Consul backend's path and the one that the first release used.
// To miss a state at the former path would create all of its objects again.
func (l *Locator) atItsPath(ctx context.Context, task config.Task, dir workdir.Dir) (workdir.Dir, error) {
	settings := dir.Backend()
	former := settings
	former.Consul, former.Args = new(*settings.Consul), maps.Clone(settings.Args)
	former.Consul.Path, former.Args["path"] = settings.Consul.FormerPath, cty.StringVal(settings.Consul.FormerPath)

	has := func(b config.Backend) (bool, error) {
		return backend.New(backend.Options{Settings: b, Workspace: task.Name, Consul: l.States}).HasWorkspace(ctx)
	}
	inFormer, err := has(former)
	if consul.UnlessDenied(err) != nil {
		return dir, err
	}
	inCurrent, err := has(settings)
	inFormer = inFormer || err == nil && !inCurrent && dir.Note(backend.ConsulPlace(former.Consul, task.Name)) != nil // it was, until it was lost
	switch {
	case inFormer && inCurrent:
		l.log.Warn("the task has two states; it goes on with the first, and what is only in the second is not kept in step", "task", task.Name,
			"first", backend.ConsulKey(former.Consul, task.Name), "second", backend.ConsulKey(settings.Consul, task.Name))
	case !inFormer && failure.CodeOf(err) != failure.ACLDenied:
		return dir, err
	}
	return dir.WithBackend(former), nil
}

// Two servers, such as two databases, may have states of one name. The first to be used keeps its
// ledger, lock and answers where earlier releases did, and signs that ledger. Any other's are kept apart.
// So nothing is moved in an upgrade, and the members of a cluster agree while it goes on.

// ServerSignature is what a ledger has of its state's server. It is a stored format.
func ServerSignature(settings config.Backend) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(settings.Server)))
}

// onItsServer returns the folder with the backend whose location has the task's ledger.
func (l *Locator) onItsServer(ctx context.Context, task config.Task, dir workdir.Dir) (workdir.Dir, error) {
	apart := dir.WithBackend(dir.Backend().WithLedgerPerServer())
	switch own, err := l.LedgerStore(task, apart, nil).Load(ctx); {
	case !own.Updated.IsZero(), failure.CodeOf(err) == failure.HostError: // the run says that it is damaged
		return apart, nil
	case err != nil:
		return dir, err
	}
	switch first, err := l.LedgerStore(task, dir, nil).Load(ctx); {
	case err != nil && failure.CodeOf(err) != failure.HostError:
		return dir, err
	case first.Server == "", first.Server == ServerSignature(dir.Backend()):
		return dir, nil
	case first.LastSeen != nil && l.hasLineage(ctx, task, dir, first.LastSeen.Lineage): // one server, by another address
		return dir, nil
	}
	return apart, nil
}

// hasLineage reports whether the task's copy, or else its backend, has a state of some lineage.
func (l *Locator) hasLineage(ctx context.Context, task config.Task, dir workdir.Dir, lineage string) bool {
	found := workdir.ReadState(dir.CopyFile())
	if !found.Exists() {
		found, _ = l.readStateOf(ctx, task, dir, nil) // a backend that is away fails the run, which says why
	}
	return found.Exists() && found.Lineage == lineage
}

// CheckSameServer follows the wait for a lock, whose holder may have signed the ledger for another server.
func (l *Locator) CheckSameServer(ctx context.Context, task config.Task, dir workdir.Dir) error {
	if settings := dir.Backend(); settings.LedgerPerServer || !settings.Kind().HasServers() {
		return nil
	}
	now, err := l.onItsServer(ctx, task, dir)
	if err == nil && now.Backend().LedgerPerServer {
		return failure.New(failure.LockHeld, "a task of the same name, whose state is on another server, had the lock").
			Advise("Nothing to do: from the next attempt on, each has its own.")
	}
	return err
}
