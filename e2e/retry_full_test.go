//go:build full

package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestFiftyResourcesConvergeThroughAFlakyDevice(t *testing.T) {
	onEngines(t, func(s *site) {
		random := rand.New(rand.NewPCG(1, 2))
		s.device.Lag(2 * time.Second)
		s.device.Inject(func(r device.Request) device.Fault {
			if r.Op != "configure" && random.IntN(100) < 30 {
				return device.Fault{Error: passingErrors[random.IntN(len(passingErrors))]}
			}
			return device.Fault{}
		})
		for i := range 50 {
			s.consul.Add("web", fmt.Sprint("m", i))
		}
		s.configure(pool("web", `retry { max = "2s" }`))
		report := s.once(0)
		s.t.Logf("%d attempts, %d adopted, %.0f s", len(report.Attempts), len(report.Adopted), report.Seconds)
		equal(s.t, "creates, deletes, objects, state", []int{s.device.Done("create"), s.device.Done("delete"), len(s.members()), len(s.state("web"))}, []int{50, 0, 50, 50})
		lacks(s.t, s.state("web"), "tainted")
	})
}

func TestWhatEndedBadlyIsReplacedThreeTimesAndThenHeld(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "db")
	s.failing("wait", -1, endedBadly)
	s.configure(pool("web"))
	d := s.start()
	hold := d.awaitHold("web", failure.ResourceTainted)
	contains(t, hold.Reason, "replaced 3 times", "failed")
	equal(t, "creates and deletes", []int{s.device.Done("create"), s.device.Done("delete")}, []int{4, 3})

	s.device.Inject(nil)
	s.run(0, "task", "approve", "-auto-approve", "web")
	equal(t, "creates", s.device.Done("create"), 5)
}
