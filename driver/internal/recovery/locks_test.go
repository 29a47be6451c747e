package recovery

import (
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestALockIsReadFromTerraformsError(t *testing.T) {
	err := failure.New(failure.LockHeld, "Error acquiring the state lock").
		With("Lock Info:\n  ID:        abc\n  Path:      states/x\n  Who:       me@here\n  Version:   1.11.5\n  Created:   2030-01-01 12:00:00 +0000 UTC")
	lock, _ := LockIn(err)
	testenv.Equal(t, "lock", lock, BackendLock{ID: "abc", Who: "me@here", Created: noon})
	testenv.Equal(t, "message", failure.From(ExplainLock(web, config.Backend{Type: "s3"}, err), "").Message, "the state is locked by me@here since 2030-01-01T12:00:00Z")
	testenv.Equal(t, "no error", ExplainLock(web, config.Backend{Type: "s3"}, nil), nil)

	for kind, want := range map[string][]bool{"s3": {true, true}, "local": {true, false}, "pg": {false, false}} {
		e := failure.From(ExplainLock(web, config.Backend{Type: kind}, err), "")
		testenv.Equal(t, kind+" names the holder, and force-unlock", []bool{Mentions(e, "me@here"), strings.Contains(e.Advice, "force-unlock")}, want)
	}
}

func TestOnlyADeadRunsLockIsReleased(t *testing.T) {
	starting := state.Journal{Who: "me@here", Session: "s", Start: noon, Updated: noon}
	working, unguarded := starting, starting
	working.Updated, working.Entries = noon.Add(5*time.Second), step(state.Create, state.StepStarted, "")
	unguarded.Session = ""
	for name, c := range map[string]struct {
		journal state.Journal
		who     string
		after   time.Duration
		want    bool
	}{
		"taken during the run":       {working, "me@here", time.Second, true},
		"taken as Terraform started": {starting, "me@here", 10 * time.Second, true},
		"taken after the last step":  {working, "me@here", 10 * time.Second, false},
		"taken long after the start": {starting, "me@here", time.Minute, false},
		"taken before the run":       {working, "me@here", -time.Second, false},
		"another's":                  {working, "you@there", time.Second, false},
		"that run held no lock":      {unguarded, "me@here", time.Second, false},
	} {
		testenv.Equal(t, name, BackendLock{Who: c.who, Created: noon.Add(c.after)}.IsOf(CommandsOf(&c.journal), false), c.want)
	}
}

func TestALockWhoseAnswerWasLostIsReleasedOnceNobodyElseCanHoldIt(t *testing.T) {
	refusal := func(created time.Time) string {
		return "Error acquiring the state lock\nLock Info:\n  ID: abc\n  Path: x\n  Who: me@here\n  Version: 1\n  Created: " + created.String()
	}
	lock := BackendLock{Who: "me@here", Created: noon.Add(time.Second)}
	for name, c := range map[string]struct {
		end                       CommandEnd
		ifHolderIsGone, ifItIsNot bool
	}{
		"killed":                   {CommandEnd{Killed: true}, true, true},
		"failed to unlock":         {CommandEnd{Errors: "Error releasing the state lock"}, true, true},
		"met a lock of its time":   {CommandEnd{Errors: refusal(lock.Created)}, true, false},
		"heard no answer":          {CommandEnd{Errors: "Error acquiring the state lock\nconnection reset"}, true, false},
		"met an older lock":        {CommandEnd{Errors: refusal(noon.Add(-time.Second))}, false, false},
		"failed in something else": {CommandEnd{Errors: "Error: no such pool"}, false, false},
		"a device kept its lock":   {CommandEnd{Errors: "failed to unlock the candidate configuration"}, false, false},
		"a device was locked":      {CommandEnd{Errors: "failed to lock the candidate configuration"}, false, false},
		"succeeded":                {CommandEnd{}, false, false},
	} {
		c.end.At = noon.Add(2 * time.Second)
		command, isKept := c.end.Complete(state.LockingCommand{Who: "me@here", From: noon, Until: noon.Add(StartupTime)})
		for isGone, want := range map[bool]bool{true: c.ifHolderIsGone, false: c.ifItIsNot} {
			testenv.Equal(t, name, isKept && lock.IsOf([]state.LockingCommand{command}, isGone), want)
		}
	}
}
