//go:build soak

package e2e

import (
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
)

// TestUpgradeUnderLoad rolls a cluster of the first release, member by member.
func TestUpgradeUnderLoad(t *testing.T) {
	var tasks []soakTask // with only what that release has
	for _, service := range []string{plainService, webService, guardedService} {
		tasks = append(tasks, soakTask{name: service, service: service, layout: forEachKey, ids: nameIDs})
	}
	w := newWorld(t, worldKind{size: 3, backend: "consul", tuned: true}, *soakSeed, tasks)
	defer w.report()
	w.startDaemons(releasedProgram(t, firstRelease))
	w.settle()
	load := func() {
		for range 20 {
			w.churn()
			w.sleepUpTo(500 * time.Millisecond)
		}
	}
	for i, old := range w.daemons {
		load()
		old.stop()
		load()
		old.program = w.program
		w.daemons[i] = w.startDaemon(old.site)
		load()
		w.settle()
		equal(t, "whether the configurations differ", get[api.Cluster](w.daemons[i], "/v1/status/cluster").ConfigsDiffer, false)
	}
	equal(t, "what has needed a person", w.persons, map[string]int{})
}
