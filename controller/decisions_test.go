package controller

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestABufferEndsAfterQuietOrAtItsMax(t *testing.T) {
	period := config.BufferPeriod{Enabled: true, Min: 5 * time.Second, Max: 12 * time.Second}
	start := time.Now()
	var b buffer
	for _, step := range []struct {
		at     time.Duration
		digest string
		end    time.Duration
	}{{0, "a", 5}, {3, "a", 5}, {4, "b", 9}, {8, "c", 12}} {
		if b.note(step.digest, start.Add(step.at*time.Second)); b.end(period).Sub(start) != step.end*time.Second {
			t.Errorf("after %v it ends at %s", step, b.end(period).Sub(start))
		}
	}
}

func TestPausesGrowByClass(t *testing.T) {
	policy := config.Retry{Min: time.Second, Max: time.Minute}
	for code, seconds := range map[failure.Code][]float64{
		failure.RateLimited:  {1, 2, 4, 8, 16, 32, 45, 45},
		failure.ApplyFailed:  {1, 2, 5, 10, 20, 40, 45},
		failure.ProviderAuth: {60, 60},
	} {
		var r retries
		for i, least := range seconds {
			r.note(failure.New(code, "x"), driver.Outcome{}, false)
			if got := r.pause(policy, rand.N[time.Duration]).Seconds(); got < least || got > min(least*1.34, 60) {
				t.Errorf("%s: pause %d is %v s, want about %v", code, i+1, got, least)
			}
		}
	}
}

func TestARetrySkipsItsRefreshButNotForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lag := failure.New(failure.EventualConsistency, "x")
		var r retries
		r.note(lag, driver.Outcome{Started: true, Changes: []state.Change{{Address: "a"}}}, false)
		var skips []bool
		for range 8 {
			skips = append(skips, r.skipRefresh(true))
			r.note(lag, driver.Outcome{Started: true}, skips[len(skips)-1])
			time.Sleep(lagAllowance / 4)
		}
		if diff := cmp.Diff([]bool{true, true, true, true, true, true, true, false}, skips); diff != "" {
			t.Error(diff)
		}

		// A device that is down, or a run with nothing new to apply, never passes by skipping.
		down, flaky := retries{}, retries{}
		for range 2 {
			down.note(lag, driver.Outcome{}, false)
			flaky.note(lag, driver.Outcome{FlakyReads: true}, false)
		}
		if down.skipRefresh(true) || flaky.skipRefresh(false) || !flaky.skipRefresh(true) {
			t.Error(down, flaky)
		}
	})
}

func TestARefreshWaitsOutALagThatHasBeenSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		created := driver.Outcome{Started: true, Counts: state.Counts{Add: 1}, Changes: []state.Change{{Address: "a"}}}
		var l lag
		var r retries
		l.note(nil, created)
		before := l.hidesObjects()
		l.note(failure.New(failure.EventualConsistency, "x"), created)
		r.note(failure.New(failure.RateLimited, "x"), created, true)
		during := l.hidesObjects() && r.skipRefresh(true)
		if time.Sleep(lagAllowance); before || !during || l.hidesObjects() || r.skipRefresh(true) {
			t.Error(before, during, l, r)
		}
	})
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
	} {
		if got := failure.CodeOf(judge(c.guard, c.plan, 3)); got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestAnOverrideStandsUntilItsBlockChanges(t *testing.T) {
	cfg := &config.Config{Tasks: []config.Task{
		{Name: "kept", Enabled: true, BlockDigest: "same"}, {Name: "edited", Enabled: true, BlockDigest: "new"},
		{Name: "rolling", Enabled: true, BlockDigest: "this member's"},
		{Name: "deleted", BlockDigest: "same"}, {Name: "adopted", Enabled: true, BlockDigest: "new"},
	}}
	defs, lapsed := define(cfg, map[string]state.Override{
		"kept": {BlockDigest: "same", Enabled: new(false)}, "edited": {BlockDigest: "old", Deleted: true},
		"rolling": {BlockDigest: "another's", Configs: []string{cfg.Digest()}, Enabled: new(false)},
		"deleted": {BlockDigest: "same", Deleted: true}, "adopted": {Task: []byte("{}")}, "removed": {BlockDigest: "old", Enabled: new(true)},
	})
	got := map[string]string{"lapsed": fmt.Sprint(lapsed)}
	for name, d := range defs {
		got[name] = fmt.Sprintln(d.origin, d.task.Enabled)
	}
	want := map[string]string{"kept": "file+api false\n", "edited": "file true\n", "adopted": "file true\n", "lapsed": "[adopted edited removed]", "rolling": "file+api false\n"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
