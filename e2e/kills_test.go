package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// victim is what a kill ends.
type victim string

const (
	theEngine   victim = "Terraform"
	theProvider victim = "the provider"
	theDaemon   victim = "the daemon, by SIGTERM"
	theHost     victim = "the host, with its folder"
)

// processesOf returns those of a Lockstep's processes that a kill of the victim ends.
func (s *site) processesOf(p *testenv.Process, v victim) []int {
	pids := s.anyProcessesOf(p, v)
	must(s.t, holds(len(pids) > 0, "%s is not running", v))
	return pids
}

func (s *site) anyProcessesOf(p *testenv.Process, v victim) []int {
	tree := s.tree(p)
	pattern, partly := map[victim]string{
		theEngine:   `^\S*/(?:terraform|tofu)[-\d.]* apply `, // 0.13 is two processes, of which one has followed the link
		theProvider: `^\S*/terraform-provider-\S*$`,
	}[v]
	if !partly {
		return tree
	}
	listing, err := exec.CommandContext(s.t.Context(), "ps", "-A", "-ww", "-o", "pid=", "-o", "args=").Output()
	must(s.t, err)
	commands := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		pid, command, _ := strings.Cut(strings.TrimSpace(line), " ")
		commands[pid] = strings.TrimSpace(command)
	}
	return slices.DeleteFunc(tree, func(pid int) bool { return !regexp.MustCompile(pattern).MatchString(commands[strconv.Itoa(pid)]) })
}

func sigkill(pids []int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	}
}

// replaceHost has the site go on as a new host would, without the wait for a dead one's session.
func (s *site) replaceHost(task string, dead []int) {
	s.awaitGone(dead)
	must(s.t, os.RemoveAll(s.path("sync-tasks")))
	s.consul.Delete(lockKey(task))
}

// loseHost kills a process with all that it has started, and replaces its host.
func (s *site) loseHost(task string, p *testenv.Process) {
	dead := s.tree(p)
	sigkill(dead)
	s.replaceHost(task, dead)
}

// loseHostInCreate loses the host of a -once whose journal has a create as begun. The device keeps that call waiting until open.
func (s *site) loseHostInCreate(name string) (open func()) {
	reached, open := s.gate("create", name)
	p := s.startOnce()
	reached()
	s.awaitJournal(`"step":"started"`)
	s.loseHost("web", p)
	return open
}

// kill is one seeded kill in the middle of an apply.
type kill struct {
	shape   shape
	victim  victim
	seed    uint64
	objects int
	nameIDs bool // or else the device makes them
}

// killFigures count objects, once Lockstep has done all that it can by itself.
type killFigures struct {
	inFlight int // being created at the kill
	twice    int // asked for again, though the device had made them
	left     int // on the device and not in the state, so that a person must see to them
	finished int // left, though they were not in flight
	unnamed  int // left or replaced, and not named as in doubt
	wrong    int // in the state, and not so on the device
	asked    int // 1 if the task is held for a create in doubt
	failed   int // 1 if it did not converge for another reason
}

func (f killFigures) plus(g killFigures) killFigures {
	return killFigures{
		f.inFlight + g.inFlight, f.twice + g.twice, f.left + g.left, f.finished + g.finished,
		f.unnamed + g.unnamed, f.wrong + g.wrong, f.asked + g.asked, f.failed + g.failed,
	}
}

// killMidApply makes a kill among ten creates at a time, and lets Lockstep recover.
func (s *site) killMidApply(k kill) (figures killFigures) {
	name := fmt.Sprint("kill", k.seed)
	s.device = device.Start(s.t)
	s.device.NameIDs(k.nameIDs)
	s.configure(pool(name, "checkpoint = "+[]string{`"auto"`, `"interval"`}[k.seed/2%2]))
	if k.shape.replaces {
		s.useShape(k.shape, k.objects, "old")
		s.once(0)
	}
	must(s.t, os.RemoveAll(s.path("provisioned")))
	s.useShape(k.shape, k.objects, "new")
	earlier := len(s.device.Calls("create"))
	found, moment := s.slowCreates(k)

	p := s.startOnce()
	testenv.Within(s.t, 5*time.Minute, func() error { return holds(len(s.device.Calls("create")) > earlier || p.Exited(), "no create yet") })
	pids := s.processesOf(p, k.victim)
	close(found)
	select {
	case <-moment:
	case <-time.After(5 * time.Minute):
		s.t.Fatal("the apply did not get far enough")
	}
	killed := time.Now()
	if k.victim == theDaemon {
		p.Signal(syscall.SIGTERM)
	} else {
		sigkill(pids)
	}
	if k.victim == theHost {
		s.replaceHost(name, pids)
	}
	last, log := p, ""
	if p.Wait(); k.victim == theHost || k.victim == theDaemon {
		last, log = s.startOnce(), p.Stderr.String()
	}
	code := last.Wait()
	figures = s.countLosses(k.shape, name, killed, log+last.Stderr.String())
	if code != 0 && strings.Contains(last.Stdout.String(), string(failure.CreateInDoubt)) {
		figures.asked = 1
	} else if code != 0 {
		figures.failed = 1
		s.t.Log(last.Output())
	}
	return figures
}

