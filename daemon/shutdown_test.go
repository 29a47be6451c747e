package daemon

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAStopReachesEachStageOnTime(t *testing.T) {
	const second = time.Second
	for timeout, want := range map[time.Duration][]time.Duration{ // stop, interrupt, kill, overdue
		60 * second: {0, 5 * second, 57 * second, 61 * second},
		16 * second: {0, 4 * second, 13 * second, 17 * second},
		4 * second:  {0, 1 * second, 3 * second, 5 * second},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newShutdown(timeout, hclog.NewNullLogger())
			begun := time.Now()
			s.begin(errors.New("a test"))
			for i, stage := range []stage{s.stop, s.interrupt, s.kill, s.overdue} {
				<-stage.ctx.Done()
				if got := time.Since(begun); got != want[i] {
					t.Errorf("within %s: stage %d was reached after %s, want %s", timeout, i, got, want[i])
				}
				if cause := context.Cause(stage.ctx); failure.CodeOf(cause) != failure.Interrupted {
					t.Errorf("stage %d has the cause %v", i, cause)
				}
			}
		})
	}
}
