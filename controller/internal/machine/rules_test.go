package machine

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-sync/lockstep/config"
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
			r.note(epoch, failure.New(code, "x"), Outcome{}, false)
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
			r.note(epoch, failure.New(failure.RateLimited, "x"), Outcome{}, false)
			if got := r.parallelism(&config.Policy{Parallelism: own}); got != parallelism {
				t.Errorf("with %d of its own, after %d failures: %d, want %d", own, i+1, got, parallelism)
			}
		}
	}
}

func TestARetrySkipsItsRefreshButNotForGood(t *testing.T) {
	now, lag := epoch, failure.New(failure.EventualConsistency, "x")
	var r retries
	r.note(now, lag, Outcome{Started: true, Changes: []state.Change{{Address: "a"}}}, false)
	var skips []bool
	for range 8 {
		skips = append(skips, r.skipRefresh(true) || r.justCreated(now))
		r.note(now, lag, Outcome{Started: true}, skips[len(skips)-1])
		now = now.Add(lagAllowance / 4)
	}
	if diff := cmp.Diff([]bool{true, true, true, true, true, true, true, false}, skips); diff != "" {
		t.Error(diff)
	}

	// A device that is down, or a run with nothing new to apply, never passes by skipping.
	down, flaky := retries{}, retries{}
	for range 2 {
		down.note(now, lag, Outcome{}, false)
		flaky.note(now, lag, Outcome{FlakyReads: true}, false)
	}
	if down.skipRefresh(true) || flaky.skipRefresh(false) || !flaky.skipRefresh(true) {
		t.Error(down, flaky)
	}
}

func TestARefreshWaitsOutALagThatHasBeenSeen(t *testing.T) {
	created := Outcome{Started: true, Counts: state.Counts{Add: 1}, Changes: []state.Change{{Address: "a"}}}
	var l lag
	var r retries
	l.note(epoch, nil, created)
	before := l.hidesObjects(epoch)
	l.note(epoch, failure.New(failure.EventualConsistency, "x"), created)
	r.note(epoch, failure.New(failure.RateLimited, "x"), created, true)
	during := l.hidesObjects(epoch) && r.justCreated(epoch)
	later := epoch.Add(lagAllowance)
	if before || !during || l.hidesObjects(later) || r.justCreated(later) {
		t.Error(before, during, l, r)
	}
	created.ProviderUse = []state.ProviderUse{{Hosted: true}}
	l.note(epoch, nil, created)
	if l.hidesObjects(epoch) {
		t.Error("a refresh is left out, though the host waits for what it has made")
	}
}

func TestGuardsTripOnlyPastTheirLimits(t *testing.T) {
	destroyTwo := &state.Plan{Counts: state.Counts{Add: 1, Destroy: 2}, Resources: 4}
	for i, c := range []struct {
		guard config.Guard
		plan  *state.Plan
		want  failure.Code
	}{
		{config.Guard{MaxDestroy: new(2), MaxDestroyPercent: new(50), MinInstances: 3}, destroyTwo, ""},
		{config.Guard{MaxDestroy: new(1)}, destroyTwo, failure.GuardTripped},
		{config.Guard{MaxDestroyPercent: new(49)}, destroyTwo, failure.GuardTripped},
		{config.Guard{MinInstances: 4, RequireApproval: true}, destroyTwo, failure.GuardTripped},
		{config.Guard{RequireApproval: true}, destroyTwo, failure.ApprovalRequired},
		{config.Guard{MinInstances: 4, RequireApproval: true}, &state.Plan{}, ""},
		{config.Guard{RequireApproval: true}, &state.Plan{Counts: state.Counts{Import: 1}}, failure.ApprovalRequired},
		{config.Guard{RequireApproval: true}, &state.Plan{Counts: state.Counts{Move: 1}}, failure.ApprovalRequired},
		{config.Guard{RequireApproval: true}, &state.Plan{Counts: state.Counts{Invoke: 1}}, failure.ApprovalRequired},
		{config.Guard{MaxDestroy: new(0)}, &state.Plan{Counts: state.Counts{Forget: 1}}, failure.GuardTripped},
		{config.Guard{MaxDestroy: new(0)}, &state.Plan{Counts: state.Counts{Move: 1, Import: 1}}, ""},
	} {
		if got := failure.CodeOf(CheckGuard(c.guard, c.plan, Population{Instances: 3, Watched: true})); got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}
