package consul

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Outage reports whether an error means that Consul is away, as in an election.
func Outage(err error) bool { return failure.CodeOf(err).IsOutage() }

// Persist repeats a request through an outage, until ctx ends. It makes the
// request at least once, and returns its last error.
func Persist(ctx context.Context, request func() error) error {
	for {
		err := request()
		if !Outage(err) {
			return err
		}
		if !wait.Sleep(ctx, 250*time.Millisecond) {
			return err
		}
	}
}
