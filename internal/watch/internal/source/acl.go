package source

import (
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// The ACL rules and the signs of hidden data that several kinds share.

// andNodes adds to a service's rule. Consul hides an instance whose node the
// token may not read.
func andNodes(serviceRule string) string {
	return serviceRule + " and " + consul.Rule("node_prefix", "", "read")
}

func wholeCatalogRule() string { return andNodes(consul.Rule("service_prefix", "", "read")) }

// toRead returns the permission to read each named thing.
func toRead(resource string, names ...string) []consul.Permission {
	var needs []consul.Permission
	for _, name := range names {
		needs = append(needs, consul.Permission{Resource: resource, Segment: name, Access: "read"})
	}
	return needs
}

// entriesOf is for names that are their own subjects.
func entriesOf(names []string) []snapshot.Entry {
	entries := make([]snapshot.Entry, len(names))
	for i, name := range names {
		entries[i].Subject = name
	}
	return entries
}

// signOfHiddenNodes relies on every datacenter having a node: its server.
func signOfHiddenNodes(ctx context.Context, client *consul.Client, where scope) (string, error) {
	nodes, _, err := client.Catalog().Nodes(where.Options(ctx))
	if err != nil || len(nodes) > 0 {
		return "", err
	}
	return "the token sees no node at all: it lacks node:read", nil
}

// signOfPowerlessToken finds a token that may do nothing. It assumes that ACLs are on.
func signOfPowerlessToken(ctx context.Context, client *consul.Client) (string, error) {
	if client.Token() == "" {
		return "ACLs are on, and there is no token", nil
	}
	token, _, err := client.ACL().TokenReadSelf(new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return "", err
	}
	grants := len(token.Policies) + len(token.Roles) + len(token.ServiceIdentities) + len(token.NodeIdentities) + len(token.TemplatedPolicies)
	if grants == 0 {
		return "the token has no policy", nil
	}
	return "", nil
}
