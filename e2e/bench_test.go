//go:build bench

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/templates"
)

var (
	benchCompare = flag.String("bench.compare", "", "the absolute path of a program with CTS's command line, to measure as well")
	benchEngine  = flag.String("bench.engine", "terraform", "terraform or tofu")
	benchKills   = flag.Int("bench.kills", 100, "the kills in each row of that benchmark")
)

// TestBench prints figures beside their targets. A missed target fails nothing.
func TestBench(t *testing.T) {
	testenv.Thrift = nil
	for _, c := range []struct {
		name string
		run  func(*bench)
	}{
		{"change-10", func(b *bench) { b.startFleet(10, 0, 1).additions(7, "0.5") }},
		{"change-200", func(b *bench) { b.startFleet(200, 200*time.Millisecond, 1).additions(3, "0.1") }},
		{"change-1000", func(b *bench) { b.startFleet(1000, 50*time.Millisecond, 1).additions(3, "0.15") }},
		{"change-3000", func(b *bench) { b.startFleet(3000, 50*time.Millisecond, 1).additions(1, "0.15") }},
		{"change-burst", func(b *bench) { b.startFleet(200, 200*time.Millisecond, 1).burst() }},
		{"change-removal", func(b *bench) { b.startFleet(200, 200*time.Millisecond, 1).removals() }},
		{"change-members", func(b *bench) { b.startFleet(200, 200*time.Millisecond, 3).additions(3, "0.1") }},
		{"aws4", func(b *bench) { b.aws(aws4, "0.1") }},
		{"aws6", func(b *bench) { b.aws(aws6, "0.05") }},
		{"cold4", func(b *bench) { b.aws(aws4, "0.3", noSpares) }},
		{"cold6", func(b *bench) { b.aws(aws6, "0.3", noSpares) }},
		{"again6", (*bench).awsOnce},
		{"local", (*bench).local},
		{"names", func(b *bench) { b.small(`names = ["web"]`) }},
		{"regexp", func(b *bench) { b.small(`regexp = "^web$"`) }},
		{"unhosted", func(b *bench) { b.small(`names = ["web"]`, "provider_host = false") }},
		{"5000", func(b *bench) { b.large(5000, 3, "0.3") }},
		{"10000", func(b *bench) { b.large(10000, 3, "0.3") }},
		{"once", (*bench).once16},
		{"watches", (*bench).manyWatches},
		{"idle", (*bench).idle},
		{"set", (*bench).largeSet},
		{"order", (*bench).order},
		{"why", (*bench).why},
		{"spares", (*bench).idleAWS},
		{"runs", (*bench).thousandRuns},
		{"churn", (*bench).churn},
		{"api", (*bench).statusAPI},
		{"gate", (*bench).gateAlone},
		{"gate-peer", (*bench).gateInCluster},
		{"checkpoints", (*bench).checkpoints},
		{"kills", (*bench).kills},
		{"answers", (*bench).keepingAnswers},
		{"cluster", (*bench).cluster},
		{"wipe", (*bench).wipe},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := &bench{site: siteOn(t, testenv.StartConsul(t), device.Start(t)), rest: 100 * time.Millisecond}
			b.newHost = true
			b.engine = *benchEngine
			c.run(b)
		})
	}
}

type bench struct {
	*site
	instances map[string]snapshot.Instance // as the baseline is given them
	rest      time.Duration                // after each run, for the next one's providers to start
	isUntyped bool                         // the variable services has no type, in the module and in the baseline
}

const (
	// defaults undoes the settings that keep the tests quick, and unbuffered all but one.
	defaults   = unbuffered + "\nbuffer_period { enabled = true, eager = true }"
	unbuffered = `driver "terraform" { plugin_tls = true }`
)

func (b *bench) report(format string, args ...any) {
	fmt.Printf("RESULT %-12s %s\n", strings.TrimPrefix(b.t.Name(), "TestBench/"), fmt.Sprintf(format, args...))
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2].Round(100 * time.Microsecond)
}

func timed(do func()) time.Duration {
	begun := time.Now()
	do()
	return time.Since(begun)
}

