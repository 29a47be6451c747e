//go:build full

package e2e

import "testing"

func TestASetEndsATaskWhoseServiceWentWhileItHadNoOwner(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(inCluster, taskSet(`on_remove = "destroy"`, `remove_after = "0s"`))
	s.tagged("web", "a")
	s.tagged("api", "b")
	d := s.start()
	d.awaitTasks("pool-api", "pool-web")
	d.awaitRuns("pool-web", 1)
	d.awaitRuns("pool-api", 1)
	d.stop()

	s.consul.Remove("b")
	d = s.start()
	s.awaitMembers("a", "pool web")
	d.awaitTasks("pool-web")
}
