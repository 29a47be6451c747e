package controller

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/watch"
)

// read takes the newest data that can be trusted.
func (a *attempt) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, readLimit, errSlowRead)
	defer cancel()
	for {
		reading, err := a.readWatches()
		if errors.Is(err, watch.ErrPending) || consul.Outage(err) {
			if a.wait(ctx, time.Time{}); ctx.Err() == nil {
				continue
			}
			if errors.Is(err, watch.ErrPending) || failure.CodeOf(context.Cause(ctx)) == failure.Interrupted {
				return context.Cause(ctx)
			}
		}
		if err != nil || reading.Digest == a.reading.Digest {
			return err
		}
		if a.tried = reading; !a.destroying() {
			if err := a.verify(ctx, reading); errors.Is(err, watch.ErrStale) {
				continue
			} else if err != nil {
				return err
			}
			a.watches.Trust()
		}
		a.reading = reading
		return nil
	}
}

func (a *attempt) verify(ctx context.Context, reading digested) error {
	if approval := a.memory.Approval; approval != nil && approval.Code == failure.InputsUntrusted && approval.Input == reading.Digest {
		a.e.run.ApprovedBy = approval.By
		accepted := reading.Summary()
		a.memory.Applied.Sources, a.memory.Applied.Indexes, a.memory.Applied.Rewind = accepted.Sources, accepted.Indexes, nil
	}
	if hold := a.memory.Hold; hold != nil && hold.Reason.Code == failure.InputsUntrusted {
		reading.Refresh(ctx)
		if fresh, err := a.readWatches(); err != nil || fresh.Digest != reading.Digest {
			return watch.ErrStale
		}
	}
	return reading.Verify(ctx, &a.memory.Applied)
}

// digested is a reading with its digests.
type digested struct {
	reading
	Digest, Trigger string
}

func (l *loop) readWatches() (digested, error) {
	r, err := l.watches.Read()
	if err != nil {
		return digested{}, err
	}
	all, trigger := r.Digests()
	return digested{r, all, trigger}, nil
}
