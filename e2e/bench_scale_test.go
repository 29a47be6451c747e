//go:build bench

package e2e

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func numbered(i int) (service, id string) { return fmt.Sprint("s", i), fmt.Sprint("s", i, "-a") }

// spread configures tasks that share the services s0 and up evenly.
func (b *bench) spread(tasks, services int) {
	var settings []string
	b.write("pool/main.tf", countModule)
	b.register(services, numbered)
	for i := range tasks {
		var names []string
		for j := i; j < services; j += tasks {
			names = append(names, strconv.Quote(fmt.Sprint("s", j)))
		}
		settings = append(settings, task(fmt.Sprint("t", i), "./pool", `condition "services" { names = [`+strings.Join(names, ",")+`] }`))
	}
	b.configure(append(settings, unbuffered)...)
}

func (d *daemon) awaitRest(tasks int) {
	d.t.Helper()
	testenv.Within(d.t, 20*time.Minute, func() error {
		summary := get[api.Overall](d, "/v1/status").TaskSummary
		return holds(summary.Phase[controller.Idle] == tasks && summary.Status[controller.Successful] == tasks, "%s", spell(summary))
	})
}

func (b *bench) manyWatches() {
	b.spread(1, 1000)
	d := b.start()
	d.awaitRest(1)
	var samples []time.Duration
	for i := range 15 {
		service, id := numbered(i * 66)
		changed := time.Now()
		b.consul.Register(testenv.Instance{Service: service, ID: id, Port: 81}) // with no check, which is the slow case
		run := d.await("t0", func(s api.TaskStatus) bool { return s.Events[0].Trigger.At.After(changed) }).Events[0]
		samples = append(samples, run.Trigger.At.Sub(changed))
		d.awaitRest(1)
	}
	b.doctor(0)
	b.report("%.0f watches; a change noticed in %s, at worst %s (target 2s); another client's session and lock got through",
		d.metric("lockstep_watches"), median(samples), slices.Max(samples).Round(time.Millisecond))
}

func (b *bench) idle() {
	b.spread(500, 1000)
	d := b.start()
	d.awaitRest(500)
	b.measureIdle(d, 100)
}

func (b *bench) largeSet() {
	b.write("pool/main.tf", countModule)
	b.register(1000, numbered)
	b.configure(unbuffered, `task_set "pool" { module = "./pool", for_each "service" { regexp = "^s[0-9]" } }`)
	d := b.start()
	d.awaitRest(1000)
	b.measureIdle(d, 150)
	var samples []time.Duration
	for i := 1000; i < 1005; i++ {
		service, id := numbered(i)
		registered := time.Now()
		b.consul.Add(service, id)
		d.awaitRest(i + 1)
		samples = append(samples, d.runs("pool-" + service)[0].End.Sub(registered))
	}
	b.report("a new service's first run ends after %s (target 2s)", median(samples))
}

// why is asked after every instance has come, and then changed five times.
func (b *bench) why() {
	const instances = 10000
	name := func(i int) (string, string) { return "web", fmt.Sprint("web-", i) }
	b.write("pool/main.tf", countModule)
	b.register(instances, name)
	b.configure(unbuffered, task("web", "./pool", `condition "services" { names = ["web"] }`))
	d := b.start()
	d.awaitRuns("web", 1)
	for i := range 5 {
		b.consul.Write("/v1/catalog/register", map[string]string{"Node": "node", "Address": fmt.Sprint("10.0.1.", i)})
		d.awaitRuns("web", i+2)
	}
	for _, text := range []string{"web-9999", "web"} {
		var samples []time.Duration
		for range 9 {
			samples = append(samples, timed(func() {
				_, err := fetch(b.t, d.url+"/v1/instances?q="+text)
				must(b.t, err)
			}))
		}
		equal(b.t, "events", len(get[api.Stories](d, "/v1/instances?q="+text).Instances[0].Events), 6)
		b.report("%q is answered in %s (target 200ms)", text, median(samples))
	}
}

func (b *bench) measureIdle(d *daemon, targetMB int) {
	time.Sleep(10 * time.Second)
	const span = 65 * time.Second // every blocking query comes round once
	before := d.metric("process_cpu_seconds_total")
	time.Sleep(span)
	resident, err := exec.CommandContext(b.t.Context(), "ps", "-o", "rss=", "-p", strconv.Itoa(d.Cmd.Process.Pid)).Output()
	must(b.t, err)
	kilobytes, err := strconv.Atoi(strings.TrimSpace(string(resident)))
	must(b.t, err)
	b.report("%d MB resident (target %d), %.2f%% of a core (target 1)", kilobytes>>10, targetMB, 100*(d.metric("process_cpu_seconds_total")-before)/span.Seconds())
}

func (b *bench) churn() {
	const tasks = 10
	b.spread(tasks, tasks)
	d := b.start()
	d.awaitRest(tasks)
	var resident []string
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for i := range 6000 {
		<-tick.C
		service, id := numbered(i % tasks)
		if b.consul.Register(testenv.Instance{Service: service, ID: id, Port: 100 + i}); i%1000 == 999 {
			resident = append(resident, fmt.Sprintf("%.0f", d.residentMB()))
		}
	}
	ended := time.Now()
	time.Sleep(time.Second)
	d.awaitRest(tasks)
	var runs, late []int
	for i := range tasks {
		all := d.runs(fmt.Sprint("t", i))
		runs = append(runs, len(all))
		late = append(late, len(slices.DeleteFunc(all, func(e api.Event) bool { return e.End.Before(ended) })))
		contains(b.t, b.read(fmt.Sprint("sync-tasks/t", i, "/terraform.tfvars")), fmt.Sprint(100+6000-tasks+i))
	}
	b.report("MB resident every 10 s: %s; %d to %d runs a task; at most %d runs ended after the last change (target 2)",
		strings.Join(resident, ", "), slices.Min(runs), slices.Max(runs), slices.Max(late))
}

