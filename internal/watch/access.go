package watch

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// policyLag is how long an agent may go on allowing what its servers already
// hide. It keeps a policy for 30 s by default.
const policyLag = time.Minute

const markedAsFiltered = "Consul marks the answer as filtered by ACLs"

// accessCheck asks whether ACLs explain the losses in one reading.
type accessCheck struct {
	subscription *Subscription
	applied      *snapshot.Summary
	noACLs       bool // learnt from an earlier part
}

// check returns inputs_untrusted if the token can't see all that an answer should hold.
func (a *accessCheck) check(ctx context.Context, l loss) error {
	evidence, err := a.evidenceOfHiding(ctx, l)
	if err != nil || evidence == "" {
		return err
	}
	held := failure.New(failure.InputsUntrusted, "%s has %d entries where %d were last applied, and ACLs may be hiding some", l.view.Key, l.view.Count, l.was.Count)
	if len(l.gone) > 0 {
		held = held.With("%d of those have gone; the first is on or called %q", l.count(), l.gone[0].Subject)
	}
	return held.With("%s", evidence).With("the query needs: %s", l.input.Query().Facts().Rule)
}

// evidenceOfHiding tries the surest evidence first, and returns "" if there is none.
func (a *accessCheck) evidenceOfHiding(ctx context.Context, l loss) (string, error) {
	q, client := l.input.Query(), a.subscription.watcher.client
	canRead := false // what has gone
	if !a.noACLs {
		denied, err := client.Denied(q.Options(ctx), l.needs)
		switch {
		case errors.Is(err, consul.ErrNoACLs):
			a.noACLs = true
		case errors.Is(err, consul.ErrCannotTell): // the weaker evidence below must do
		case err != nil:
			return "", err
		case len(denied) > 0:
			return "the token lacks " + denied[0].String(), nil
		default:
			canRead = len(l.gone) > 0 || !l.certain() && l.view.NeedsSuffice
		}
	}
	// A blocking query that is served by streaming is never marked as filtered.
	if l.certain() && (!a.noACLs || l.view.Count == 0 || l.answer.Filtered) {
		if err := a.subscription.confirm(ctx, l); err != nil {
			return "", err
		}
	}

	switch marked := l.answer.Filtered && !q.Facts().FilteringIsNormal; {
	case marked && (!canRead || !l.exact && l.certain()): // the mark outranks a sample
		return markedAsFiltered, nil
	case marked && l.certain() && !l.was.Filtered:
		return a.evidenceOfNewMark(time.Now()), nil
	case canRead, a.noACLs, l.view.Count > 0: // a narrow token is no cause for doubt
		return "", nil
	}
	sign, err := l.input.SignOfHiding(ctx, client, l.answer)
	if err != nil {
		return "", explainConfirming(err, q)
	}
	return sign, nil
}

// evidenceOfNewMark believes the agent that the token may read what has gone,
// once the agent must have heard of whatever has caused the mark.
func (a *accessCheck) evidenceOfNewMark(now time.Time) string {
	if a.applied.FilteredSince.IsZero() {
		a.applied.FilteredSince = now
	}
	if now.Sub(a.applied.FilteredSince) >= policyLag {
		return ""
	}
	return markedAsFiltered + ", and did not before; it is applied if the token can still read what has gone at " +
		a.applied.FilteredSince.Add(policyLag).UTC().Format(time.RFC3339)
}
