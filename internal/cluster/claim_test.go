package cluster

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAChangeThatComesBeforeTheMemberHasJoinedWaitsForThat(t *testing.T) {
	cfg := &config.Config{HighAvailability: &config.HighAvailability{ClusterName: "test", ParentPath: "lockstep", SessionTTL: 15 * time.Second}}
	client, err := consul.New(config.Consul{Address: testenv.StartConsul(t).Address})
	testenv.Must(t, err)
	member := New(client, cfg, "one", "127.0.0.1:1", hclog.NewNullLogger())

	ctx, leave := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer leave()
	running.Go(func() { member.Run(ctx) })

	worked := false
	testenv.Must(t, member.WithEditLock(ctx, func(lock *lease.Lock) error {
		worked = true
		return lock.Err()
	}))
	testenv.Equal(t, "the work was done", worked, true)
}
