//go:build bench

package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var benchTasks = flag.Int("bench.tasks", 1000, "the tasks of the set in the benchmark of order")

// order compares a member's own CPU time for a set with and without depends_on. The same tasks run either way.
func (b *bench) order() {
	const each, changes = 10, 5
	var start, change [2]float64
	for i, order := range []string{"", `depends_on = ["fw"]`} {
		b := &bench{site: siteOn(b.t, testenv.StartConsul(b.t), device.Start(b.t))}
		b.write("pool/main.tf", countModule)
		b.register(*benchTasks*each, func(i int) (service, id string) { return fmt.Sprint("s", i/each), fmt.Sprint("i", i) })
		d := b.join("m1", b.address, task("fw", "./pool", `condition "services" { regexp = "^s[0-9]" }`), `task_set "pool" {
			module = "./pool"
			for_each "service" { regexp = "^s[0-9]" }
			`+order+`
		}`)
		awaitRuns := func(n int) { // by the log, since to keep asking for a status would cost more than the tasks do
			testenv.Within(b.t, 20*time.Minute, func() error {
				return holds(strings.Count(d.Output(), "run succeeded") >= n, "fewer than %d runs have succeeded", n)
			})
		}
		awaitRuns(*benchTasks + 1)
		start[i] = d.cpuAtRest()
		for n := range changes {
			had := strings.Count(d.Output(), "run succeeded")
			b.consul.Add("s1", fmt.Sprint("new-", n))
			awaitRuns(had + 2)
		}
		change[i] = (d.cpuAtRest() - start[i]) / changes
		b.report("%-20s %.0f CPU seconds to start, %.2f for a change, %.0f MB", cmp.Or(order, "no order"), start[i], change[i], d.metric("process_resident_memory_bytes")/1e6)
		d.stop()
	}
	b.report("order costs %.2f times as much to start, and %.2f for a change (target 1.5)", start[1]/start[0], change[1]/change[0])
}

// cpuAtRest returns the daemon's CPU seconds once it has finished with what follows its runs.
func (d *daemon) cpuAtRest() (seconds float64) {
	testenv.Within(d.t, 5*time.Minute, func() error {
		before := d.metric("process_cpu_seconds_total")
		time.Sleep(3 * time.Second)
		seconds = d.metric("process_cpu_seconds_total")
		return holds(seconds-before < 0.3, "it has used %.2f CPU seconds in 3", seconds-before)
	})
	return seconds
}
