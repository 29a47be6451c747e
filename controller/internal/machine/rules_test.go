package machine

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestABufferEndsAfterQuietOrAtItsMax(t *testing.T) {
	period := config.BufferPeriod{Enabled: true, Min: 5 * time.Second, Max: 12 * time.Second}
	start := epoch
	var b buffer
	for _, step := range []struct {
		at     time.Duration
		digest string
		end    time.Duration
	}{{0, "a", 5}, {3, "a", 5}, {4, "b", 9}, {8, "c", 12}} {
		b.note(step.digest, start.Add(step.at*time.Second))
		if b.end(period).Sub(start) != step.end*time.Second {
			t.Errorf("after %v it ends at %s", step, b.end(period).Sub(start))
		}
	}
}

func TestPausesGrowByClass(t *testing.T) {
	policy := config.Retry{Min: time.Second, Max: time.Minute}
	for code, seconds := range map[failure.Code][]float64{
		failure.RateLimited:   {1, 2, 4, 8, 16, 32, 45, 45},
		failure.ApplyFailed:   {1, 2, 5, 10, 20, 40, 45},
		failure.ProviderAuth:  {60, 60},
		failure.AlreadyExists: {5, 10, 20, 40, 45},
	} {
		var r retries
		for i, least := range seconds {
			r.note(epoch, failure.New(code, "x"), workspace.Result{}, NoLease, false)
			if got := r.pause(policy, rand.N[time.Duration]).Seconds(); got < least || got > min(least*1.34, 60) {
				t.Errorf("%s: pause %d is %v s, want about %v", code, i+1, got, least)
			}
		}
	}
}

func TestThrottlingHalvesTheTasksOwnParallelism(t *testing.T) {
	for own, want := range map[int][]int{0: {0, 5, 2, 1, 1}, 1: {0, 1, 1}, 4: {0, 2, 1}, 40: {0, 20, 10, 5, 2, 1, 1}} {
		var r retries
		for i, parallelism := range want {
			r.note(epoch, failure.New(failure.RateLimited, "x"), workspace.Result{}, NoLease, false)
			if got := r.parallelism(&config.Policy{Parallelism: own}); got != parallelism {
				t.Errorf("with %d of its own, after %d failures: %d, want %d", own, i+1, got, parallelism)
			}
		}
	}
}

func TestARetrySkipsItsRefreshButNotForGood(t *testing.T) {
	now, lag := epoch, failure.New(failure.EventualConsistency, "x")
	var r retries
	r.note(now, lag, workspace.Result{Started: true, Changes: []state.Change{{Address: "a"}}}, NoLease, false)
	var skips []bool
	for range 8 {
		skips = append(skips, r.skipRefresh(true) || now.Before(r.hiddenUntil()))
		r.note(now, lag, workspace.Result{Started: true}, NoLease, skips[len(skips)-1])
		now = now.Add(lagAllowance / 4)
	}
	if diff := cmp.Diff([]bool{true, true, true, true, true, true, true, false}, skips); diff != "" {
		t.Error(diff)
	}

	// A device that is down, or a run with nothing new to apply, never passes by skipping.
	down, flaky := retries{}, retries{}
	for range 2 {
		down.note(now, lag, workspace.Result{}, NoLease, false)
		flaky.note(now, lag, workspace.Result{Failure: workspace.Failure{FlakyReads: true}}, NoLease, false)
	}
	if down.skipRefresh(true) || flaky.skipRefresh(false) || !flaky.skipRefresh(true) {
		t.Error(down, flaky)
	}
}

func TestARefreshWaitsOutALagThatHasBeenSeen(t *testing.T) {
	created := workspace.Result{Started: true, Counts: state.Counts{Add: 1}, Changes: []state.Change{{Address: "a"}}}
	var l lag
	var r retries
	l.note(epoch, nil, created)
	before := epoch.Before(l.hiddenUntil())
	l.note(epoch, failure.New(failure.EventualConsistency, "x"), created)
	r.note(epoch, failure.New(failure.RateLimited, "x"), created, NoLease, true)
	during := epoch.Before(l.hiddenUntil()) && epoch.Before(r.hiddenUntil())
	later := epoch.Add(lagAllowance)
	if before || !during || later.Before(l.hiddenUntil()) || later.Before(r.hiddenUntil()) {
		t.Error(before, during, l, r)
	}
	created.ProviderUse = []state.ProviderUse{{Hosted: true}}
	l.note(epoch, nil, created)
	if epoch.Before(l.hiddenUntil()) {
		t.Error("a refresh is left out, though the host waits for what it has made")
	}
}
