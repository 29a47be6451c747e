//go:build soak

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// fault is one kind. Those that take long to get over have a low weight.
type fault struct {
	name        string
	weight      int
	inject      func(*world)
	needs       func(worldKind) bool // nil if every world can have it
	cutsCreates bool                 // so that nobody may get the device's answer
}

var soakFaultTable = []fault{
	{name: "destroyed session", weight: 12, inject: (*world).destroySession},
	{name: "Consul restart", weight: 8, inject: (*world).restartConsul},
	{name: "Consul stall", weight: 12, inject: (*world).stallConsul},
	{name: "Consul cut", weight: 12, inject: func(w *world) { w.cut(w.consulProxy) }},
	{name: "hidden instances", weight: 8, inject: (*world).hideNode},
	{name: "wiped Consul", weight: 1, inject: (*world).wipeConsul, needs: worldKind.hasDaemons},
	{name: "restored Consul", weight: 1, inject: (*world).restoreConsul, needs: worldKind.hasDaemons},
	{name: "backend cut", weight: 12, inject: (*world).cutBackend, needs: func(k worldKind) bool { return k.backend != "consul" }},

	{name: "device errors", weight: 12, inject: (*world).upsetDevice},
	{name: "bad instance", weight: 8, inject: func(w *world) { w.add(pick(w.random, []string{webService, webService, plainService}), refused) }},
	{name: "flapping instance", weight: 8, inject: (*world).flap},
	{name: "blip", weight: 6, inject: (*world).blip},
	{name: "lost rack", weight: 1, inject: (*world).loseRack},

	{name: "killed provider", weight: 12, inject: func(w *world) { w.killInRuns(theProvider) }, cutsCreates: true},
	{name: "killed Terraform", weight: 16, inject: func(w *world) { w.killInRuns(theEngine) }},
	{name: "full disk", weight: 8, inject: (*world).fillDisk, cutsCreates: true, needs: worldKind.hasDaemons},
	{name: "SIGTERM", weight: 8, inject: (*world).terminate},
	{name: "SIGKILL", weight: 6, inject: func(w *world) { w.killHost(false) }, cutsCreates: true},
	{name: "lost host", weight: 2, inject: func(w *world) { w.killHost(true) }, cutsCreates: true, needs: worldKind.hasDaemons},

	{name: "reload", weight: 8, inject: (*world).editAndReload, needs: worldKind.hasDaemons},
	{name: "pause", weight: 6, inject: (*world).pause, needs: worldKind.hasDaemons},
	{name: "freeze", weight: 6, inject: (*world).freezeAdditions},
	{name: "upgrade", weight: 4, inject: (*world).upgradeModule},
	{name: "-once beside the daemons", weight: 4, inject: (*world).runJobBesideDaemons, needs: worldKind.hasDaemons},
}

// Faults of Consul and of the backend.

func (w *world) destroySession() {
	sessions, _, err := w.consul.Session().List(nil)
	must(w.t, err)
	if n := w.random.Int(); len(sessions) > 0 {
		_, err := w.consul.Session().Destroy(sessions[n%len(sessions)].ID, nil)
		must(w.t, err)
	}
}

// restartConsul loses nothing, and must not be taken for a loss.
func (w *world) restartConsul() {
	alarms := func() (n int) {
		for _, d := range w.daemons {
			n += strings.Count(d.Output(), "index went backwards")
		}
		return n
	}
	before := alarms()
	w.consul.Kill()
	w.consul.Start()
	w.consul.AwaitReady()
	equal(w.t, "the times that Consul was said to have gone back", alarms(), before)
}

func (w *world) stallConsul() {
	w.consulProxy.Stall()
	w.sleepUpTo(4 * time.Second)
	w.consulProxy.Restore()
}

func (w *world) cut(proxy *testenv.Proxy) {
	proxy.Cut()
	w.sleepUpTo(2 * time.Second)
	proxy.Restore()
}

func (w *world) cutBackend() {
	release := w.holdACreate()
	release()
	w.upsetBackend()
}

func (w *world) hideNode() {
	w.setRules(soakRules + fmt.Sprintf(`node %q { policy = "deny" }`, annex))
	w.churn()
	w.sleepUpTo(2 * time.Second)
	w.setRules(soakRules)
}

func (w *world) wipeConsul() {
	w.settle()
	w.consul.Wipe()
	w.issueToken()
	w.registerAgain()
}

func (w *world) restoreConsul() {
	w.settle()
	restore := w.consul.BackUp()
	for _, service := range append([]string{plainService, webService, guardedService}, setServices...) {
		w.add(service, churning)
	}
	w.settle()
	restore()
	w.registerAgain()
}

// registerAgain does what the agents would, one by one, after their servers have lost the catalog. No person may be needed.
func (w *world) registerAgain() {
	asked, lost := maps.Clone(w.persons), w.instances(func(testenv.Instance) bool { return true })
	w.random.Shuffle(len(lost), func(i, j int) { lost[i], lost[j] = lost[j], lost[i] })
	w.sleepUpTo(4 * time.Second)
	for _, i := range lost {
		w.sleepUpTo(8 * time.Second / time.Duration(len(lost)))
		if w.random.IntN(6) == 0 {
			w.add(w.anyService(), churning)
		}
		w.noteQuietly("register %s again", instanceEntry(i))
		w.consul.Register(i)
	}
	w.settle()
	equal(w.t, "what has needed a person, after a loss of Consul's data", w.persons, asked)
}

// Faults of the device and of the input.

