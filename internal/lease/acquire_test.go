package lease

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestGivingUpInMidRequestLeavesNoLock(t *testing.T) {
	server := testenv.StartConsul(t)
	proxy := testenv.StartProxy(t, server.Address)
	client, err := consul.New(config.Consul{Address: proxy.Address})
	testenv.Must(t, err)
	session, err := NewSession(t.Context(), Scope{Client: client}, "test", time.Minute)
	testenv.Must(t, err)
	defer session.Close()

	// The sender gives up while its request for the lock is on the way.
	ctx, giveUp := context.WithCancel(t.Context())
	var seen atomic.Bool
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/txn" && !seen.Swap(true) {
			giveUp()
			time.Sleep(cleanupTimeout / 10)
		}
		return false
	})
	lock, err := session.Acquire(ctx, Request{Base: "state"})
	if err != nil {
		t.Fatalf("the lock that Consul is about to grant has no holder to release it: %v", err)
	}
	testenv.Must(t, lock.Release())
	if pair := server.Get(lockKey("state")); pair != nil {
		t.Errorf("the lock is still there, with session %q", pair.Session)
	}
}
