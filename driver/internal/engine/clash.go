package engine

import (
	"context"
	"math/rand/v2"
	"regexp"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// On the pg backend, commands can fail each other although each has a state of its own. The first ones in a database all
// make its tables, and every lock begins by taking one that all states share. The loser of such a clash has done nothing yet.
var clashes = map[failure.Code]*regexp.Regexp{
	failure.BackendUnreachable: regexp.MustCompile(`pq: (?:duplicate key value violates unique constraint "pg_|\w+ "\w+" already exists)`),
	failure.LockHeld:           regexp.MustCompile(`[Aa]lready locked for workspace creation`),
}

// maxClashes bounds the tries, since somebody may keep the shared lock for as long as an apply takes.
const maxClashes = 8

// pastClashes runs a command, and again for as long as it loses a clash.
func pastClashes(ctx context.Context, command func() error) error {
	for try := 1; ; try++ {
		err := command()
		if !isClash(err) || try == maxClashes || !wait.Sleep(ctx, rand.N(time.Duration(try)*100*time.Millisecond)) {
			return err
		}
	}
}

func isClash(err error) bool {
	pattern := clashes[failure.CodeOf(err)]
	return pattern != nil && pattern.MatchString(failure.Flatten(err))
}
