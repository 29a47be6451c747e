//go:build full

package e2e

import (
	"maps"
	"slices"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOfTwoMembersThatFindAnObjectAtOnceOneAdoptsIt(t *testing.T) {
	s := newSite(t)
	s.device.Put("a", "made by hand")
	tasks := []string{twin("left", "device"), twin("right", "device")}
	s.configure(append(tasks, `id = "one"`, inCluster)...)
	one := s.start()
	s.join("two", s.address, tasks...).awaitShares(map[string]int{"one": 1, "two": 1})

	readers, both := map[string]bool{}, make(chan struct{})
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op != "read" || len(readers) == 2 {
			return device.Fault{}
		}
		readers[r.Process] = true
		if len(readers) == 2 {
			close(both)
		}
		return device.Fault{Until: both}
	})
	s.consul.Add("web", "a")
	eventually(t, func() error {
		outcomes := map[string]bool{}
		for name, status := range one.statuses() {
			if slices.ContainsFunc(one.runs(name), func(run api.Event) bool { return len(run.Adopted) > 0 && run.Success }) {
				outcomes["adopted"] = true
			} else if status.Standings[state.Ordered] == 1 {
				outcomes["waits"] = true
			}
		}
		return differ(slices.Sorted(maps.Keys(outcomes)), []string{"adopted", "waits"})
	})
	equal(t, "objects", s.device.Objects(), map[string]string{"a": "10.0.0.1:80"})
	equal(t, "creates and updates", []int{len(s.device.Calls("create")), len(s.device.Calls("update"))}, []int{0, 1})
}
