//go:build full

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// startRollout has a check that waits for the test's verdict.
func (s *site) startRollout(args ...string) *testenv.Process {
	s.write("smoke", `#!/bin/sh
echo "$LOCKSTEP_WAVE: $LOCKSTEP_TASKS" >checking
until [ -s verdict ]; do sleep 0.05; done
code=$(cat verdict)
rm verdict
exit $code
`)
	s.write("checking", "")
	return s.spawn(s.lockstep(append([]string{"task", "upgrade", "-auto-approve", "-check=./smoke"}, args...)...))
}

func (s *site) awaitCheck(wave string) {
	s.t.Helper()
	eventually(s.t, func() error { return differ(strings.TrimSpace(s.read("checking")), wave) })
}

func (s *site) passCheck(wave string) {
	s.t.Helper()
	s.awaitCheck(wave)
	s.write("verdict", "0")
}

// Each member of a cluster has some of the tasks, and the command calls only one.
func TestABadReleaseStopsAtTheCanary(t *testing.T) {
	s := newSite(t)
	release := func(address string) (source string) {
		s.write("repo/main.tf", fmt.Sprintf(`variable "services" { type = any }
resource "dns_a_record_set" "pool" {
  zone      = %q
  name      = "web"
  addresses = [for s in var.services : %s]
}`, testenv.Zone, address))
		return s.commit("repo") + "?ref=main"
	}
	source, servers := release("s.address"), map[string]*testenv.Bind{}
	settings := []string{inCluster}
	for name, labels := range map[string]string{"canary": `stage = "canary"`, "eu": `region = "eu"`, "us": `region = "us"`} {
		servers[name] = testenv.StartBind(t)
		settings = append(settings,
			fmt.Sprintf("terraform_provider \"dns\" {\nalias = %q\nupdate {\nserver = \"127.0.0.1\"\nport = %d\n}\n}", name, servers[name].Port),
			task(name, source, fmt.Sprintf(`providers = ["dns.%s"]`, name), `labels = { app = "web", `+labels+` }`, `condition "services" { names = ["web"] }`))
	}
	answers := func(canary, eu, us string) {
		t.Helper()
		eventually(t, func() error {
			return differ(fmt.Sprint(servers["canary"].Addresses("web"), servers["eu"].Addresses("web"), servers["us"].Addresses("web")),
				fmt.Sprintf("[%s] [%s] [%s]", canary, eu, us))
		})
	}
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Address: "10.0.0.1", Port: 80})
	var members []*daemon
	for _, host := range []*site{s, siteOn(t, s.consul, s.device)} {
		host.publishReal("dns", "3.5.0")
		host.configure(append(settings, fmt.Sprintf(`id = "m%d"`, len(members)))...)
		members = append(members, host.start())
	}
	d := members[0]
	eventually(t, func() error {
		return holds(strings.Contains(spell(d.statuses()), `"m1"`), "the second member has no task")
	})
	for name := range servers {
		d.await(name, func(task api.TaskStatus) bool { return task.Versions != nil && task.CurrentRun == "" })
	}
	good := d.status("canary").Versions.Commit
	waves := []string{"-label=app=web", "-wave=stage=canary", "-wave=region=eu"}

	release(`replace(s.address, "10.0.", "10.66.")`)
	rollout := s.startRollout(waves...)
	s.awaitCheck("stage=canary: canary")
	s.consul.Register(testenv.Instance{Service: "web", ID: "b", Address: "10.0.0.2", Port: 80})
	const old, bad, moved = "10.0.0.1 10.0.0.2", "10.66.0.1 10.66.0.2", "10.1.0.1 10.1.0.2"
	answers(bad, old, old)
	s.write("verdict", "1")
	equal(t, "the exit code", rollout.Wait(), 11)
	answers(old, old, old)
	for _, name := range []string{"eu", "us"} {
		for _, run := range d.runs(name) {
			equal(t, "a run of "+name+" has another commit", run.Versions != nil && run.Versions.Commit != good, false)
		}
	}
	contains(t, s.run(0, "audit", "-task=canary"), "rollback", "rollout=", "the check failed")
	equal(t, "tasks that are listed with the good commit", strings.Count(s.run(0, "task", "list"), good[:8]+",dns@3.5.0"), 3)

	release(`replace(s.address, "10.0.", "10.1.")`)
	rollout = s.startRollout(waves...)
	s.passCheck("stage=canary: canary")
	s.awaitCheck("region=eu: eu")
	rollout.Signal(syscall.SIGINT)
	equal(t, "the exit code of an interruption", rollout.Wait(), 12)
	answers(moved, moved, old)

	release(`"10.9.9.9"`)
	members[1].stop()
	for name := range servers {
		d.await(name, func(task api.TaskStatus) bool { return task.Owner == "m0" && !task.Unanswered })
	}
	rollout = s.startRollout(waves...)
	s.passCheck("stage=canary: canary")
	s.passCheck("region=eu: eu")
	s.passCheck("rest: us")
	equal(t, "the exit code when it is run again", rollout.Wait(), 0)
	answers(moved, moved, moved)
	lacks(t, d.ask(200, "GET", "/v1/tasks/canary/versions", ""), "rollout")
}

