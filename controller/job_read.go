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
		if !machine.HandlesInstances(j.Definition, j.surroundings.now(j.Definition.Task)) {
			j.result.Tried = digestsOf(reading)
		} else if seen, err := seenIn(reading); err == nil {
			j.result.Tried = j.Look(time.Now(), seen, j.surroundings.now(j.Definition.Task)).Digests
		}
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