// register adds n instances, many in each transaction. name gives each one's service and ID.
func (b *bench) register(n int, name func(i int) (service, id string)) {
	b.consul.Add("seed", "seed") // which makes the node
	b.instances = map[string]snapshot.Instance{}
	var ops consulapi.TxnOps
	for i := range n {
		service, id := name(i)
		b.remember(service, id)
		ops = append(ops, &consulapi.TxnOp{Service: &consulapi.ServiceTxnOp{
			Verb: consulapi.ServiceSet, Node: "node", Service: consulapi.AgentService{Service: service, ID: id, Port: 80, Weights: consulapi.AgentWeights{Passing: 1}},
		}})
	}
	for batch := range slices.Chunk(ops, 64) {
		ok, response, _, err := b.consul.Txn().Txn(batch, nil)
		must(b.t, err)
		must(b.t, holds(ok, "%s", spell(response)))
	}
}

func (b *bench) remember(service, id string) {
	none := map[string]string{}
	i := snapshot.Instance{
		ID: id, Name: service, Address: "10.0.0.1", Port: 80, Status: "passing", Node: "node", NodeAddress: "10.0.0.1", NodeDatacenter: "dc1",
		Tags: []string{}, Meta: none, NodeMeta: none, NodeTaggedAddresses: none, UserDefinedMeta: none,
	}
	b.instances[i.Key()] = i
}

func web(i int) (service, id string) { return "web", fmt.Sprint("web-", i) }

// typed gives a module the usual declaration of its services variable.
func typed(module string) string {
	return strings.Replace(module, `variable "services" { type = any }`, templates.VariableBlock("services"), 1)
}

const countModule = `variable "services" { type = any }
resource "terraform_data" "count" { input = length(var.services) }`

// baseline initialises a plain root module on the Consul backend, and returns a
// function that times a bare apply of the present instances.
func (b *bench) baseline(providers string) func() time.Duration {
	variable := templates.VariableBlock("services")
	if b.isUntyped {
		variable = `variable "services" { type = any }`
	}
	root := fmt.Sprintf(`
terraform {
  backend "consul" {
    address = %q
    path    = "baseline"
    gzip    = true
  }
}
module "web" {
  source   = "../pool"
  services = var.services
}
`, b.address) + variable + providers
	b.write("baseline/main.tf", root)
	b.expect(0, b.terraform("baseline", "init"))
	return func() time.Duration {
		variables, err := json.Marshal(map[string]any{"services": b.instances})
		must(b.t, err)
		b.write("baseline/terraform.tfvars.json", string(variables))
		return timed(func() { b.expect(0, b.terraform("baseline", "apply", "-auto-approve", "-input=false")) })
	}
}

// rootFor is what a plain root module needs to use a device.
func rootFor(d *device.Device) string {
	return strings.Replace(deviceProvider, `variable "services" { type = any }`, fmt.Sprintf(`provider "device" { url = %q }`, d.URL), 1)
}

// lastEvent uses only what CTS's API has too.
func (b *bench) lastEvent(port int) (e api.Event) {
	body, err := fetch(b.t, "http://"+testenv.Address(port)+"/v1/status/tasks/web?include=events")
	var statuses map[string]api.TaskStatus
	if err == nil && json.Unmarshal([]byte(body), &statuses) == nil && len(statuses["web"].Events) > 0 {
		e = statuses["web"].Events[0]
	}
	return e
}

// change registers one more instance, and times the run that follows.
func (b *bench) change(port int, id string) (total, own time.Duration) {
	before, registered := b.lastEvent(port).ID, time.Now()
	b.consul.Add("web", id)
	b.remember("web", id)
	var e api.Event
	testenv.Within(b.t, 10*time.Minute, func() error {
		time.Sleep(100 * time.Millisecond) // so that asking takes little from the run
		e = b.lastEvent(port)
		return holds(e.ID != before && e.Success, "the last event is %s", spell(e))
	})
	total = e.End.Sub(registered)
	own = total
	for _, attempt := range e.Attempts {
		own -= time.Duration(attempt.Engine * float64(time.Second))
	}
	return total, own
}