func TestATaskThatASetMakesInARolloutGoesLast(t *testing.T) {
	s := newSite(t)
	push := s.startSetFromGit()
	push(`"two"`)
	rollout := s.startRollout("-set=p", "-wave=p-app-a")
	s.awaitCheck("p-app-a: p-app-a")
	s.consul.Add("app-b", "b")
	s.awaitMembers("p-app-a", "p-app-b")
	equal(t, "while the canary is on trial", s.device.Objects(), map[string]string{"p-app-a": "two", "p-app-b": "one"})
	s.passCheck("p-app-a: p-app-a")
	s.passCheck("new: p-app-b")
	equal(t, "the exit code", rollout.Wait(), 0)

	push(`"unseen"`)
	s.consul.Add("app-c", "c")
	s.awaitMembers("p-app-a", "p-app-b", "p-app-c")
	equal(t, "once it has passed", s.device.Objects(), map[string]string{"p-app-a": "two", "p-app-b": "two", "p-app-c": "two"})
}

func TestARollbackLasts(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.publish(deviceAddress, "1.0.0", builtDevice())
		source := s.push(`"one"`)
		s.configure(moduleTask(source))
		d := s.start()
		first := d.awaitRuns("web", 1).Versions
		has := func(when string) {
			t.Helper()
			s.run(0, "task", "run", "web")
			equal(t, when, fmt.Sprint(s.device.Objects()["m"], d.status("web").Versions), fmt.Sprint("one", first))
		}
		contains(t, s.run(11, "task", "rollback", "-auto-approve", "web"), "has had no other versions")

		s.push(`"two"`)
		s.publish(deviceAddress, "2.0.0", builtDevice())
		s.run(0, "task", "upgrade", "-auto-approve", "web")
		contains(t, s.run(0, "task", "rollback", "-auto-approve", "web"), `"two" -> "one"`, "2.0.0 -> 1.0.0")
		has("after a rollback")
		contains(t, d.ask(400, "POST", "/v1/tasks/web/rollback", ""), "rolled back already")

		s.git("repo", "tag v2")
		s.configure(moduleTask(strings.Replace(source, "ref=main", "ref=v2", 1)))
		s.run(0, "reload", "-wait")
		equal(t, "with another ref", s.device.Objects()["m"], "two")
		contains(t, d.ask(200, "POST", "/v1/tasks/web/rollback?wait=true", ""), `"success":true`)
		has("after a rollback from that")

		d.stop()
		s.moveToNewHost()
		d = s.start()
		has("on a new host")
	}, "terraform-0.13.7")
}

func TestARollbackDoesNotPretend(t *testing.T) {
	s := newSite(t)
	s.publish(deviceAddress, "1.0.0", builtDevice())
	s.write("local/main.tf", objectModule(`"m"`, `"one"`))
	s.configure(moduleTask("./local"))
	d := s.start()
	d.awaitRuns("web", 1)
	s.write("local/main.tf", objectModule(`"m"`, `"two"`))
	contains(t, s.run(11, "task", "upgrade", "-auto-approve", "-all", "-bake=1s"), "local module has been edited")
	s.run(0, "task", "run", "web")
	contains(t, s.run(11, "task", "rollback", "-auto-approve", "web"), "put the old files back")

	s.publish(deviceAddress, "2.0.0", builtDevice())
	s.run(0, "task", "upgrade", "-auto-approve", "web")
	s.write("local/main.tf", strings.Replace(objectModule(`"m"`, `"two"`), `source =`, `version = ">= 2", source =`, 1))
	contains(t, s.run(11, "task", "rollback", "-auto-approve", "web"), "can't return", "1.0.0 -> 2.0.0")
	contains(t, d.ask(200, "POST", "/v1/tasks/web/rollback?wait=true", ""), "can't return")

	s.write("local/main.tf", objectModule(`"m"`, `"three"`))
	contains(t, s.run(0, "task", "rollback", "-auto-approve", "web"), "The module is a local folder")
	equal(t, "the value", s.device.Objects()["m"], "three")
	equal(t, "the provider", d.status("web").Versions.Providers[deviceAddress], "1.0.0")
}

func TestARollbackFromARegistryKeepsToTheConstraint(t *testing.T) {
	s := newSite(t)
	release := s.startRegistry()
	require := func(constraint string) {
		s.configure(moduleTask("registry.test/acme/pool/device", fmt.Sprintf("version = %q", constraint)))
	}
	release("1.0.0")
	require("~> 1.0")
	s.start().awaitRuns("web", 1)
	release("1.1.0")
	s.run(0, "task", "upgrade", "-auto-approve", "-bake=1ms", "web")
	contains(t, s.run(0, "task", "list"), "1.1.0,device@1.0.0")
	s.run(0, "task", "rollback", "-auto-approve", "web")
	s.run(0, "task", "run", "web")
	equal(t, "after a rollback", s.device.Objects()["m"], "1.0.0")

	require("1.1.0")
	s.run(0, "reload", "-wait")
	contains(t, s.run(11, "task", "rollback", "-auto-approve", "web"), "can't return", "version 1.0.0 -> version 1.1.0")
}
