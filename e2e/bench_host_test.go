//go:build bench

package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/cloud"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const (
	aws4, aws6 = "4.23.0", "6.46.0"
	noSpares   = `driver "terraform" { warm_provider_memory = "0" }`
	ofWeb      = `condition "services" { names = ["web"] }`
)

const targetsModule = `variable "services" { type = any }
resource "aws_lb_target_group_attachment" "member" {
  for_each         = var.services
  target_group_arn = "arn:aws:elasticloadbalancing:eu-north-1:000000000000:targetgroup/web/0"
  target_id        = each.value.id
  port             = 80
}`

// useAWS readies the module and the provider, and returns the provider's block and its stand-in.
func (b *bench) useAWS(version string) (provider string, _ *cloud.Cloud) {
	b.publishReal("aws", version)
	b.write("pool/main.tf", typed(targetsModule))
	aws := cloud.Start(b.t)
	return fmt.Sprintf("terraform_provider \"aws\" {%s}", aws.Settings(version)), aws
}

// againstAWS configures a target group of ten, and returns its baseline and its stand-in.
func (b *bench) againstAWS(version string, settings ...string) (baseline func() time.Duration, _ *cloud.Cloud) {
	provider, aws := b.useAWS(version)
	b.register(10, web)
	baseline = b.baseline(fmt.Sprintf("provider \"aws\" {%s}", cloud.Start(b.t).Settings(version)))
	baseline()
	b.configure(append(settings, defaults, provider, task("web", "./pool", `providers = ["aws"]`, ofWeb))...)
	return baseline, aws
}

func (b *bench) aws(version, target string, settings ...string) {
	const rounds = 5
	baseline, aws := b.againstAWS(version, settings...)
	b.rest = 4 * time.Second
	b.race(rounds, baseline, target)
	equal(b.t, "targets", len(aws.Targets()), 10+rounds)
}

func (b *bench) awsOnce() {
	baseline, aws := b.againstAWS(aws6)
	first := timed(func() { b.once(0) })
	var ours, theirs []time.Duration
	for i := range 3 {
		b.consul.Add("web", fmt.Sprint("extra-", i))
		b.remember("web", fmt.Sprint("extra-", i))
		ours, theirs = append(ours, timed(func() { b.once(0) })), append(theirs, baseline())
	}
	equal(b.t, "targets", len(aws.Targets()), 13)
	b.report("Lockstep %s, baseline %s: %.2f x (target 0.4); the first -once, with its init, %s",
		median(ours), median(theirs), float64(median(ours))/float64(median(theirs)), first.Round(time.Millisecond))
}

func (b *bench) local() {
	b.publishReal("local", "2.9.0")
	b.write("pool/main.tf", typed(`variable "services" { type = any }
resource "local_file" "member" {
  for_each = var.services
  filename = "members/${each.value.id}"
  content  = "${each.value.address}:${each.value.port}"
}`))
	b.register(3, web) // which grows to 18, and is 10 at the median
	baseline := b.baseline("")
	baseline()
	b.configure(unbuffered, task("web", "./pool", ofWeb))
	b.race(15, baseline, "0.6")
}

// usage is what a daemon and all below it take.
type usage struct {
	processes     int
	ownMB, restMB int // resident
	cpu           time.Duration
}

func (d *daemon) usage() (u usage) {
	for i, pid := range d.tree(d.Process) {
		listed, _ := exec.CommandContext(d.t.Context(), "ps", "-o", "rss=", "-o", "times=", "-p", strconv.Itoa(pid)).Output() // it fails for one that is gone
		fields := strings.Fields(string(listed))
		if len(fields) < 2 {
			continue
		}
		kilobytes, _ := strconv.Atoi(fields[0])
		seconds, _ := strconv.Atoi(fields[1])
		u.processes++
		if i == 0 {
			u.ownMB = kilobytes >> 10
		} else {
			u.restMB, u.cpu = u.restMB+kilobytes>>10, u.cpu+time.Duration(seconds)*time.Second
		}
	}
	return u
}

func (b *bench) idleAWS() {
	const tasks, span = 500, 65 * time.Second
	provider, aws := b.useAWS(aws4)
	b.register(tasks, numbered)
	settings := []string{unbuffered, provider}
	for i := range tasks {
		settings = append(settings, task(fmt.Sprint("t", i), "./pool", `providers = ["aws"]`, fmt.Sprintf(`condition "services" { names = ["s%d"] }`, i)))
	}
	b.configure(settings...)
	d := b.start()
	took := timed(func() { d.awaitRest(tasks) })
	equal(b.t, "targets", len(aws.Targets()), tasks)
	time.Sleep(20 * time.Second)
	before, ownBefore := d.usage(), d.metric("process_cpu_seconds_total")
	time.Sleep(span)
	after := d.usage()
	b.report("%d MB resident (target 100) and %d MB in %d other processes (target 1024); %.2f%% of a core, and %s in the others; the first runs took %s",
		after.ownMB, after.restMB, after.processes-1, 100*(d.metric("process_cpu_seconds_total")-ownBefore)/span.Seconds(), after.cpu-before.cpu, took.Round(time.Second))
}

func (b *bench) thousandRuns() {
	b.configure(unbuffered, pool("web"))
	d := b.inStep("a")
	for i := 1; i <= 1000; i++ {
		b.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 100 + i})
		eventually(b.t, func() error { return differ(b.device.Objects()["a"], fmt.Sprint("10.0.0.1:", 100+i)) })
		if i == 100 || i%500 == 0 {
			d.awaitRest(1)
			d.awaitProviders(1)
			u := d.usage()
			b.report("after %d runs: %d MB resident, %.0f open files, %.0f goroutines, %d processes",
				i, u.ownMB, d.metric("process_open_fds"), d.metric("go_goroutines"), u.processes)
		}
	}
}
