package watch

import (
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// inquiry asks whether ACLs explain small answers.
type inquiry struct {
	client *consul.Client
	ctx    context.Context
	noACLs bool // learnt from an earlier question
}

// checkAccess returns inputs_untrusted if the token can't see all that p should hold.
func (in *inquiry) checkAccess(p part, was snapshot.Source) error {
	distrust := func(evidence string, args ...any) error {
		return failure.New(failure.InputsUntrusted, "%s has %d entries where %d were last applied, and ACLs may be hiding some", p.key(), p.count(), was.Count).
			With(evidence, args...).With("the query needs: %s", p.rule())
	}

	needs, proof := p.needs(was)
	denied, err := []consul.Permission(nil), consul.ErrNoACLs
	if !in.noACLs {
		denied, err = in.client.Denied(p.options(in.ctx), needs)
	}
	in.noACLs = errors.Is(err, consul.ErrNoACLs)
	switch {
	case len(denied) > 0:
		return distrust("the token lacks %s", denied[0])
	case err == nil && proof:
		return nil // it can still read what has gone, so a narrow token is no cause for doubt
	case err != nil && !in.noACLs && !errors.Is(err, consul.ErrCannotTell):
		return err
	case p.answer.filtered && p.kind != kindCatalog: // there, it is normal for a scoped token
		return distrust("Consul marks the answer as filtered by ACLs")
	case in.noACLs || p.count() > 0:
		return nil
	}

	sign, err := in.signOfBlindness(p)
	if err != nil {
		return consul.Explain(err, "confirming "+p.String(), p.rule())
	}
	if sign != "" {
		return distrust("%s", sign)
	}
	return nil
}

// needs lists permissions that p's answer depends on, and reports whether
// holding them proves that what has gone is really gone.
func (p part) needs(was snapshot.Source) (needs []consul.Permission, proof bool) {
	resource := map[kind]string{kindService: "node", kindCatalog: "service", kindKey: "key", kindPrefix: "key"}[p.kind]
	present := p.members()
	for _, name := range was.Sample {
		if _, found := slices.BinarySearch(present, name); !found || p.kind == kindService {
			needs = append(needs, consul.Permission{Resource: resource, Segment: name, Access: "read"})
		}
	}
	proof = len(needs) > 0
	if p.kind == kindService {
		needs = append(needs, consul.Permission{Resource: "service", Segment: p.name, Access: "read"})
	} else if !proof && p.kind != kindCatalog && p.count() == 0 {
		needs, proof = append(needs, consul.Permission{Resource: "key", Segment: p.name, Access: "read"}), true
	}
	return needs, proof
}

// signOfBlindness looks for indirect evidence against an empty answer.
func (in *inquiry) signOfBlindness(p part) (string, error) {
	if p.kind == kindService {
		// The catalog is read between two looks at the health, so that an
		// instance that comes or goes just now is not taken for a hidden one.
		visible := func() (bool, error) {
			entries, _, err := in.client.Health().Service(p.name, "", false, p.options(in.ctx))
			return len(entries) > 0, err
		}
		if seen, err := visible(); seen || err != nil {
			return "", err
		}
		catalog, _, err := in.client.Catalog().Services(p.options(in.ctx))
		if err != nil {
			return "", err
		}
		if _, listed := catalog[p.name]; listed {
			if seen, err := visible(); seen || err != nil {
				return "", err
			}
			return "the catalog lists the service, and its health shows no instance in any state: the token lacks node:read", nil
		}
	}
	if p.kind == kindService || p.source.instances != nil {
		nodes, _, err := in.client.Catalog().Nodes(p.options(in.ctx))
		if len(nodes) == 0 && err == nil {
			return "the token sees no node at all: it lacks node:read", nil
		}
		if err != nil || p.kind == kindService {
			return "", err
		}
	}
	if len(p.answer.catalog) > 0 {
		return "", nil
	}
	if in.client.Token() == "" {
		return "ACLs are on, and there is no token", nil
	}
	token, _, err := in.client.ACL().TokenReadSelf(new(api.QueryOptions).WithContext(in.ctx))
	if err == nil && len(token.Policies)+len(token.Roles)+len(token.ServiceIdentities)+len(token.NodeIdentities)+len(token.TemplatedPolicies) == 0 {
		return "the token has no policy", nil
	}
	return "", err
}
