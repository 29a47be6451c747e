// Package cluster shares tasks among several daemons. A member is a Consul
// session, and a task's owner is the member that holds its claim. There is no
// other coordination.
//
// Under the cluster's prefix:
//
//	members/SESSION/.lock    held while the member lives
//	members/SESSION/about    its ID, address, tasks and configuration digest
//	claims/TASK/.lock        held by the task's owner
//	claims/TASK/guest/.lock  held by a -once that asks for the task
//	editing/.lock            held while a member changes a task
//	store/                   see package store
package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	aboutVersion = 1
	retryPause   = 250 * time.Millisecond
)

// Peer is a member, as it describes itself.
type Peer struct {
	Version      int      `json:"version"`
	ID           string   `json:"id"`
	Address      string   `json:"address"` // of its API
	ServiceName  string   `json:"service_name"`
	ConfigDigest string   `json:"config_digest"`
	Tasks        []taskID `json:"tasks"`
	Draining     bool     `json:"draining,omitempty"` // it is stopping, and takes no task
	// ProofDigest is the digest of the secret by which the others know its requests.
	ProofDigest string `json:"proof_digest,omitempty"`
	// UID is the user that it runs as, by which members on one host know its connections.
	UID *int `json:"uid,omitempty"`
	// Seals says that its release can read a sealed task.
	Seals bool `json:"seals,omitempty"`

	session string
	joined  uint64 // Consul's index
}

// Member is this daemon's place in a cluster.
type Member struct {
	proof  string
	name   string
	scope  lease.Scope
	prefix string
	ttl    time.Duration
	log    hclog.Logger
	pace   *rate.Limiter // of attempts to claim
	edited chan struct{} // self has changed

	mu       sync.Mutex
	self     Peer
	session  *lease.Session // nil between sessions
	peers    []Peer         // oldest first
	older    olderMembers
	owners   map[taskID]string
	guests   map[taskID]string // that ask for a task
	assigned map[taskID]string
	changed  chan struct{} // closed when any of the above changes
}

// Prefix is the folder of a cluster's keys.
func Prefix(ha *config.HighAvailability) string {
	return path.Join(ha.ParentPath, "clusters", ha.ClusterName) + "/"
}

// New prepares a member, which joins in Run.
func New(client *consul.Client, cfg *config.Config, id, address string, log hclog.Logger) *Member {
	ha, proof := cfg.HighAvailability, rand.Text()
	return &Member{
		proof: proof,
		name:  ha.ClusterName, scope: lease.Scope{Client: client, Namespace: ha.Namespace}, prefix: Prefix(ha), ttl: ha.SessionTTL, log: log,
		pace: rate.NewLimiter(200, 8), edited: make(chan struct{}, 1), changed: make(chan struct{}), older: olderMembers{},
		self: Peer{
			Version: aboutVersion, ID: id, Address: address, ServiceName: cfg.Consul.Registration.ServiceName,
			ProofDigest: digestOf(proof), UID: new(os.Geteuid()), Seals: true,
		},
	}
}

// Name is the cluster's name.
func (m *Member) Name() string { return m.name }

// Offer says which tasks this member can run, and under which configuration.
func (m *Member) Offer(tasks []string, configDigest string) {
	ids := make([]taskID, len(tasks))
	for i, task := range tasks {
		ids[i] = idOf(task)
	}
	slices.Sort(ids)
	m.edit(func(self *Peer) { self.Tasks, self.ConfigDigest = ids, configDigest })
}

// Drain tells the others to take over this member's tasks as it releases them.
func (m *Member) Drain() { m.edit(func(self *Peer) { self.Draining = true }) }

func (m *Member) edit(change func(*Peer)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.self)
	wait.Wake(m.edited)
}

// Run keeps the member in the cluster, with a new session whenever one is lost,
// until ctx ends. Claims must be released before then, or they incur a lock-delay.
func (m *Member) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { m.watchFolder(ctx, "members/", m.readMembers) })
	following.Go(func() { m.watchFolder(ctx, "claims/", m.readClaims) })
	for reported := ""; ctx.Err() == nil; wait.Sleep(ctx, time.Second) {
		if err := m.serve(ctx); ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			m.log.Warn("this member is out of the cluster, and will join again", "error", err)
		}
	}
}

// serve is the life of one session.
func (m *Member) serve(ctx context.Context) error {
	self := m.Self()
	session, err := lease.NewSession(ctx, m.scope, "lockstep: member "+self.ID, m.ttl)
	if err != nil {
		return err
	}
	defer session.Close()
	base := m.prefix + "members/" + session.ID
	lock, err := session.Acquire(ctx, lease.Request{Base: base, Info: lease.Info{Operation: "member", Who: self.ID}})
	if err != nil {
		return err
	}
	defer func() {
		m.update(func() { m.session = nil })
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = m.scope.Txn(parting, &api.KVTxnOp{Verb: api.KVDeleteTree, Key: base + "/"}) // or else the others sweep it
		_ = lock.Release()
	}()
	m.update(func() { m.session = session })
	m.log.Info("joined the cluster", "cluster", m.name, "id", self.ID, "session", session.ID)

	for {
		about, err := json.Marshal(m.Self())
		if err != nil {
			return err
		}
		var again <-chan time.Time
		if _, err := lock.Fenced(ctx, &api.KVTxnOp{Verb: api.KVSet, Key: base + "/about", Value: about}); err != nil {
			again = time.After(retryPause)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-lock.Context().Done():
			session.Abandon(context.Cause(lock.Context()))
			return context.Cause(lock.Context())
		case <-m.edited:
		case <-again:
		}
	}
}

// Self describes this member.
func (m *Member) Self() Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.self
}

// Peers lists the members, oldest first. The first is called the leader, though
// it has no more to do than the rest.
func (m *Member) Peers() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peers
}

// Configs lists the digests of the members' configurations, without repeats.
func (m *Member) Configs() []string {
	digests := []string{m.Self().ConfigDigest}
	for _, peer := range m.Peers() {
		digests = append(digests, peer.ConfigDigest)
	}
	return sorted.Set(digests)
}

// ConfigsAgree reports whether every member has this one's configuration.
func (m *Member) ConfigsAgree() bool { return len(m.Peers()) > 0 && len(m.Configs()) == 1 }

// InAnotherConfig reports whether a member whose configuration differs has a task.
func (m *Member) InAnotherConfig(task string) bool {
	self := m.Self()
	return slices.ContainsFunc(m.Peers(), func(p Peer) bool {
		return !p.Is(self) && p.ConfigDigest != self.ConfigDigest && slices.Contains(p.Tasks, idOf(task))
	})
}

// Owner returns the member that holds a task's claim.
func (m *Member) Owner(task string) (Peer, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	session := m.owners[idOf(task)]
	if i := slices.IndexFunc(m.peers, func(p Peer) bool { return p.session == session }); i >= 0 {
		return m.peers[i], true
	}
	return Peer{}, false
}

// AwaitLoss reports, unless ctx ends first, that a member does not hold a task's claim.
func (m *Member) AwaitLoss(ctx context.Context, task string, p Peer) bool {
	return m.await(ctx, func() bool { return m.owners[idOf(task)] != p.session })
}

// Is reports whether two records are of one daemon, perhaps from different sessions.
func (p Peer) Is(other Peer) bool { return p.ID == other.ID && p.Address == other.Address }

// Owned counts the tasks whose claims a member holds.
func (m *Member) Owned(p Peer) (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, session := range m.owners {
		if session == p.session {
			count++
		}
	}
	return count
}
