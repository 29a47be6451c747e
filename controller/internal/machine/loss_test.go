package machine

import (
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// runningTask returns a task whose first attempt has just started.
func runningTask(t *testing.T, memory state.Memory) *Task {
	task := New(Options{Name: "web", NewRunID: func() string { return "1" }, Jitter: func(time.Duration) time.Duration { return 0 }})
	task.Step(epoch, Defined{Definition: &roster.Definition{Task: config.Task{Name: "web", Enabled: true}}})
	task.Step(epoch, Owned{Memory: memory})
	task.Step(epoch, Observed{Seen: roster.Seen{Digests: roster.Digests{All: "a", Trigger: "a"}}})
	testenv.Equal(t, "state", task.State(), Running)
	return task
}

func TestTheWaitsForLostInstancesAreStoredBeforeAnApply(t *testing.T) {
	waits := map[string]time.Time{"a": epoch}
	var stored state.Memory
	for _, effect := range runningTask(t, state.Memory{}).Step(epoch, Changing{Unreturned: waits}) {
		if save, saves := effect.(Save); saves {
			stored = save.Memory
		}
	}
	testenv.Equal(t, "waits", stored.Timers.Unreturned, waits)
}

func TestAnotherHostsMemoryDoesNotEndADoubtAboutTheState(t *testing.T) {
	task := runningTask(t, state.Memory{Device: state.Device{Untraced: true}})
	task.Step(epoch, Recalled{Memory: state.Memory{Applied: snapshot.Summary{}.WithData(&snapshot.Snapshot{})}})
	testenv.Equal(t, "the device is known", task.View().Placements.IsKnown(), false)
}

func TestDataAsLastAppliedEndsADoubtOnlyIfTheDeviceHasNoMore(t *testing.T) {
	for name, test := range map[string]struct {
		onDevice int
		isEnded  bool
	}{"as many": {1, true}, "one that a failed apply has added": {2, false}} {
		summaryOf := func(count int) snapshot.Summary {
			return snapshot.Summary{Digest: "a", Sources: map[string]snapshot.Source{"web": {Count: count}}}
		}
		applied := summaryOf(test.onDevice)
		applied.Rewind = &snapshot.Rewind{Digest: "b", Since: epoch}
		task := runningTask(t, state.Memory{Applied: applied})
		task.consul.summary = summaryOf(1)
		task.updateAppliedIndexes()
		testenv.Equal(t, name+": the doubt has ended", task.memory.Applied.Rewind == nil, test.isEnded)
	}
}
