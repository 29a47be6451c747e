//go:build bench

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

const gateInstances = 10000

// gateTask notes when each run has ended.
func (b *bench) gateTask() []string {
	b.write("pool/main.tf", countModule)
	b.register(gateInstances, web)
	return []string{unbuffered, task("web", "./pool", webCondition, `after_apply { command = ["sh", "-c", "date +%s%N >../../applied"] }`)}
}

func (b *bench) gateAlone() {
	b.configure(b.gateTask()...)
	d := b.start()
	b.gateChecks(d)
	b.gateWaits(d, d)
}

// gateInCluster asks the member that does not own the task.
func (b *bench) gateInCluster() {
	settings := b.gateTask()
	owner := b.join("one", b.address, settings...)
	owner.awaitRuns("web", 1)
	other := b.join("two", b.address, settings...)
	other.awaitShares(map[string]int{"one": 1})
	b.gateChecks(other)
	b.gateWaits(owner, other)
}

// gateChecks sends each check at its time, whether or not the earlier ones have been answered.
func (b *bench) gateChecks(d *daemon) {
	const perSecond, seconds = 1000, 10
	d.ask(200, "GET", "/v1/gate/live?instance=web-0&wait=10m", "")
	time.Sleep(2 * time.Second) // for what follows a run
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: perSecond}}
	defer client.CloseIdleConnections()
	samples := make([]time.Duration, perSecond*seconds)
	cpu, begun := d.metric("process_cpu_seconds_total"), time.Now()
	var checks sync.WaitGroup
	for i := range samples {
		time.Sleep(time.Until(begun.Add(time.Duration(i) * time.Second / perSecond)))
		req, err := http.NewRequestWithContext(b.t.Context(), http.MethodGet, fmt.Sprint(d.url, "/v1/gate/live?instance=web-", i%gateInstances), nil)
		must(b.t, err)
		checks.Go(func() {
			samples[i] = timed(func() {
				resp, err := client.Do(req)
				if err != nil {
					b.t.Error(err)
					return
				}
				defer resp.Body.Close()
				if answer, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
					b.t.Errorf("the gate is shut: %s", answer)
				}
			})
		})
	}
	checks.Wait()
	slices.Sort(samples)
	b.report("%d checks a second: median %s, p99 %s (target 10ms), %.0f%% of a core", perSecond, median(samples),
		samples[len(samples)*99/100-1].Round(100*time.Microsecond), 100*(d.metric("process_cpu_seconds_total")-cpu)/seconds)
}

// gateWaits times a waiter's answer from the end of after_apply.
func (b *bench) gateWaits(owner, asked *daemon) {
	var samples []time.Duration
	for i := range 5 {
		id := fmt.Sprint("extra-", i)
		answer := asked.begin("GET", "/v1/gate/live?wait=10m&instance="+id, "")
		b.consul.Add("web", id)
		status, _ := answer()
		answered := time.Now()
		equal(b.t, "status", status, http.StatusOK)
		var applied int64
		_, err := fmt.Sscan(owner.read("applied"), &applied)
		must(b.t, err)
		samples = append(samples, answered.Sub(time.Unix(0, applied)))
	}
	b.report("a waiter is answered %s after the fact, at worst %s (target 100ms)", median(samples), slices.Max(samples).Round(time.Millisecond))
}
