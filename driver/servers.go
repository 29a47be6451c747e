package driver

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Two servers, such as two databases, may have states of one name. The first to be used keeps its
// ledger, lock and answers where earlier releases did, and signs that ledger. Any other's are kept apart.
// So nothing is moved in an upgrade, and the members of a cluster agree while it goes on.

// signature is a stored format.
func signature(settings config.Backend) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(settings.Server)))
}

// onItsServer returns the folder with the backend whose location has the task's ledger.
func (d *Driver) onItsServer(ctx context.Context, task config.Task, dir workdir.Dir) (workdir.Dir, error) {
	apart := dir.WithBackend(dir.Backend().WithLedgerPerServer())
	switch own, err := d.ledgerStore(task, apart, nil).Load(ctx); {
	case !own.Updated.IsZero(), failure.CodeOf(err) == failure.HostError: // the run says that it is damaged
		return apart, nil
	case err != nil:
		return dir, err
	}
	switch first, err := d.ledgerStore(task, dir, nil).Load(ctx); {
	case err != nil && failure.CodeOf(err) != failure.HostError:
		return dir, err
	case first.Server == "", first.Server == signature(dir.Backend()):
		return dir, nil
	case first.LastSeen != nil && d.hasLineage(ctx, task, dir, first.LastSeen.Lineage): // one server, by another address
		return dir, nil
	}
	return apart, nil
}

// hasLineage reports whether the task's copy, or else its backend, has a state of some lineage.
func (d *Driver) hasLineage(ctx context.Context, task config.Task, dir workdir.Dir, lineage string) bool {
	found := workdir.ReadState(dir.CopyFile())
	if !found.Exists() {
		found, _ = d.readStateOf(ctx, task, dir, nil) // a backend that is away fails the run, which says why
	}
	return found.Exists() && found.Lineage == lineage
}

// checkStillOurs follows the wait for a lock, whose holder may have signed the ledger for another server.
func (d *Driver) checkStillOurs(ctx context.Context, task config.Task, dir workdir.Dir) error {
	if settings := dir.Backend(); settings.LedgerPerServer || !settings.Kind().HasServers() {
		return nil
	}
	now, err := d.onItsServer(ctx, task, dir)
	if err == nil && now.Backend().LedgerPerServer {
		return failure.New(failure.LockHeld, "a task of the same name, whose state is on another server, had the lock").
			Advise("Nothing to do: from the next attempt on, each has its own.")
	}
	return err
}
