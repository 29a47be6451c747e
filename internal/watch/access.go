package watch

import (
	"context"
	"errors"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// accessCheck asks whether ACLs explain the small answers in one reading.
type accessCheck struct {
	client *consul.Client
	noACLs bool // learnt from an earlier part
}

// check returns inputs_untrusted if the token can't see all that p should hold.
func (a *accessCheck) check(ctx context.Context, p part, was snapshot.Source) error {
	evidence, err := a.evidenceOfHiding(ctx, p, was)
	if err != nil || evidence == "" {
		return err
	}
	return failure.New(failure.InputsUntrusted, "%s has %d entries where %d were last applied, and ACLs may be hiding some", p.view.Key, p.view.Count, was.Count).
		With("%s", evidence).
		With("the query needs: %s", p.input.Query().Facts().Rule)
}

// evidenceOfHiding tries the surest evidence first, and returns "" if there is none.
func (a *accessCheck) evidenceOfHiding(ctx context.Context, p part, was snapshot.Source) (string, error) {
	q := p.input.Query()
	if !a.noACLs {
		needs, proof := p.input.Needs(p.view, was)
		denied, err := a.client.Denied(q.Options(ctx), needs)
		switch {
		case errors.Is(err, consul.ErrNoACLs):
			a.noACLs = true
		case errors.Is(err, consul.ErrCannotTell): // the weaker evidence below must do
		case err != nil:
			return "", err
		case len(denied) > 0:
			return "the token lacks " + denied[0].String(), nil
		case proof:
			return "", nil // it can still read what has gone, so a narrow token is no cause for doubt
		}
	}
	if p.answer.Filtered && !q.Facts().FilteringIsNormal {
		return "Consul marks the answer as filtered by ACLs", nil
	}
	if a.noACLs || p.view.Count > 0 {
		return "", nil
	}
	sign, err := p.input.SignOfBlindness(ctx, a.client, p.answer)
	if err != nil {
		return "", explainConfirming(err, q)
	}
	return sign, nil
}
