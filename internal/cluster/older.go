package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// IsOlder reports whether a member runs 426ecca or an earlier release.
func (p Peer) IsOlder() bool { return !p.Seals }

// olderMembers are those whose release knows no sealing, by ID.
type olderMembers map[string]olderMember

type olderMember struct {
	draining     bool
	missingSince time.Time // since when it has not been listed
}

// note updates the set from the members that Consul lists.
func (older olderMembers) note(peers []Peer, self Peer, now time.Time) {
	for id, member := range older {
		if member.missingSince.IsZero() {
			older[id] = olderMember{draining: member.draining, missingSince: now}
		}
	}
	for _, peer := range peers {
		if !peer.IsOlder() || peer.Is(self) { // the second is a session from before an upgrade
			delete(older, peer.ID)
		}
	}
	for _, peer := range peers {
		if peer.IsOlder() && !peer.Is(self) {
			older[peer.ID] = olderMember{draining: peer.Draining}
		}
	}
}

// names lists the members. One that has vanished still counts for the grace period: when Consul is wiped
// or comes back, all members lose their sessions, and they do not return together.
func (older olderMembers) names(now time.Time, grace time.Duration) (ids []string) {
	for id, member := range older {
		if member.missingSince.IsZero() || !member.draining && now.Sub(member.missingSince) < grace {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (m *Member) listMembers(ctx context.Context) ([]Peer, error) {
	pairs, _, err := m.scope.List(ctx, m.prefix+"members/", lease.Now)
	peers, _ := parseMembers(withoutPrefix(pairs, m.prefix+"members/"))
	return peers, consul.ExplainKeys(err, "listing the members", m.prefix)
}

// OlderMembers names the members that can't read a sealed task. It works before this member has joined.
func (m *Member) OlderMembers(ctx context.Context) ([]string, error) {
	peers, err := m.listMembers(ctx)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.older.note(peers, m.self, time.Now())
	return m.older.names(time.Now(), m.ttl), nil
}
