package consul

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// A balancer that picks one of two clusters at random sends all of these
	// samples to the same one once in 32,768 times.
	samples        = 16
	samplesAtOnce  = 4
	samplesTimeout = 3 * time.Second
)

// CheckSplit checks now whether the address leads to more than one cluster. It
// returns consul_split_cluster or nil. While Consul can't be reached, the
// earlier verdict is kept.
func (c *Client) CheckSplit(ctx context.Context) error {
	c.split.check(ctx, time.Now())
	return c.split.result()
}

// Split returns the verdict of the latest check. It checks first only if no check
// has been decided yet, or if the latest found a split that may be mended.
func (c *Client) Split(ctx context.Context) error {
	if c.split.verdict.Load() != nil {
		return c.CheckSplit(ctx)
	}
	if !c.split.decided.Load() {
		c.split.check(ctx, time.Time{})
	}
	return c.split.result()
}

func (d *splitDetector) result() error {
	if verdict := d.verdict.Load(); verdict != nil {
		return verdict
	}
	return nil
}

// WatchSplit keeps Split's verdict fresh until ctx ends.
func (c *Client) WatchSplit(ctx context.Context) {
	for {
		c.split.check(ctx, time.Now().Add(-c.split.interval/2))
		if !wait.Sleep(ctx, c.split.interval) {
			return
		}
	}
}

// splitDetector tells clusters apart by their Raft peers. Leaders alone won't
// do: during an election, the servers of one cluster name different leaders.
// Its lists of peers always overlap, since Raft changes one peer at a time.
type splitDetector struct {
	status   *api.Status
	address  string
	interval time.Duration

	verdict atomic.Pointer[failure.Error]
	decided atomic.Bool
	turn    chan struct{} // held during a check
	begun   time.Time     // of the latest check that decided; guarded by turn
}

func newSplitDetector(client *api.Client, address string) *splitDetector {
	return &splitDetector{status: client.Status(), address: address, interval: 30 * time.Second, turn: make(chan struct{}, 1)}
}

// check updates the verdict, unless a check has begun since the given time. So
// callers that arrive together share one.
func (d *splitDetector) check(ctx context.Context, since time.Time) {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return
	}
	if d.begun.After(since) {
		return
	}
	begun := time.Now()
	if verdict, decided := d.judge(ctx); decided {
		d.verdict.Store(verdict)
		d.decided.Store(true)
		d.begun = begun
	}
}

func (d *splitDetector) judge(ctx context.Context) (verdict *failure.Error, decided bool) {
	// Twice, since a lone server that comes back at a new address also shows
	// two lists, though only once.
	var one, other []string
	for range 2 {
		lists := Sample(ctx, d.status.PeersWithQueryOptions)
		if one, other = disjointPair(lists); one == nil {
			return nil, len(lists) >= samples/2
		}
	}
	leaders := slices.DeleteFunc(Sample(ctx, d.status.LeaderWithQueryOptions), func(leader string) bool { return leader == "" })
	slices.Sort(leaders)
	leaders = slices.Compact(leaders)

	verdict = failure.New(failure.ConsulSplitCluster, "%s leads to separate Consul clusters", d.address)
	if len(leaders) > 1 {
		verdict.Message += ", whose leaders are " + strings.Join(leaders, " and ")
	}
	return verdict.
		With("leaders seen over new connections: %s", strings.Join(leaders, ", ")).
		With("one cluster's servers: %s", strings.Join(one, ", ")).
		With("another's servers: %s", strings.Join(other, ", ")), true
}

// disjointPair returns two lists that have members but none in common, or nil.
func disjointPair(lists [][]string) (one, other []string) {
	for _, list := range lists {
		slices.Sort(list)
	}
	slices.SortFunc(lists, slices.Compare)
	for i, one := range lists {
		for _, other := range lists[i+1:] {
			shared := slices.ContainsFunc(one, func(peer string) bool { return slices.Contains(other, peer) })
			if len(one) > 0 && len(other) > 0 && !shared {
				return one, other
			}
		}
	}
	return nil, nil
}

// Sample asks one question over many new connections, to hear from everything
// behind a balancer, and returns the answers that came. It asks nothing else in
// between: a balancer that alternates would send each question to its own side.
func Sample[T any](ctx context.Context, ask func(*api.QueryOptions) (T, error)) []T {
	ctx, cancel := context.WithTimeout(WithNewConnections(ctx), samplesTimeout)
	defer cancel()
	// A request that failed is no evidence either way.
	return slices.Concat(wait.Map(make([]struct{}, samples), samplesAtOnce, func(struct{}) []T {
		if answer, err := ask(new(api.QueryOptions).WithContext(ctx)); err == nil {
			return []T{answer}
		}
		return nil
	})...)
}
