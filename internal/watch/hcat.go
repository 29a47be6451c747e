package watch

import (
	"context"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/hcat"
	"github.com/hashicorp/hcat/dep"
	vault "github.com/hashicorp/vault/api"
)

// loops is hcat's Watcher, used in the one way that is safe. For each
// dependency, hcat calls Fetch over and over, at most ten times a second, and
// carries each new result to the notifier. Watcher.mu guards it.
type loops struct {
	hcat         *hcat.Watcher
	running      int
	stopCarrying context.CancelFunc // set while any loop runs
}

// newLoops is called once for a Watcher, since hcat starts an idle goroutine
// here that nothing can end.
func newLoops() *loops {
	return &loops{hcat: hcat.NewWatcher(hcat.WatcherInput{Clients: noClients{}, Cache: noCache{}})}
}

func (l *loops) start(d dep.Dependency, n hcat.Notifier) {
	if l.running == 0 {
		ctx, cancel := context.WithCancel(context.Background())
		l.stopCarrying = cancel
		go l.carry(ctx)
	}
	l.running++
	l.hcat.Track(n, d)
	l.hcat.Poll(d)
}

func (l *loops) stop(n hcat.Notifier) {
	// In any other order, hcat can panic while it carries a result.
	l.hcat.MarkForSweep(n)
	l.hcat.Sweep(n)
	l.hcat.Deregister(n)
	l.running--
	if l.running == 0 {
		l.stopCarrying()
	}
}

// carry lets hcat call the notifiers until ctx ends.
func (l *loops) carry(ctx context.Context) {
	for ctx.Err() == nil {
		_ = l.hcat.Wait(ctx) // only ctx's error: a fetcher's errors travel as results
	}
}

// noClients stands in for hcat's own client set, which skips TLS verification.
// A fetcher has its own client.
type noClients struct{}

func (noClients) Consul() *api.Client  { return nil }
func (noClients) Vault() *vault.Client { return nil }
func (noClients) Env() []string        { return nil }
func (noClients) Stop()                {}

// noCache stands in for hcat's cache. A loop that has been stopped can still
// put a result into that, where it would stay for ever.
type noCache struct{}

func (noCache) Save(string, any)          {}
func (noCache) Recall(string) (any, bool) { return nil, false }
func (noCache) Delete(string)             {}
func (noCache) Reset()                    {}
