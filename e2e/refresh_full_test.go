//go:build full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAGuardSeesAllThatGoesWithAReplacedZone(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", poolModule+`
resource "terraform_data" "zone" { triggers_replace = file("../../zone") }
resource "terraform_data" "rule" {
  for_each         = var.services
  triggers_replace = terraform_data.zone.id
}`)
	s.write("zone", "one")
	s.configure(pool("web", `guard { max_destroy = 3 }`))
	s.consul.Add("web", enoughForTargets()...)
	d := s.start()
	d.awaitRuns("web", 1)

	s.write("zone", "two")
	s.consul.Add("web", "new")
	equal(t, "held destroys, of the zone and its rules", d.awaitHold("web", failure.GuardTripped).Plan.Counts.Destroy, 21)
}
