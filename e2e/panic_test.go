package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAProvidersPanicIsNoNetworkFault(t *testing.T) {
	onEngines(t, func(s *site) {
		s.consul.Add("web", "a")
		s.configure(pool("web", noRetries))
		s.failing("configure", -1, device.Panics)
		failed := s.reports(testenv.Start(s.t, s.lockstep("start", "-config-dir=conf", "-once", "-json")), 11)[0].Error // spawn takes any panic for Lockstep's
		equal(s.t, "code", failed.Code, failure.ApplyFailed)
		contains(s.t, failed, "crashed")
	})
}
