//go:build full

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestADoubtStandsOnEveryRunnerUntilItIsSettled(t *testing.T) {
	s := newSite(t)
	s.unhosted = true
	s.device.NameIDs(true)
	s.write("pool/main.tf", strings.Replace(poolModule, "= each.key", `= "${each.key}:${each.value.port}"`, 1))
	s.configure(pool("web", adoptByName))
	s.consul.Add("web", "a")
	open := s.loseHostInCreate("a:80")
	open()
	apply := []string{"terraform", "-config-dir=conf", "web", "apply", "-auto-approve"}
	contains(t, s.run(11, apply...), "was cut short", "start -once")
	contains(t, s.run(11, "terraform", "-config-dir=conf", "web", "-chdir=.", "destroy", "-auto-approve"), "was cut short")

	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 81}) // so the rule gives another ID
	equal(t, "with other input", s.once(11).Error.Code, failure.CreateInDoubt)
	s.consul.Remove("a")
	s.replaceHost("web", nil)
	equal(t, "once it has left", s.once(11).Error.Code, failure.CreateInDoubt)
	contains(t, s.run(11, apply...), "lockstep state settle -config-dir conf web")
	equal(t, "members", s.members(), []string{"a:80"})

	s.device.Remove("a:80")
	contains(t, s.run(0, "state", "settle", "-config-dir=conf", "-auto-approve", "web"), memberA)
	s.once(0)
}

func TestAnotherHostRecoversAndTheImportCommandWorks(t *testing.T) {
	s := newSite(t)
	s.useObjects(3, true)
	s.configure(pool("web", `lock { session_ttl = "10s" }`))
	reached, open := s.gate("create", "r1")
	p := s.startOnce()
	reached()
	s.awaitJournal(`r1","action":"create","step":"started"`)
	s.killTree(p)
	open()
	must(t, os.RemoveAll(s.path("sync-tasks")))

	d := s.start()
	hold := d.awaitHold("web", failure.CreateInDoubt)
	dead := d.runs("web")[1]
	equal(t, "the dead run", dead.Result, state.Interrupted)
	equal(t, "in doubt", dead.InDoubt, []state.Doubt{{
		Address: "module.web.device_object.r1", Action: state.Create, Reason: "it was being created, and may exist",
		Command: "lockstep terraform -config-dir conf web import module.web.device_object.r1 ID",
	}})
	contains(t, hold.Reason, "run "+dead.ID, dead.InDoubt[0].Command)

	words := strings.Fields(dead.InDoubt[0].Command)
	s.run(0, append(words[1:len(words)-1], s.device.ID("r1"))...)
	contains(t, s.run(0, "task", "run", "web"), "1 added")
	equal(t, "creates", s.device.Done("create"), 3)
	equal(t, "settled", d.runs("web")[0].Settled, []string{"module.web.device_object.r1"})
	lacks(t, s.run(0, "task", "show", "web"), "may exist")
}

func TestNoProviderOutlivesACommandThatOnlyReads(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args   string
		signal syscall.Signal
	}{
		"schema":      {"providers schema", syscall.SIGKILL},
		"plan":        {"show -json", syscall.SIGKILL},
		"text":        {"show -no-color", syscall.SIGKILL},
		"interrupted": {"show -json", syscall.SIGTERM},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.consul.Add("web", "a")
			// Like a provider, the child takes no notice of an interrupt or of its parent's death.
			s.write("engine", fmt.Sprintf("#!/bin/sh\nif [ \"$1 $2\" = %q ]; then trap '' INT; sleep 200 & touch ../../reading; wait; fi\nexec %s \"$@\"\n",
				c.args, testenv.Program(t, "terraform")))
			s.configure(pool("web", `guard { require_approval = true }`), `driver "terraform" { binary = "./engine" }`)
			p := s.startOnce()
			eventually(t, func() error { _, err := os.Stat(s.path("reading")); return err })
			tree := s.tree(p)
			p.Signal(c.signal)
			s.awaitGone(tree)
		})
	}
}

func TestAnUnfinishedProvisionerIsNotLeftLookingComplete(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", deviceProvider+`
resource "terraform_data" "setup" {
  provisioner "local-exec" { command = "echo >> ${path.cwd}/../../runs; test -e ${path.cwd}/../../quick || sleep 600" }
}
resource "device_object" "late" {
  name  = "late"
  value = "v"
}`)
	s.configure(pool("web"))
	reached, open := s.gate("create", "late")
	p := s.startOnce()
	reached()
	s.awaitJournal(`"step":"provisioning"`)
	open()
	eventually(t, func() error { return differ(len(s.state("web")), 2) })
	s.killTree(p)

	s.write("quick", "")
	contains(t, s.once(0).InDoubt, "terraform_data.setup", "provisioner never finished")
	equal(t, "times that the provisioner ran", len(s.read("runs")), 2)
}

func TestATimeoutInterruptsAndTheRetryAdopts(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.consul.Add("web", "b")
	s.configure(pool("web", `timeout = "20s"`), `shutdown_timeout = "16s"`)
	s.gate("wait", "b")
	report := s.once(0)
	equal(t, "codes", report.Codes, []failure.Code{failure.TimedOut})
	equal(t, "creates and deletes", []int{s.device.Done("create"), s.device.Done("delete")}, []int{2, 0})
}

func TestAnInstanceWhoseCreateIsInDoubtIsNotGoneWhenItLeaves(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `lock { session_ttl = "10s" }`))
	s.consul.Add("web", "a")
	d := s.start()
	s.run(0, "wait", "-timeout=1m", "-live", "a")
	reached, open := s.gate("create", "b")
	s.consul.Add("web", "b")
	reached()
	s.awaitJournal(`"step":"started"`)
	s.killTree(d.Process)
	open()
	s.consul.Remove("b")

	d = s.start()
	contains(t, d.awaitHold("web", failure.CreateInDoubt).Reason, "no longer asks")
	s.consul.Add("web", "c")
	s.run(0, "wait", "-timeout=1m", "-live", "c")
	equal(t, "members", s.members(), []string{"a", "b", "c"})
	s.run(11, "wait", "-timeout=1s", "-gone", "b")
	contains(t, s.run(11, "task", "delete", "-destroy", "-auto-approve", "web"), "nothing is destroyed")

	s.device.Remove("b")
	s.run(0, "task", "approve", "-auto-approve", "web")
	s.run(0, "wait", "-timeout=1m", "-gone", "b")
	contains(t, s.run(0, "task", "run", "web"), "0 added")
}
