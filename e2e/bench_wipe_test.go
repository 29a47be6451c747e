//go:build bench

package e2e

import (
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var benchWiped = flag.Int("bench.wiped", 200, "the tasks in the benchmark of a wipe")

// wipe has every service come back with one more instance, so a task is in step only after a run that changes its device.
func (b *bench) wipe() {
	tasks := *benchWiped
	settings := []string{defaults}
	for i := range tasks {
		service, _ := numbered(i)
		settings = append(settings, pool(service))
	}
	b.register(tasks, numbered)
	b.configure(settings...)
	d := b.start()
	d.awaitRest(tasks)

	b.consul.Wipe()
	time.Sleep(5 * time.Second)
	b.register(2*tasks, func(i int) (string, string) {
		service, id := numbered(i / 2)
		return service, id + strings.Repeat("2", i%2)
	})
	took := timed(func() {
		testenv.Within(b.t, 20*time.Minute, func() error {
			time.Sleep(time.Second)
			summary := get[api.Overall](d, "/v1/status").TaskSummary
			return holds(len(b.device.Objects()) == 2*tasks && summary.Phase[controller.Idle] == tasks, "%s", spell(summary))
		})
	})
	equal(b.t, "creates and deletes", []int{len(b.device.Calls("create")), len(b.device.Calls("delete"))}, []int{2 * tasks, 0})
	b.awaitOutput(d.Process, fmt.Sprint("count=", tasks))
	b.report("%d tasks are back in step %s after their services (target 2m), with %d report of the loss",
		tasks, took.Round(time.Second), strings.Count(d.Output(), "states are written back"))
}
