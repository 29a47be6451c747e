package limit

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var (
	must    = testenv.Must
	oneTask = Limits{{Provider: "edge", Tasks: 1}}
)

// gauge counts those who are inside a limit.
type gauge struct {
	limit  int
	inside atomic.Int64
}

func (g *gauge) enter(t *testing.T) {
	if n := g.inside.Add(1); int(n) > g.limit {
		t.Errorf("%d are inside a limit of %d", n, g.limit)
	}
}

func TestRunsOverAnySetsOfLimitsStayWithinThemAndAllEnd(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			random, l := rand.New(rand.NewPCG(seed, 0)), New()
			gauges := map[string]*gauge{"a": {limit: 1}, "b": {limit: 2}, "c": {limit: 3}}
			var running sync.WaitGroup
			for range 20 {
				var providers []config.Provider
				for _, i := range random.Perm(3)[:random.IntN(4)] {
					name := "abc"[i : i+1]
					providers = append(providers, config.Provider{Limits: []config.ProviderLimit{{Provider: name, Tasks: gauges[name].limit}}})
				}
				limits, patience, work := Of(providers...), time.Duration(random.IntN(40))*time.Second, time.Duration(random.IntN(3))*time.Second
				running.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					release, err := l.Run(ctx, limits, WaitOptions{})
					if err != nil {
						return
					}
					defer release()
					for _, limit := range limits {
						gauges[limit.Provider].enter(t)
						defer gauges[limit.Provider].inside.Add(-1)
					}
					time.Sleep(work)
				})
			}
			running.Wait()
			if len(l.local.places) > 0 {
				t.Errorf("seed %d leaves places taken: %v", seed, l.local.places)
			}
		})
	}
}

func TestCallsBeginInOrderAndAtTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, begun := New(), time.Now()
		starts := make([]time.Duration, 4)
		var calling sync.WaitGroup
		for i := range starts {
			calling.Go(func() {
				release, err := l.Call(t.Context(), Limits{{Provider: "edge", Calls: 2, PerSecond: 2}})
				must(t, err)
				starts[i] = time.Since(begun)
				time.Sleep(3 * time.Second)
				release()
			})
			synctest.Wait()
		}
		calling.Wait()
		if want := []time.Duration{0, 500 * time.Millisecond, 3 * time.Second, 3500 * time.Millisecond}; !slices.Equal(starts, want) {
			t.Errorf("calls began at %v, want %v", starts, want)
		}
	})
}

func TestABorrowerNeverWaitsAndMakesWay(t *testing.T) {
	l := New()
	asked := make(chan struct{})
	giveBack, err := l.Run(t.Context(), oneTask, WaitOptions{Yield: func() { close(asked) }})
	must(t, err)
	if _, err := l.Run(t.Context(), oneTask, WaitOptions{Yield: func() {}}); !errors.Is(err, ErrBusy) {
		t.Fatalf("a second borrower got %v", err)
	}
	go func() {
		<-asked
		giveBack()
	}()
	_, err = l.Run(t.Context(), oneTask, WaitOptions{})
	must(t, err)
}

func TestAMemberWaitsForAnotherUntilItLeavesOrIsDead(t *testing.T) {
	server := testenv.StartConsul(t)
	client, err := consul.New(config.Consul{Address: server.Address})
	must(t, err)
	member := func() *Limiter {
		l := NewShared(lease.Scope{Client: client}, "limits/", 10*time.Second)
		t.Cleanup(l.Close)
		return l
	}
	// behind has a member take the place, which it can only once the holder has ended.
	behind := func(l *Limiter, end func()) (release func()) {
		t.Helper()
		waited := false
		release, err := l.Run(t.Context(), oneTask, WaitOptions{Waiting: func(string) {
			waited = true
			end()
		}})
		must(t, err)
		if !waited {
			t.Fatal("two members were inside a limit of one")
		}
		return release
	}

	first, second := member(), member()
	release, err := first.Run(t.Context(), oneTask, WaitOptions{})
	must(t, err)
	if _, err := second.Run(t.Context(), oneTask, WaitOptions{Yield: func() {}}); !errors.Is(err, ErrBusy) {
		t.Fatalf("a borrower got %v", err)
	}
	behind(second, release)
	behind(member(), func() {
		_, err := server.Session().Destroy(second.shared.session.ID, nil)
		must(t, err)
	})()
}