func isRefused(value string) bool { return strings.Contains(value, "-"+refused) }

// usualFault leaves the device a little slow, so that faults find runs in progress.
func (w *world) usualFault(r device.Request) device.Fault {
	if (r.Op == "create" || r.Op == "update") && isRefused(r.Value) {
		return device.Fault{Error: "the name is reserved"}
	}
	return device.Fault{Delay: 30 * time.Millisecond, NameID: w.taskOf(r.Name).ids != madeUpIDs}
}

func (w *world) calm() { w.device.Inject(w.usualFault) }

func (w *world) upsetDevice() {
	random, left := rand.New(rand.NewPCG(w.random.Uint64(), 0)), 30
	w.device.Inject(func(r device.Request) device.Fault {
		switch left--; {
		case left < 0 || random.IntN(3) > 0:
			return w.usualFault(r)
		case r.Op == "wait":
			return device.Fault{Error: stillPending}
		}
		return device.Fault{Error: pick(random, passingErrors)}
	})
}

func (w *world) flap() {
	flapper := w.add(webService, flapping)
	for range 3 {
		w.sleepUpTo(200 * time.Millisecond)
		w.deregister(flapper)
		w.sleepUpTo(200 * time.Millisecond)
		w.register(flapper)
	}
	w.remove(flapper)
}

// blip has all instances of a service leave for a moment.
func (w *world) blip() {
	instances := w.instancesOf(w.anyService())
	for _, i := range instances {
		w.deregister(i)
	}
	w.sleepUpTo(2 * time.Second)
	for _, i := range instances {
		w.register(i)
	}
}

// loseRack trips the guard. A person then says yes to the plan after one of its instances has come back, which must be refused.
func (w *world) loseRack() {
	for len(w.instancesOn(rack)) < soakMaxDestroy+2 {
		w.add(guardedService, rack)
	}
	w.settle()
	lost := w.instancesOn(rack)
	for _, i := range lost {
		w.forget(i)
	}
	w.consul.Write("/v1/catalog/deregister", map[string]string{"Node": rack})
	if !w.hasDaemons() {
		return
	}
	d := w.daemons[0]
	heldFor := func(n int) string {
		return d.await(guardedService, func(t api.TaskStatus) bool {
			return t.Hold != nil && t.Hold.Plan != nil && t.Hold.Plan.Counts.Destroy == n
		}).Hold.ID
	}
	stale := heldFor(len(lost))
	w.register(lost[0])
	heldFor(len(lost) - 1)
	d.ask(400, "POST", "/v1/tasks/"+guardedService+"/approve", fmt.Sprintf(`{"hold": %q}`, stale))
}

// Faults of the hosts.

// holdACreate adds an instance, and returns once the device has a create and has not answered, if some task can run soon.
func (w *world) holdACreate() (release func()) {
	reached, released := make(chan struct{}, 1), make(chan struct{})
	w.device.Inject(func(r device.Request) device.Fault {
		fault := w.usualFault(r)
		if r.Op == "create" {
			wait.Wake(reached)
			fault.Until = released
		}
		return fault
	})
	w.add(w.anyService(), churning)
	w.startJob()
	patience := 3 * time.Second
	if w.job != nil {
		patience = 15 * time.Second // it has yet to make its folders
	}
	select {
	case <-reached:
		w.achieved["faults in the middle of a create"]++
	case <-time.After(patience):
	}
	return func() {
		w.calm()
		close(released)
	}
}

// running returns Lockstep's processes.
func (w *world) running() (processes []*testenv.Process) {
	for _, d := range w.daemons {
		processes = append(processes, d.Process)
	}
	if w.job != nil && !w.job.Exited() {
		processes = append(processes, w.job.Process)
	}
	return processes
}

func (w *world) killInRuns(v victim) {
	defer w.holdACreate()()
	for _, p := range w.running() {
		sigkill(w.anyProcessesOf(p, v))
	}
}

// fillDisk lets no file of a daemon, or of what it starts, be written for a while. Linux's prlimit does that with no root.
func (w *world) fillDisk() {
	d := pick(w.random, w.daemons)
	limit := func(size string) {
		for _, pid := range w.tree(d.Process) {
			_ = exec.CommandContext(w.t.Context(), testenv.Program(w.t, "prlimit"), "--pid", fmt.Sprint(pid), "--fsize="+size+":").Run() // it may have ended
		}
	}
	limit("0")
	w.churn()
	w.sleepUpTo(2 * time.Second)
	limit("unlimited")
	limit("unlimited") // for what was being started meanwhile
}

func (w *world) terminate() {
	w.holdACreate()()
	if !w.hasDaemons() {
		w.job.Signal(syscall.SIGTERM)
		return
	}
	i := w.random.IntN(len(w.daemons))
	w.daemons[i].stop()
	w.daemons[i] = w.startDaemon(w.daemons[i].site)
}

// killHost kills a daemon or a job, whose runs must end with it. A new host may take its place.
func (w *world) killHost(losesFolder bool) {
	release := w.holdACreate()
	kill := func(p *testenv.Process) {
		tree := w.tree(p)
		p.Kill()
		w.awaitGone(tree)
		release()
	}
	if !w.hasDaemons() {
		kill(w.job.Process)
		return
	}
	i := w.random.IntN(len(w.daemons))
	kill(w.daemons[i].Process)
	if losesFolder {
		w.daemons[i].moveToNewHost()
		w.mayHaveLostHistory = w.mayHaveLostHistory || w.size == 1
	}
	w.daemons[i] = w.startDaemon(w.daemons[i].site)
}
