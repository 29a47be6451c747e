package recovery

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// StartupTime is how long Terraform may take from its start to taking the lock.
const StartupTime = 30 * time.Second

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
	return lockInText(failure.Flatten(err))
}

func lockInText(text string) (BackendLock, bool) {
	m := lockInfo.FindStringSubmatch(strings.Join(strings.Fields(text), " "))
	if m == nil {
		return BackendLock{}, false
	}
	created, _ := time.Parse("2006-01-02 15:04:05.999999999 -0700", m[3]) // the zero time matches no journal
	return BackendLock{ID: m[1], Who: m[2], Created: created}, true
}

// IsOf reports whether one of the commands took the lock. Its holder and its time show that, unless the command
// was refused: then isHolderGone must also rule out a Terraform that somebody else began at that moment.
func (l BackendLock) IsOf(commands []state.LockingCommand, isHolderGone bool) bool {
	return slices.ContainsFunc(commands, func(c state.LockingCommand) bool { return l.fits(c) && (!c.Refused || isHolderGone) })
}

func (l BackendLock) fits(c state.LockingCommand) bool {
	return l.Who == c.Who && !l.Created.Before(c.From) && !l.Created.After(c.Until)
}

// CommandEnd is how a command that takes the backend's lock has ended.
type CommandEnd struct {
	At     time.Time
	Killed bool
	Errors string // as Terraform has printed them
}

// IsUnclean reports whether the command has died, or has failed to release the lock.
func (e CommandEnd) IsUnclean() bool { return e.Killed || unlockFailed.MatchString(e.Errors) }

// Complete returns the note of a command that has ended, and whether that may have left the lock behind.
func (e CommandEnd) Complete(c state.LockingCommand) (_ state.LockingCommand, mayHaveLeftLock bool) {
	if e.At.Before(c.Until) {
		c.Until = e.At
	}
	if e.IsUnclean() {
		return c, true
	}
	c.Refused = lockFailed.MatchString(e.Errors)
	held, isShown := lockInText(e.Errors)
	return c, c.Refused && (!isShown || held.fits(c))
}

// CommandsOf returns the commands that a journal tells of, which is all that an earlier release has noted.
// That its run is over shows only if that held Lockstep's own lock.
func CommandsOf(journal *state.Journal) []state.LockingCommand {
	if journal == nil || journal.Session == "" {
		return nil
	}
	run := state.LockingCommand{Who: journal.Who, From: journal.Start, Until: journal.Updated}
	if len(journal.Entries) == 0 {
		run.Until = run.Until.Add(StartupTime)
	}
	return []state.LockingCommand{run, {Who: journal.ResumedBy, From: journal.Resumed, Until: journal.Resumed.Add(StartupTime)}}
}

// ExplainLock names the holder, if err is about a backend's lock.
func ExplainLock(task Task, backend config.Backend, err error) error {
	held, locked := LockIn(err)
	if !locked {
		return err
	}
	lock := backend.Kind().Lock
	if lock == config.LockEndsWithSession {
		return failure.New(failure.LockHeld, "another session in PostgreSQL has locked the state").
			Advise("Let the holder finish: its lock ends with its connection. To see who it is, run this query: " +
				"SELECT pid, usename, client_addr, backend_start FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'")
	}
	explained := failure.New(failure.LockHeld, "the state is locked by %s since %s", held.Who, held.Created.UTC().Format(time.RFC3339)).
		With("the %s backend's lock has the ID %s", backend.Type, held.ID)
	if lock == config.LockEndsWithProcess {
		return explained.Advise("Let the holder finish: its lock ends with its process.")
	}
	return explained.Advise("Let the holder finish. If you are sure that it is dead, run: %s", task.Command("force-unlock", "-force", held.ID))
}
