package engine

import (
	"strings"
	"testing"
)

func TestOnlyACommandThatLosesAClashIsRepeated(t *testing.T) {
	const (
		sameSequence = `pq: duplicate key value violates unique constraint "pg_class_relname_nsp_index"`
		sameTable    = `pq: relation "states" already exists`
		lockError    = "Error acquiring the state lock\n\nError message: %s: web\nLock Info:\n  ID: 1"
	)
	locked := func(why string) string { return strings.Replace(lockError, "%s", why, 1) }
	initialise := func(b *bench) error { return b.Init(t.Context(), InitOptions{}) }
	push := func(b *bench) error { return b.PushState(t.Context(), []byte("state")) }
	apply := func(b *bench) error {
		_, err := b.Apply(t.Context(), ApplyOptions{PlanFile: "plan", Events: &Events{}})
		return err
	}
	for name, c := range map[string]struct {
		command    func(*bench) error
		said       string
		isRepeated bool
	}{
		"a sequence":            {initialise, sameSequence, true},
		"a table":               {initialise, sameTable, true},
		"no database":           {initialise, `pq: database "states" does not exist`, false},
		"a new state":           {push, locked("Already locked for workspace creation"), true},
		"beside a new state":    {apply, locked("Cannot lock workspace; already locked for workspace\ncreation"), true},
		"the state's own lock":  {apply, locked("Workspace is already locked"), false},
		"a provider's sequence": {apply, sameSequence, false},
		"a provider's table":    {apply, sameTable, false},
	} {
		// It reads its last argument, as a push does, and fails the first time.
		b := scripted(t, "1.11.4", `for last; do :; done; [ "$1" != state ] || grep -q state "$last" || exit 2
[ -e tried ] && exit; touch tried; printf '\nError: %s\n' "$SAID" >&2; exit 1`, "SAID="+c.said)
		if err := c.command(b); (err == nil) != c.isRepeated {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}
