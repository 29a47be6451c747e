package why

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

type wholeLog []state.Moves

func (l wholeLog) With(...string) []state.Moves { return slices.Clone(l) }

// movedAt is a run at some second, whose change was seen a second before.
func movedAt(second int64, key string, kind state.MoveKind) state.Moves {
	return state.Moves{Task: "web", Run: fmt.Sprint(second), Since: time.Unix(second-1, 0), Time: time.Unix(second, 0), Instances: []state.Movement{{Key: key, Kind: kind}}}
}

func drawn(timeline Timeline) (lanes []string) {
	for _, lane := range timeline.Lanes {
		words := []string{lane.Key}
		for _, span := range lane.Spans {
			words = append(words, fmt.Sprint(span.State, "@", max(span.From.Unix(), 0)))
		}
		lanes = append(lanes, strings.Join(words, " "))
	}
	return lanes
}

func TestARollingDeployIsOnePicture(t *testing.T) {
	damped, killed, others := movedAt(20, "new", state.MoveAdded), movedAt(40, "old", state.MoveRemoved), movedAt(45, "theirs", state.MoveAdded)
	damped.Instances[0].Since, killed.Interrupted, others.Task = time.Unix(5, 0), true, "webhook"
	log := wholeLog{damped, movedAt(30, "old", state.MoveDraining), killed, others, movedAt(50, "old", state.MoveRemoved), movedAt(60, "old", state.MoveAdded)}
	testenv.Equal(t, "the lanes", drawn(TimelineOf("web", log)), []string{
		"new waiting@5 live@20",
		"old live@0 draining@30 unsure@40 gone@50 waiting@59 live@60",
	})
}

func TestATimelineKeepsTheLatestMoves(t *testing.T) {
	log := wholeLog{movedAt(2, "steady", state.MoveAdded), movedAt(4, "old", state.MoveDraining)}
	for run := range int64(timelineRuns - 1) {
		for i := range 3 {
			log = append(log, movedAt(10+2*run, fmt.Sprint("i", run, "-", i), state.MoveAdded))
		}
	}
	timeline := TimelineOf("web", append(log, movedAt(100, "old", state.MoveRemoved)))
	testenv.Equal(t, "left out", timeline.Omitted, 3*(timelineRuns-1)+1-timelineLanes)
	testenv.Equal(t, "the last lane", drawn(timeline)[timelineLanes-1], "old draining@0 gone@100")
}
