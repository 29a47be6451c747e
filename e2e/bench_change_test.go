//go:build bench

package e2e

import (
	"fmt"
	"slices"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// These rows are what a new user gets: default settings, and a resource for each instance.
// Each time runs from the change in Consul until the device has it.

const memberModule = deviceProvider + `
resource "device_object" "member" {
  for_each = var.services
  name     = each.value.id
  value    = "${each.value.address}:${each.value.port}"
}`

// fleet is a task in step with many instances, on a device whose reads take time.
type fleet struct {
	*bench
	daemons []*daemon
	read    time.Duration
}

// mostTyped is the most instances for which the variable has its type. Terraform's conversion to it is quadratic.
const mostTyped = 200

// startFleet makes a cluster for more than one member.
func (b *bench) startFleet(instances int, read time.Duration, members int) *fleet {
	module := memberModule
	b.isUntyped = instances > mostTyped
	if !b.isUntyped {
		module = typed(module)
	}
	b.write("pool/main.tf", module)
	b.register(instances, web)
	b.device.NameIDs(true)
	f := &fleet{bench: b, read: read}
	if members == 1 {
		b.configure(defaults, pool("web"))
		f.daemons = append(f.daemons, b.start())
	}
	for i := len(f.daemons); i < members; i++ {
		f.daemons = append(f.daemons, b.join(fmt.Sprint("m", i), b.address, defaults, pool("web")))
	}
	f.daemons[0].awaitRest(1)
	f.slowDown(b.device)
	time.Sleep(time.Second)
	return f
}

func (f *fleet) slowDown(d *device.Device) {
	d.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "read" {
			fault.Delay = f.read
		}
		return fault
	})
}

// arrival waits for a call, and returns how long after some time it came, and how many reads before it did.
func (f *fleet) arrival(d *device.Device, op, name string, since time.Time) (took time.Duration, reads int) {
	testenv.Within(f.t, 10*time.Minute, func() error {
		time.Sleep(100 * time.Millisecond) // so that asking takes little from the run
		calls := slices.DeleteFunc(d.Calls(op, "read"), func(c device.Call) bool { return c.Start.Before(since) })
		if reads = slices.IndexFunc(calls, func(c device.Call) bool { return c.Op == op && c.Name == name }); reads >= 0 {
			took = calls[reads].Start.Sub(since)
		}
		return holds(reads >= 0, "no %s of %s", op, name)
	})
	return took, len(slices.DeleteFunc(d.Calls("read"), func(c device.Call) bool { return c.Start.Before(since) || c.Start.After(since.Add(took)) }))
}

// awaitQuiet waits out the buffer period and the check, and returns the reads since a change.
func (f *fleet) awaitQuiet(changed time.Time) (reads int) {
	time.Sleep(time.Until(changed.Add(5100 * time.Millisecond)))
	testenv.Within(f.t, 10*time.Minute, func() error {
		time.Sleep(100 * time.Millisecond)
		reads = len(slices.DeleteFunc(f.device.Calls("read"), func(c device.Call) bool { return c.Start.Before(changed) }))
		return holds(reads >= len(f.device.Objects())-1, "%d reads", reads)
	})
	time.Sleep(time.Duration(reads) * 3 * time.Millisecond) // for the plan to be saved and shown
	return reads
}

// bare stops Lockstep, and times the same change by Terraform alone, on a copy of the state and of the device.
func (f *fleet) bare(op, id string, change func()) time.Duration {
	for _, d := range f.daemons {
		d.stop()
	}
	f.daemons = nil
	other := device.Start(f.t)
	for name, value := range f.device.Objects() {
		other.Put(name, value)
	}
	f.slowDown(other)
	_, err := f.consul.KV().Put(&consulapi.KVPair{Key: "baseline", Value: f.consul.Get(stateKey("web")).Value}, nil)
	must(f.t, err)
	apply := f.baseline(rootFor(other))
	change()
	begun := time.Now()
	apply()
	equal(f.t, "the baseline's changes", len(other.Calls("create", "update", "delete")), 1)
	took, _ := f.arrival(other, op, id, begun)
	return took.Round(time.Millisecond)
}

func (f *fleet) add(id string) {
	f.consul.Add("web", id)
	f.remember("web", id)
}

func (f *fleet) remove(id string) {
	f.consul.Remove(id)
	delete(f.instances, id+".node.dc1")
}

func (f *fleet) additions(rounds int, target string) {
	var ours []time.Duration
	readsFirst := 0
	for i := range rounds {
		id, changed := fmt.Sprint("extra-", i), time.Now()
		f.add(id)
		took, reads := f.arrival(f.device, "create", id, changed)
		ours, readsFirst = append(ours, took), max(readsFirst, reads)
		if i < rounds-1 {
			f.report("round %d: %s, and %d reads in all", i+1, took.Round(time.Millisecond), f.awaitQuiet(changed))
		}
	}
	f.daemons[0].awaitRest(1)
	resident := f.daemons[0].residentMB()
	var theirs []time.Duration
	for range rounds {
		theirs = append(theirs, f.bare("create", "bare", func() { f.add("bare") }))
	}
	bare := median(theirs)
	f.report("Lockstep %s after %d reads, baseline %s: %.2f x (target %s); %.0f MB resident", median(ours), readsFirst, bare, float64(median(ours))/float64(bare), target, resident)
}

func (f *fleet) burst() {
	const registrations = 100
	runs, begun := len(f.daemons[0].runs("web")), time.Now()
	for i := range registrations {
		time.Sleep(time.Until(begun.Add(time.Duration(i) * 20 * time.Millisecond)))
		f.add(fmt.Sprint("extra-", i))
	}
	first, _ := f.arrival(f.device, "create", "extra-0", begun)
	last, _ := f.arrival(f.device, "create", fmt.Sprint("extra-", registrations-1), begun)
	f.daemons[0].awaitRest(1)
	f.report("%d registrations in 2 s: %d runs (target 2); the device has the first after %s, and the last after %s",
		registrations, len(f.daemons[0].runs("web"))-runs, first.Round(time.Millisecond), last.Round(time.Millisecond))
}

func (f *fleet) removals() {
	changed := time.Now()
	f.remove("web-0")
	unawaited, _ := f.arrival(f.device, "delete", "web-0", changed)
	f.daemons[0].awaitRest(1)
	reads := f.awaitQuiet(changed)

	changed = time.Now()
	f.remove("web-1")
	f.daemons[0].ask(200, "GET", "/v1/gate/gone?instance=web-1&wait=1m", "")
	gone := time.Since(changed)
	awaited, _ := f.arrival(f.device, "delete", "web-1", changed)
	bare := f.bare("delete", "web-2", func() { f.remove("web-2") })
	f.report("Lockstep %s, with %d reads in all; for a deploy that waits %s, which is told after %s; baseline %s",
		unawaited.Round(time.Millisecond), reads, awaited.Round(time.Millisecond), gone.Round(time.Millisecond), bare)
}
