package roster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// registered is an Answer with an instance for each letter.
type registered string

func (r registered) Digests() Digests                                { return Digests{All: string(r), Trigger: string(r)} }
func (r registered) DigestsWithoutInstances() (string, string, bool) { return "", "", true }

func (r registered) Snapshot() (snapshot.Snapshot, error) {
	s := snapshot.Snapshot{Services: Instances{}}
	for id := range strings.SplitSeq(string(r), "") {
		s.Services[id] = snapshot.Instance{ID: id, Name: "web", Node: id, Address: id}
	}
	return s, nil
}

func (r registered) InstanceKeys() map[string]bool {
	keys := map[string]bool{}
	for id := range strings.SplitSeq(string(r), "") {
		keys[id] = true
	}
	return keys
}

func TestInstancesThatConsulHasLostAreWaitedFor(t *testing.T) {
	type step struct {
		minute         int
		consul, device string
	}
	for name, steps := range map[string][]step{
		"each return begins the wait again":        {{0, "", "abcd"}, {9, "a", "abcd"}, {18, "ab", "abcd"}, {27, "abc", "abcd"}, {36, "abc", "abcd"}, {37, "abc", "abc"}},
		"additions go on, and so do real removals": {{0, "e", "abcde"}, {1, "ae", "abcde"}, {2, "e", "bcde"}, {3, "", "bcd"}},
		"most are not removed unasked":             {{0, "a", "abcd"}, {10, "a", "abcd?"}, {60, "ae", "abcde?"}, {61, "abe", "abcde"}, {71, "abe", "abe"}},
	} {
		lost := time.Unix(0, 0)
		applied, _ := registered("abcd").Snapshot()
		memory := state.Memory{Applied: snapshot.Summary{}.WithData(&applied)}
		memory.Timers = AwaitReturn(lost, memory.Timers, applied.Services, registered(steps[0].consul).InstanceKeys())
		definition := &Definition{Task: config.Task{Condition: config.Condition{Services: &config.Services{Names: []string{"web"}}}}}
		for _, s := range steps {
			seen, _ := SeenIn(registered(s.consul)).WithData()
			d := Decide(lost.Add(time.Duration(s.minute)*time.Minute), definition, memory, seen, Constraints{}, Options{})
			got := strings.Join(slices.Sorted(maps.Keys(d.Data.Services)), "")
			if d.Omission() != nil {
				got += "?"
			}
			if got != s.device {
				t.Errorf("%s: at %s the device has %q", name, fmt.Sprint(s), got)
			}
			memory.Applied, memory.Timers = memory.Applied.WithData(d.Data), d.Roster.Timers
		}
	}
}
