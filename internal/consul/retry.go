package consul

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// IsOutage reports whether an error means that Consul is away, as in an election.
func IsOutage(err error) bool { return failure.CodeOf(err).IsOutage() }

// RetryDuringOutage repeats a request through an outage, until ctx ends. It makes the
// request at least once, and returns its last error.
func RetryDuringOutage(ctx context.Context, request func() error) error {
	for {
		err := request()
		if !IsOutage(err) || !wait.Sleep(ctx, 250*time.Millisecond) {
			return err
		}
	}
}
