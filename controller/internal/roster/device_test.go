package roster

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// afterAKill is the memory of a task that has applied abc, and whose next run has died while it applied other instances.
func afterAKill(definition *Definition, next registered) state.Memory {
	applied, _ := registered("abc").Snapshot()
	sent, _ := next.Snapshot()
	return state.Memory{
		Applied: snapshot.Summary{}.WithData(&applied),
		Basis:   state.Basis{Definition: definition.Digest()},
		Device:  Touch(noon, state.Device{}, applied.Services, sent.Services, false),
	}
}

func letters(instances Instances) string {
	return strings.Join(slices.Sorted(maps.Keys(instances)), "")
}

func TestNothingUndoesWhatAKilledRunMayHaveDone(t *testing.T) {
	freeze := func(allowed string) *Definition {
		file := filepath.Join(t.TempDir(), "lockstep.hcl")
		testenv.Must(t, os.WriteFile(file, fmt.Appendf(nil, `freeze "always" { cron = "0 * * * *", duration = "2h", allow = [%q] }`, allowed), 0o600))
		cfg, err := config.Load([]config.Source{{Path: file}})
		testenv.Must(t, err)
		return &Definition{Freezes: cfg.Freezes}
	}
	buffered := &Definition{Task: config.Task{Condition: config.Condition{Services: &config.Services{Names: []string{"web"}}}}}
	buffered.Task.BufferPeriod = config.BufferPeriod{Enabled: true, Max: time.Minute}
	for name, test := range map[string]struct {
		definition   *Definition
		sent, consul registered
		want         string // empty if no run may begin
	}{
		"a blip puts no removed instance back": {buffered, "ab", "d", "abd"},
		"nor does a freeze":                    {freeze(additions), "ab", "abd", ""},
		"which takes no added one away":        {freeze(removals), "abcd", "bcd", ""},
		"unless that has left":                 {freeze(removals), "abcd", "bc", "bc"},
		"and lets its own run be finished":     {freeze(removals), "ab", "abd", "ab"},
	} {
		seen, _ := SeenIn(test.consul).WithData()
		d := Decide(noon, test.definition, afterAKill(test.definition, test.sent), seen, Constraints{}, Options{})
		if got := letters(d.Data.Services); d.Blocked != (test.want == "") || !d.Blocked && got != test.want {
			t.Errorf("%s: got %q, blocked: %t", name, got, d.Blocked)
		}
	}
}

func TestAnAddressThatOnlyAnUnfinishedRunHasTakenIsVacatedToo(t *testing.T) {
	instances := apart("a1 b1")
	device := state.Device{Touched: map[string]state.Touch{"b1": {Endpoints: []string{instances["a1"].Endpoint()}}}}
	if _, isUnsure := Touch(noon, device, instances, instances, false).Touched["a1"]; !isUnsure {
		t.Error("the destroy of b1's object may take a1's along, and a1 stays sure")
	}
}

func TestAFailedChangeLeavesNoNewNeighbourUnsure(t *testing.T) {
	for name, c := range map[string]struct{ applied, reached, wanted string }{
		"a create": {"a", "a good", "a good bad"},
		"a delete": {"bad", "good bad", "good"},
		"a move":   {"bad", "good bad", "good bad:81"},
	} {
		applied, reached, wanted := pool(c.applied), pool(c.reached), pool(c.wanted)
		refused := AfterRefusal(Touch(noon, state.Device{}, applied, wanted, false), state.Device{}, []string{"good"})
		device := ConfirmReached(refused, applied, reached, wanted)
		if _, isUnsure := device.Touched["bad"]; !isUnsure || len(device.Touched) != 1 {
			t.Errorf("only %s of bad has failed, and the unsure instances are %v", name, device.Touched)
		}
	}
}

func TestAMoveThatHasGotAsFarAsItsDestroyMayHaveTakenANewcomerAlong(t *testing.T) {
	applied, reached, wanted := pool("bad"), pool("good bad"), pool("good bad:81")
	refused := AfterRefusal(Touch(noon, state.Device{}, applied, wanted, false), state.Device{}, []string{"bad", "good"})
	device := ConfirmReached(refused, applied, reached, wanted)
	if _, isUnsure := device.Touched["good"]; !isUnsure || device.Touched["bad"].WasRefused() {
		t.Errorf("the unsure instances are %v", device.Touched)
	}
}

func TestAnEvictionEndsWithItsMove(t *testing.T) {
	timers := Evict(state.Timers{}, map[string][]string{"moved": {"x"}, "stays": {"y"}, "left": {"z"}})
	left := EndEvictions(timers, pool("moved:81 stays left"), pool("moved:81 stays:81")).Evicted
	if _, lasts := left["moved"]; lasts || len(left) != 2 {
		t.Errorf("the evictions are %v", left)
	}
}