func (b *bench) statusAPI() {
	b.spread(1000, 1000)
	d := b.start()
	d.await("t0", func(s api.TaskStatus) bool { return s.Phase != controller.Idle })
	time.Sleep(5 * time.Second)
	for _, path := range []string{"/v1/status", "/v1/status/tasks", "/v1/status/tasks/t500?include=events"} {
		var samples []time.Duration
		for range 300 {
			samples = append(samples, timed(func() {
				_, err := fetch(b.t, d.url+path)
				must(b.t, err)
			}))
			time.Sleep(20 * time.Millisecond)
		}
		slices.Sort(samples)
		b.report("%s: median %s, p99 %s (target 50ms)", path, median(samples), samples[len(samples)*99/100-1].Round(100*time.Microsecond))
	}
}

func (b *bench) checkpoints() {
	b.write("pool/main.tf", `variable "services" { type = any }
resource "terraform_data" "each" {
  count = length(var.services)
  input = count.index
}`)
	for _, n := range []int{50, 250, 1000} {
		b.register(n, web)
		line := fmt.Sprint(n, " instant creates:")
		for _, mode := range []string{"interval", "resource", "auto"} {
			b.configure(task(fmt.Sprint(mode, n), "./pool", `condition "services" { names = ["web"] }`, fmt.Sprintf("checkpoint = %q", mode)))
			line += fmt.Sprintf(" %s %.1fs", mode, b.once(0).Attempts[0].Engine)
		}
		b.report("%s", line)
	}
}

// kills has a row for each engine and shape of module. The kinds of kill take turns in it.
func (b *bench) kills() {
	kinds := []kill{
		{victim: theEngine}, {victim: theHost, nameIDs: true}, {victim: theHost}, {victim: theDaemon}, {victim: theProvider, nameIDs: true},
	}
	for _, engine := range []string{"terraform", "tofu"} {
		for _, shape := range shapes {
			b.t.Run(engine+"/"+shape.name, func(t *testing.T) {
				s := &bench{site: newSite(t)}
				s.engine, s.env = engine, []string{"GOGC=800"} // these processes are short, and would spend much of that on garbage
				series := func(kills, objects int, firstSeed uint64) {
					var sum killFigures
					for i := range kills {
						k := kinds[i%len(kinds)]
						k.shape, k.seed, k.objects = shape, firstSeed+uint64(i), objects
						lost := s.killMidApply(k)
						keptAll := k.victim == theEngine || k.victim == theDaemon
						if lost.twice+lost.finished+lost.unnamed+lost.wrong+lost.failed > 0 || keptAll && lost.left+lost.asked > 0 {
							s.report("seed %d, %s: %+v", k.seed, k.victim, lost)
						}
						if sum = sum.plus(lost); (i+1)%20 == 0 || i+1 == kills {
							s.report("%d kills in %d creates: %+v", i+1, objects, sum)
						}
					}
				}
				series(*benchKills, 40, 0)
				if shape.name == constant.name {
					series(2, 1000, 1e6)
				}
			})
		}
	}
}

// keepingAnswers compares 1,000 instant creates with the same where no answers are kept, since no provider is hosted.
func (b *bench) keepingAnswers() {
	b.useShape(constant, 1000, "new")
	took := map[bool][]time.Duration{}
	for i := range 14 {
		b.device, b.unhosted = device.Start(b.t), i%2 == 1
		b.configure(unbuffered, pool(fmt.Sprint("t", i), `checkpoint = "interval"`))
		report := b.once(0)
		equal(b.t, "hosted", report.ProviderUse[0].Hosted, !b.unhosted)
		took[b.unhosted] = append(took[b.unhosted], time.Duration((report.Attempts[0].Plan+report.Attempts[0].Apply)*float64(time.Second)))
	}
	with, without := median(took[false]), median(took[true])
	b.report("%s with kept answers, %s without: %.2f x (target 1.2)", with, without, float64(with)/float64(without))
}

func (b *bench) cluster() {
	const tasks, span = 12, 30 * time.Second
	b.register(tasks, numbered)
	settings := []string{"max_parallel_tasks = 2", "history = 1000"}
	for i := range tasks {
		settings = append(settings, pool(fmt.Sprint("s", i)))
	}
	b.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "update" {
			fault.Delay = 3 * time.Second
		}
		return fault
	})
	shares, port := map[string]int{}, 100
	for n := 1; n <= 3; n++ {
		d := b.join(fmt.Sprint("m", n), b.address, settings...)
		shares[fmt.Sprint("m", n)] = 0
		for id := range maps.Keys(shares) {
			shares[id] = tasks / n
		}
		d.awaitShares(shares)
		begun, done := time.Now(), 0
		for ; time.Since(begun) < span; time.Sleep(time.Second) {
			port++
			for i := range tasks {
				service, id := numbered(i)
				b.consul.Register(testenv.Instance{Service: service, ID: id, Port: port})
			}
		}
		for i := range tasks {
			for _, run := range d.runs(fmt.Sprint("s", i)) {
				if run.Result == state.Succeeded && run.End.After(begun) {
					done++
				}
			}
		}
		b.report("%d members: %.0f runs a minute", n, float64(done)/time.Since(begun).Minutes())
	}
}
