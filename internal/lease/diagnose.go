package lease

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Diagnose looks into a lost session, and adds what it finds to the failure.
func (s *Session) Diagnose(ctx context.Context, lost *failure.Error) *failure.Error {
	ctx, cancel := context.WithTimeout(ctx, 2*cleanupTimeout)
	defer cancel()
	if err := s.Client.CheckLeader(ctx, cleanupTimeout); err != nil {
		return withEvidenceOf(lost, err).With("%s", lost.Message)
	}
	if split := s.Client.CheckSplit(ctx); split != nil {
		return failure.From(split, failure.ConsulSplitCluster).With("%s (session %s)", lost.Message, s.ID)
	}
	if leader, err := s.Client.Status().LeaderWithQueryOptions(s.Query(ctx)); err == nil {
		lost = lost.With("Consul answers now, as one cluster whose leader is %s", leader)
	}
	if node, exists := s.node(ctx); exists {
		return lost.With("the session still exists, on node %s", node)
	}

	// A session ends with its node, and a new one shows whether that was why.
	probe, err := NewSession(ctx, s.Scope, "lockstep diagnosis", s.ttl)
	if err != nil {
		return withEvidenceOf(lost, err).With("before that: %s", lost.Message)
	}
	defer probe.Close()
	node, _ := probe.node(ctx)
	return lost.With("a new session works, on node %s. Consul keeps no record of why the old one ended: "+
		"it was destroyed, it expired, or its node left for a time", node)
}

// withEvidenceOf returns the failure in err, with the evidence of the loss that it explains.
func withEvidenceOf(lost *failure.Error, err error) *failure.Error {
	cause := *failure.From(err, failure.ConsulUnreachable)
	cause.Evidence = slices.Concat(cause.Evidence, lost.Evidence)
	return &cause
}

// node returns the node that Consul has the session on, or "unknown".
func (s *Session) node(ctx context.Context) (name string, exists bool) {
	entry, _, err := s.Client.Session().Info(s.ID, s.Query(ctx))
	if err != nil || entry == nil {
		return "unknown", false
	}
	return entry.Node, true
}