// race takes turns between Lockstep and the baseline.
func (b *bench) race(rounds int, baseline func() time.Duration, target string) {
	d := b.start()
	testenv.Within(b.t, 10*time.Minute, func() error { return holds(b.lastEvent(b.port).Success, "no run yet") })
	var ours, own, theirs []time.Duration
	time.Sleep(b.rest)
	for i := range rounds {
		total, share := b.change(b.port, fmt.Sprint("extra-", i))
		time.Sleep(b.rest)
		ours, own, theirs = append(ours, total), append(own, share), append(theirs, baseline())
	}
	b.report("Lockstep %s, baseline %s: %.2f x (target %s); own share %s; %.0f MB resident",
		median(ours), median(theirs), float64(median(ours))/float64(median(theirs)), target, median(own), d.residentMB())
	b.report("its last run: %s", spell(b.lastEvent(b.port).Attempts[0].Timing))
	d.stop()
}

// compare measures another program on the same module, with a configuration that CTS takes.
func (b *bench) compare(rounds int, condition string, withProvider bool) {
	if *benchCompare == "" {
		return
	}
	port, providers := testenv.Port(b.t), "[]"
	if withProvider {
		providers = `["device"]`
	}
	b.write("other/main.hcl", fmt.Sprintf(`
port = %d
working_dir = "other/tasks"
buffer_period { enabled = false }
consul {
  address = %q
  kv_path = "other/"
}
driver "terraform" {
  path = %q
  required_providers { device = { source = "lockstep.test/test/device" } }
}
terraform_provider "device" { url = %q }
`, port, b.address, filepath.Dir(testenv.Program(b.t, "terraform")), device.Start(b.t).URL)+
		task("web", "./pool", "providers = "+providers, `condition "services" { `+condition+` }`))
	b.spawn(b.command(*benchCompare, "start", "-config-file=other/main.hcl"))
	testenv.Within(b.t, 10*time.Minute, func() error { return holds(b.lastEvent(port).Success, "no run yet") })
	var samples []time.Duration
	for i := range rounds {
		total, _ := b.change(port, fmt.Sprint("compared-", i))
		samples = append(samples, total)
	}
	b.report("%s %s", *benchCompare, median(samples))
}

func (b *bench) small(condition string, settings ...string) {
	b.write("pool/main.tf", typed(poolModule))
	b.register(3, web) // which grows to 18, and is 10 at the median
	baseline := b.baseline(rootFor(device.Start(b.t)))
	baseline()
	b.configure(append(settings, unbuffered, task("web", "./pool", `providers = ["device"]`, `condition "services" { `+condition+` }`))...)
	b.race(15, baseline, "30ms of its own")
	b.compare(15, condition, true)
}

func (b *bench) large(n, rounds int, target string) {
	b.write("pool/main.tf", typed(countModule))
	b.register(n, web)
	b.configure(unbuffered, task("web", "./pool", `condition "services" { names = ["web"] }`))
	b.race(rounds, b.baseline(""), target)
	b.compare(rounds, `names = ["web"]`, false)
}

func (b *bench) once16() {
	b.write("pool/main.tf", typed(poolModule))
	b.register(10, web)
	baseline := b.baseline(rootFor(device.Start(b.t)))
	baseline()
	b.register(160, func(i int) (string, string) { return fmt.Sprint("s", i/10), fmt.Sprint("i", i) })
	b.register(10, web)
	parts := []string{unbuffered}
	for i := range 16 {
		parts = append(parts, pool(fmt.Sprint("s", i)))
	}
	b.configure(parts...)
	b.once(0)
	var ours, theirs []time.Duration
	for range 5 {
		ours, theirs = append(ours, timed(func() { b.once(0) })), append(theirs, baseline(), baseline(), baseline())
	}
	b.report("Lockstep %s, 16 x baseline %s: %.2f x (target 0.8)", median(ours), 16*median(theirs), float64(median(ours))/float64(16*median(theirs)))
}
