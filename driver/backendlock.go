package driver

import (
	"context"
	"regexp"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// backendLock is another backend's lock, as Terraform describes it in an error.
type backendLock struct {
	id, who string
	created time.Time
}

var lockInfo = regexp.MustCompile(`Lock Info: ID: (\S+) .*?Who: (\S+) .*?Created: (\S+ \S+ \S+)`)

func parseBackendLock(err error) (backendLock, bool) {
	e := failure.From(err, failure.ApplyFailed)
	if e == nil || e.Code != failure.LockHeld {
		return backendLock{}, false
	}
	m := lockInfo.FindStringSubmatch(flatten(e))
	if m == nil {
		return backendLock{}, false
	}
	created, _ := time.Parse("2006-01-02 15:04:05.999999999 -0700", m[3]) // the zero time matches no journal
	return backendLock{id: m[1], who: m[2], created: created}, true
}

// explainLock names the holder of another backend's lock.
func (l *Locked) explainLock(err error) error {
	held, ok := parseBackendLock(err)
	if !ok {
		return err
	}
	return failure.New(failure.LockHeld, "the state is locked by %s since %s", held.who, held.created.UTC().Format(time.RFC3339)).
		With("the %s backend's lock has the ID %s", l.backend.Type, held.id).
		Advise("Let the holder finish. If you are sure that it is dead, run: %s", l.command("force-unlock", "-force", held.id))
}

// releaseDeadLock frees the lock that a dead run left in a backend such as S3,
// where it would never expire. Holding Lockstep's own lock shows that the run's
// session has ended; the holder and the time show that the lock was that run's.
func (l *Locked) releaseDeadLock(ctx context.Context) error {
	journal := l.ledger.Journal
	if journal == nil || l.readsDirectly() {
		return nil
	}
	// This takes the lock and changes nothing. Its error is the only way to see a lock.
	err := l.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.Untaint(ctx, "lockstep_probe.absent", tfexec.AllowMissing(true))
	})
	held, locked := parseBackendLock(err)
	if !locked {
		return err
	}
	latest := journal.Updated
	if len(journal.Entries) == 0 {
		latest = latest.Add(30 * time.Second) // Terraform was starting
	}
	ours := held.who == journal.Who && !held.created.Before(journal.Start) && !held.created.After(latest)
	if !ours || l.lock == nil || journal.Session == "" {
		return err
	}
	l.note(hclog.Warn, "releasing the %s lock %s, which the dead run %s left", l.backend.Type, held.id, journal.RunID)
	return l.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.ForceUnlock(ctx, held.id) })
}
