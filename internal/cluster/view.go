package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// watchFolder hands read every version of the keys in one of the cluster's folders.
func (m *Member) watchFolder(ctx context.Context, folder string, read func(context.Context, api.KVPairs)) {
	for index := uint64(0); ctx.Err() == nil; wait.Sleep(ctx, 20*time.Millisecond) {
		pairs, next, err := m.scope.List(ctx, m.prefix+folder, lease.After(index))
		if index = next; err != nil {
			wait.Sleep(ctx, retryPause)
			continue
		}
		read(ctx, withoutPrefix(pairs, m.prefix+folder))
	}
}

func withoutPrefix(pairs api.KVPairs, prefix string) api.KVPairs {
	for _, pair := range pairs {
		pair.Key = strings.TrimPrefix(pair.Key, prefix)
	}
	return pairs
}

// parseMembers returns the members, oldest first, and the sessions that have ended and left keys behind.
func parseMembers(pairs api.KVPairs) (peers []Peer, ended []string) {
	joined := map[string]uint64{}
	for _, pair := range pairs { // in order, so each lock comes before its record
		session, file, _ := strings.Cut(pair.Key, "/")
		switch {
		case file == ".lock" && pair.Session != "":
			joined[session] = pair.CreateIndex
		case file == ".lock":
			ended = append(ended, session)
		case file == "about" && joined[session] > 0:
			peer := Peer{session: session, joined: joined[session]}
			if err := json.Unmarshal(pair.Value, &peer); err == nil {
				peers = append(peers, peer)
			}
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Compare(a.joined, b.joined) })
	// A daemon that was killed and started again has two sessions for a while.
	all := slices.Clone(peers)
	peers = slices.DeleteFunc(peers, func(p Peer) bool {
		return slices.ContainsFunc(all, func(later Peer) bool { return later.Is(p) && later.joined > p.joined })
	})
	return peers, ended
}

func (m *Member) readMembers(ctx context.Context, pairs api.KVPairs) {
	peers, ended := parseMembers(pairs)
	for _, session := range ended { // none takes its key again
		_, _ = m.scope.Txn(ctx, &api.KVTxnOp{Verb: api.KVDeleteTree, Key: m.prefix + "members/" + session + "/"})
	}
	agreed := m.ConfigsAgree()
	m.update(func() {
		m.peers = peers
		m.older.note(peers, m.self, time.Now())
	})
	if agreed && !m.ConfigsAgree() && len(peers) > 1 {
		m.log.Warn("the members' configurations differ; each task runs with its owner's", "see", "/v1/status/cluster")
	}
}

func (m *Member) readClaims(_ context.Context, pairs api.KVPairs) {
	owners, guests := map[taskID]string{}, map[taskID]string{}
	for _, pair := range pairs {
		base, isLock := strings.CutSuffix(pair.Key, "/.lock")
		switch task, isGuest := strings.CutSuffix(base, guestSuffix); {
		case !isLock || pair.Session == "":
		case isGuest:
			guests[idOf(task)] = pair.Session
		default:
			owners[idOf(task)] = pair.Session
		}
	}
	m.update(func() { m.owners, m.guests = owners, guests })
}

// update changes the view, and wakes whoever waits on it.
func (m *Member) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	working := slices.DeleteFunc(slices.Clone(m.peers), func(p Peer) bool { return p.Draining })
	m.assigned = assign(working, m.owners)
	maps.Copy(m.assigned, m.guests)
	close(m.changed)
	m.changed = make(chan struct{})
}

// await reports whether the view comes to meet a condition before ctx ends. The condition is called with mu.
func (m *Member) await(ctx context.Context, condition func() bool) bool {
	for {
		m.mu.Lock()
		met, changed := condition(), m.changed
		m.mu.Unlock()
		if met {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		}
	}
}
