package recovery

import (
	"regexp"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// startupTime is how long Terraform may take from its start to taking the lock.
const startupTime = 30 * time.Second

// BackendLock is the lock of a backend such as S3, where it never expires.
type BackendLock struct {
	ID, Who string
	Created time.Time
}

var lockInfo = regexp.MustCompile(`Lock Info: ID: (\S+) .*?Who: (\S+) .*?Created: (\S+ \S+ \S+)`)

// LockIn returns the lock that Terraform describes in an error.
func LockIn(err error) (BackendLock, bool) {
	if failure.CodeOf(err) != failure.LockHeld {
		return BackendLock{}, false
	}
	m := lockInfo.FindStringSubmatch(flatten(err))
	if m == nil {
		return BackendLock{}, false
	}
	created, _ := time.Parse("2006-01-02 15:04:05.999999999 -0700", m[3]) // the zero time matches no journal
	return BackendLock{ID: m[1], Who: m[2], Created: created}, true
}

// IsDead reports whether a lock was left by the run of a journal, and that run is
// over. The holder and the time show that it was that run's. That the run is over
// shows only if it held Lockstep's own lock, and the caller holds that now.
func (l BackendLock) IsDead(journal state.Journal, holdsOwnLock bool) bool {
	latest := journal.Updated
	if len(journal.Entries) == 0 {
		latest = latest.Add(startupTime)
	}
	thatRuns := l.Who == journal.Who && !l.Created.Before(journal.Start) && !l.Created.After(latest)
	ofItsRecovery := l.Who == journal.ResumedBy && !l.Created.Before(journal.Resumed) && !l.Created.After(journal.Resumed.Add(startupTime))
	return (thatRuns || ofItsRecovery) && holdsOwnLock && journal.Session != ""
}

// ExplainLock names the holder, if err is about a backend's lock.
func ExplainLock(task Task, backendType string, err error) error {
	held, locked := LockIn(err)
	if !locked {
		return err
	}
	return failure.New(failure.LockHeld, "the state is locked by %s since %s", held.Who, held.Created.UTC().Format(time.RFC3339)).
		With("the %s backend's lock has the ID %s", backendType, held.ID).
		Advise("Let the holder finish. If you are sure that it is dead, run: %s", task.Command("force-unlock", "-force", held.ID))
}
