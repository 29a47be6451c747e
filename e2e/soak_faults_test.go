//go:build soak

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// fault is one kind. Those that take long to get over have a low weight.
type fault struct {
	name   string
	weight int
	inject func()
}

func (s *soak) faults() []fault {
	return []fault{
		{"destroyed session", 8, s.destroySession},
		{"Consul restart", 6, s.restartConsul},
		{"stall", 8, func() { s.proxy.Stall(); s.pause(4 * time.Second); s.proxy.Restore() }},
		{"cut", 8, func() { s.proxy.Cut(); s.pause(2 * time.Second); s.proxy.Restore() }},
		{"hidden instances", 6, s.hideNode},
		{"wiped Consul", 1, s.wipeConsul},
		{"restored Consul", 1, s.restoreConsul},
		{"device errors", 8, s.upsetDevice},
		{"bad instance", 6, func() { s.add(orderedService, "bad") }},
		{"flapping instance", 6, s.flap},
		{"stale approval", 1, s.approveStalePlan},
		{"killed provider", 10, func() { s.killInRun(theProvider) }},
		{"killed Terraform", 10, func() { s.killInRun(theEngine) }},
		{"full disk", 5, s.fillDisk},
		{"reload", 6, s.reload},
		{"SIGTERM", 5, func() { s.restart((*daemon).stop) }},
		{"SIGKILL", 5, func() { s.restart(func(d *daemon) { tree := s.tree(d.Process); d.Kill(); s.awaitGone(tree) }) }},
	}
}

// restartConsul loses nothing, and must not be taken for a loss.
func (s *soak) restartConsul() {
	alarms := func() (n int) {
		for _, d := range s.daemons {
			n += strings.Count(d.Output(), "index went backwards")
		}
		return n
	}
	before := alarms()
	s.consul.Kill()
	s.consul.Start()
	s.consul.AwaitReady()
	equal(s.t, "the times that Consul was said to have gone back", alarms(), before)
}

func (s *soak) destroySession() {
	sessions, _, err := s.consul.Session().List(nil)
	must(s.t, err)
	if n := s.random.Int(); len(sessions) > 0 {
		_, err := s.consul.Session().Destroy(sessions[n%len(sessions)].ID, nil)
		must(s.t, err)
	}
}

func (s *soak) hideNode() {
	s.setRules(soakRules + `node "annex" { policy = "deny" }`)
	s.churn()
	s.pause(2 * time.Second)
	s.setRules(soakRules)
}

func (s *soak) wipeConsul() {
	s.settle("other faults")
	s.consul.Wipe()
	s.issueToken()
	s.registerAgain("a wiped Consul")
}

func (s *soak) restoreConsul() {
	s.settle("other faults")
	backup, _, err := s.consul.Snapshot().Save(nil)
	must(s.t, err)
	saved, err := io.ReadAll(backup)
	must(s.t, errors.Join(err, backup.Close()))
	for _, service := range soakServices {
		s.add(service, "")
	}
	s.settle("other faults")
	must(s.t, s.consul.Snapshot().Restore(nil, bytes.NewReader(saved)))
	s.registerAgain("a restored Consul")
}

// registerAgain does what the agents would, one by one, after their servers have lost the catalog. No person may be needed.
func (s *soak) registerAgain(cause string) {
	asked, lost := maps.Clone(s.persons), slices.Sorted(maps.Keys(s.live))
	s.random.Shuffle(len(lost), func(i, j int) { lost[i], lost[j] = lost[j], lost[i] })
	s.pause(4 * time.Second)
	for _, id := range lost {
		if s.pause(8 * time.Second / time.Duration(len(lost))); s.random.IntN(4) == 0 {
			s.add(soakServices[s.random.IntN(len(soakServices))], "")
		}
		s.consul.Register(s.live[id])
	}
	s.settle(cause)
	equal(s.t, "the decisions after "+cause, s.persons, asked)
	for _, service := range soakServices {
		eventually(s.t, func() error { return differ(len(s.state(service)), len(s.wanted(service))) })
	}
}

