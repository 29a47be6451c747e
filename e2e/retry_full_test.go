//go:build full

package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/device"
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
