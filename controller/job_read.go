package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/watch"
)

// This file has how a job comes by data that it can trust.

// read takes the newest data that can be trusted, waiting out a short outage.
func (j *job) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, readLimit, errSlowRead)
	defer cancel()
	for {
		reading, err := j.awaitAnswer(ctx)
		if err != nil {
			return err
		}
		j.noteTried(reading)
		if j.reading != nil && digestsOf(reading) == digestsOf(j.reading) {
			return nil // it has been verified
		}
		if j.Kind == machine.Apply { // to a destroy, the data makes no difference
			err = j.verify(ctx, reading)
		}
		if err == nil {
			j.reading = reading
		}
		if !errors.Is(err, watch.ErrStale) {
			return err
		}
	}
}

// noteTried keeps the digests of a reading as the machine has them, so that the same data causes no further run.
func (j *job) noteTried(reading reading) {
	seen, around := seenIn(reading), j.surroundings.now(j.Definition.Task)
	if machine.HandlesInstances(j.Definition, around) {
		var err error
		if seen, err = seen.WithData(); err != nil {
			return
		}
	}
	j.result.Tried = j.lookAfresh(seen, around).Digests
}

// lookAfresh goes by the machine's timers for missing instances: while the job
// waited, those may have come back, and have gone in another blip.
func (j *job) lookAfresh(seen machine.Seen, around machine.Circumstances) machine.Outlook {
	j.Timers.Missing = j.view().Missing
	return j.Look(time.Now(), seen, around)
}

func (j *job) awaitAnswer(ctx context.Context) (reading, error) {
	for {
		reading, err := j.watches.Read()
		if !errors.Is(err, watch.ErrPending) && !consul.Outage(err) {
			return reading, err
		}
		select {
		case <-j.newData:
		case <-ctx.Done():
			if consul.Outage(err) && errors.Is(context.Cause(ctx), errSlowRead) {
				return nil, err // it says more
			}
			return nil, context.Cause(ctx)
		}
	}
}

// verify returns watch.ErrStale if Consul turns out to have newer data.
func (j *job) verify(ctx context.Context, reading reading) error {
	digests := digestsOf(reading)
	if by, accepted := j.Accepts(digests.All); accepted {
		j.result.ApprovedBy, j.unvouched = by, cmp.Or(j.unvouched, new(j.Baseline))
		j.Baseline.Accept(reading.Summary())
	}
	if j.Reread {
		reading.Refresh(ctx)
		if fresh, err := j.watches.Read(); err != nil || digestsOf(fresh) != digests {
			return watch.ErrStale
		}
	}
	if err := reading.Verify(ctx, &j.Baseline); err != nil {
		return err
	}
	j.watches.Trust()
	return nil
}