// usualFault leaves the device a little slow, so that faults find runs in progress.
func usualFault(r device.Request) device.Fault {
	if r.Op == "create" && strings.HasPrefix(r.Name, orderedService+"-bad") {
		return device.Fault{Error: "the name is reserved"}
	}
	return device.Fault{Delay: 30 * time.Millisecond}
}

func (s *soak) calm() { s.device.Inject(usualFault) }

func (s *soak) upsetDevice() {
	random, left := rand.New(rand.NewPCG(s.random.Uint64(), 0)), 30
	s.device.Inject(func(r device.Request) device.Fault {
		switch left--; {
		case left < 0 || random.IntN(3) > 0:
			return usualFault(r)
		case r.Op == "wait":
			return device.Fault{Error: stillPending}
		}
		return device.Fault{Error: passingErrors[random.IntN(len(passingErrors))]}
	})
}

func (s *soak) flap() {
	flapper := s.add(orderedService, "flap")
	for range 3 {
		s.pause(200 * time.Millisecond)
		s.remove(flapper.ID)
		s.pause(200 * time.Millisecond)
		s.register(flapper)
	}
	s.remove(flapper.ID)
}

// approveStalePlan says yes to a plan after one of its instances has come back.
func (s *soak) approveStalePlan() {
	for range 7 {
		s.made++
		s.register(testenv.Instance{Service: guardedService, ID: fmt.Sprint(guardedService, "-", s.made), Node: "rack", Port: 80})
	}
	s.settle("other faults")
	d := s.daemons[0]
	heldFor := func(n int) string {
		return d.await(guardedService, func(t api.TaskStatus) bool {
			return t.Phase == controller.Held && t.Hold.Plan != nil && t.Hold.Plan.Counts.Destroy == n
		}).Hold.ID
	}
	var many []testenv.Instance
	for _, id := range slices.Sorted(maps.Keys(s.live)) {
		if s.live[id].Node == "rack" {
			many, s.died[id] = append(many, s.live[id]), time.Now()
			delete(s.live, id)
		}
	}
	s.consul.Write("/v1/catalog/deregister", map[string]string{"Node": "rack"})
	stale := heldFor(len(many))
	s.register(many[0])
	delete(s.died, many[0].ID)
	heldFor(len(many) - 1)
	d.ask(400, "POST", "/v1/tasks/"+guardedService+"/approve", fmt.Sprintf(`{"hold": %q}`, stale))
	s.settle("many removals")
}

// killInRun strikes while the device has a create and has not answered, if some task can run within 2 s.
func (s *soak) killInRun(v victim) {
	reached, killed := make(chan struct{}, 1), make(chan struct{})
	s.device.Inject(func(r device.Request) device.Fault {
		fault := usualFault(r)
		if r.Op == "create" {
			wait.Wake(reached)
			fault.Until = killed
		}
		return fault
	})
	s.add(soakServices[s.random.IntN(len(soakServices))], "")
	select {
	case <-reached:
	case <-time.After(2 * time.Second):
	}
	for _, d := range s.daemons {
		sigkill(s.anyProcessesOf(d.Process, v))
	}
	s.calm()
	close(killed)
}

// fillDisk lets no file of a daemon, or of what it starts, be written for a while. Linux's prlimit does that with no root.
func (s *soak) fillDisk() {
	d := s.daemons[s.random.IntN(len(s.daemons))]
	limit := func(size string) {
		for _, pid := range s.tree(d.Process) {
			_ = exec.CommandContext(s.t.Context(), testenv.Program(s.t, "prlimit"), "--pid", fmt.Sprint(pid), "--fsize="+size+":").Run() // it may have ended
		}
	}
	limit("0")
	s.churn()
	s.pause(2 * time.Second)
	limit("unlimited")
	limit("unlimited") // for what was being started meanwhile
}

func (s *soak) reload() {
	s.edits++
	for i, d := range s.daemons {
		s.configureHost(i, d.site)
		d.Signal(syscall.SIGHUP)
	}
}

func (s *soak) restart(end func(*daemon)) {
	i := s.random.IntN(len(s.daemons))
	end(s.daemons[i])
	s.ended = append(s.ended, s.daemons[i])
	s.daemons[i] = s.daemons[i].start()
}