func (s *site) countLosses(shape shape, task string, killed time.Time, log string) (figures killFigures) {
	// The host has to write down an answer that the provider has just given.
	const keepingTime = 250 * time.Millisecond
	isNamed := func(object string) bool {
		_, index, _ := strings.Cut(object, "-")
		return regexp.MustCompile(`in doubt after.*device_\w+\.r\[` + index + `\]`).MatchString(log)
	}
	ended, made := map[string]time.Time{}, map[string]int{}
	for _, call := range s.device.Calls("create", "wait") {
		if call.Start.Before(killed) {
			ended[call.Name] = call.End
		}
		switch {
		case call.Op == "create" && !call.Done:
			figures.twice++
		case call.Op == "create":
			made[call.Name]++
		}
	}
	for object, end := range ended {
		if end.IsZero() || end.After(killed) {
			figures.inFlight++
		}
		if made[object] > 1 && (!strings.Contains(shape.module, "provisioner") || !isNamed(object)) {
			figures.unnamed++
		}
	}

	all, recorded := s.instancesByType(task), map[string]bool{}
	for _, o := range slices.Concat(all["device_object"], all["device_rule"]) {
		name := fmt.Sprint(o.Attributes["name"])
		recorded[name] = true
		_, err := os.Stat(s.path(fmt.Sprint("provisioned/", name, "=", o.Attributes["id"])))
		if !s.agrees(shape, o, all) || strings.Contains(shape.module, "provisioner") && err != nil && o.Status == "" {
			figures.wrong++
		}
	}
	for _, object := range s.members() {
		if recorded[object] {
			continue
		}
		figures.left++
		if end := ended[object]; !end.IsZero() && killed.Sub(end) > keepingTime {
			figures.finished++
		}
		if !isNamed(object) || !strings.HasPrefix(object, "new") {
			figures.unnamed++
		}
	}
	return figures
}

// slowCreates has the device hold its first answers until
// found is closed, and closes moment when the time for the kill has come.
func (s *site) slowCreates(k kill) (found, moment chan struct{}) {
	random := rand.New(rand.NewPCG(k.seed, 0))
	found, moment = make(chan struct{}), make(chan struct{})
	creates, fatal, jitter := 0, 11+random.IntN(max(k.objects-20, 1)), time.Duration(random.IntN(40))*time.Millisecond
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op != "create" {
			return device.Fault{}
		}
		creates++
		if creates == fatal {
			time.AfterFunc(jitter, func() { close(moment) })
		}
		return device.Fault{Until: found, Delay: time.Duration(50+random.IntN(100)) * time.Millisecond}
	})
	return found, moment
}

func TestAKillLosesNothing(t *testing.T) {
	t.Parallel()
	kills := []kill{
		{shape: stamped, victim: theEngine}, {shape: constant, victim: theDaemon},
		{shape: deposed, victim: theProvider, nameIDs: true}, {shape: constant, victim: theHost, nameIDs: true},
	}
	if testenv.Full {
		for _, shape := range shapes {
			if shape.name != stamped.name {
				kills = append(kills, kill{shape: shape, victim: theEngine})
			}
		}
	}
	for i, k := range kills {
		for _, engine := range testenv.Engines("terraform", "tofu") {
			t.Run(k.shape.name+"/"+string(k.victim)+"/"+engine, func(t *testing.T) {
				s := newSite(t)
				s.engine, s.unhosted = engine, false
				k := k
				k.seed, k.objects = uint64(i+2), 40
				if k.shape.name == replaced.name { // for each of whose objects Terraform starts the provisioner several times
					k.objects = 14
				}
				lost := s.killMidApply(k)
				equal(t, "figures", fmt.Sprintf("%+v", lost), fmt.Sprintf("%+v", killFigures{inFlight: lost.inFlight}))
				equal(t, "objects", strings.Count(spell(s.members()), "new-"), k.objects)
				keys, _, err := s.consul.KV().Keys("", "", nil)
				must(t, err)
				lacks(t, keys, ".answers")
			})
		}
	}
}

func TestWhatCannotBeFoundAfterAKillIsNamed(t *testing.T) {
	t.Parallel()
	for _, v := range []victim{theProvider, theHost} {
		t.Run(string(v), func(t *testing.T) {
			s := newSite(t)
			s.unhosted = false
			lost := s.killMidApply(kill{shape: constant, victim: v, objects: 40})
			must(t, holds(lost.left <= 10 && lost.twice+lost.unnamed+lost.wrong+lost.failed == 0, "%+v", lost))
		})
	}
}

func TestKeptAnswersReachTheStateThoughTheInputHasChanged(t *testing.T) {
	t.Parallel()
	for _, engine := range testenv.Engines("terraform", "tofu", "terraform-1.5.7", "terraform-0.13.7") {
		t.Run(engine, func(t *testing.T) {
			s := newSite(t)
			s.engine, s.unhosted = engine, false
			s.consul.Add("web", "a", "b", "c")
			s.configure(pool("web", `checkpoint = "interval"`))
			reached, open := s.gate("create", "c")
			p := s.startOnce()
			reached()
			sigkill(s.processesOf(p, theEngine))
			p.Signal(syscall.SIGTERM)
			s.awaitOutput(p, "stopping")
			open()
			p.Wait()
			made := s.members()
			equal(t, "the state after the kill", len(s.state("web")), 0)

			s.replaceHost("web", nil)
			s.consul.Remove("c")
			s.consul.Add("web", "d")
			equal(t, "in doubt", s.once(0).InDoubt, nil)
			equal(t, fmt.Sprint("members, after ", made), s.members(), []string{"a", "b", "d"})
			equal(t, "creates and deletes", []int{len(s.device.Calls("create")), s.device.Done("delete")}, []int{4, 1})
		})
	}
}

func TestAStateThatCanBeSavedNowhereLosesNothing(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	proxy := s.proxied()
	s.configure(pool("web", noRetries))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b", "c")
	proxy.Intercept(refuseStateWrites)
	s.once(11)
	proxy.Restore()

	s.replaceHost("web", nil) // which takes errored.tfstate with it
	s.once(0)
	equal(t, "objects in the state, and creates", []int{len(s.state("web")), len(s.device.Calls("create"))}, []int{3, 3})
}
