package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// useObjects makes the pool's module create n objects, r0 and up, in sequence or all at once.
func (s *site) useObjects(n int, inSequence bool) {
	module := deviceProvider
	for i := range n {
		after := ""
		if inSequence && i > 0 {
			after = fmt.Sprintf("depends_on = [device_object.r%d]", i-1)
		}
		module += fmt.Sprintf("resource \"device_object\" \"r%d\" {\nname = \"r%[1]d\"\nvalue = \"v\"\n%s\n}\n", i, after)
	}
	s.write("pool/main.tf", module)
}

func TestWithoutTheHostCheckpointsKeepWhatWasFinished(t *testing.T) {
	t.Parallel()
	for _, engine := range testenv.Engines("terraform", "tofu") {
		t.Run(engine, func(t *testing.T) {
			s := newSite(t)
			s.engine, s.unhosted, s.newHost = engine, true, true
			s.useObjects(4, true)
			s.configure(pool("web"))
			reached, open := s.gate("create", "r2")
			p := s.startOnce()
			reached()
			s.awaitJournal(`r2","action":"create","step":"started"`)
			eventually(t, func() error { return differ(len(s.state("web")), 2) })
			dead := s.tree(p)
			sigkill(dead)
			open()
			s.replaceHost("web", dead)
			doubts := s.once(11).InDoubt
			must(t, holds(len(doubts) == 1 && doubts[0].Address == "module.web.device_object.r2", "%s", spell(doubts)))
		})
	}
}

func (s *site) awaitJournal(text string) {
	s.t.Helper()
	eventually(s.t, func() error {
		pairs, _, err := s.consul.KV().List("consul-terraform-sync/lockstep/states/", nil)
		must(s.t, err)
		return holds(slices.ContainsFunc(pairs, func(p *consulapi.KVPair) bool { return strings.Contains(string(p.Value), text) }), "the journal lacks %s", text)
	})
}

func TestACreateInDoubtWaitsForAnAnswerWhileTheOthersGoOn(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.configure(pool("web", `after_apply { command = ["touch", "committed"] }`))
		s.consul.Add("web", "a")
		open := s.loseHostInCreate("a")
		open()
		s.consul.Add("web", "b")

		d := s.start()
		contains(t, d.awaitHold("web", failure.CreateInDoubt).Reason, "import")
		s.run(0, "wait", "-timeout=1m", "-live", "b")
		equal(t, "members, and creates", fmt.Sprint(s.members(), len(s.device.Calls("create"))), "[a b] 2")
		_, err := os.Stat(s.path("sync-tasks/web/committed"))
		must(t, err)
		s.device.Remove("a")
		s.run(0, "task", "approve", "-auto-approve", "web")
		equal(t, "members, and objects in the state", fmt.Sprint(s.members(), len(s.state("web"))), "[a b] 2")
	})
}

// refuseStateWrites lets the seed through, which is a transaction, and none of Terraform's writes.
func refuseStateWrites(w http.ResponseWriter, r *http.Request) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	refused := strings.Contains(string(body), `"Key":"`+stateKey("web")+`"`) && strings.Contains(string(body), `"Verb":"cas"`) && !strings.Contains(string(body), "check-session")
	if refused {
		http.Error(w, "injected", http.StatusInternalServerError)
	}
	return refused
}

func TestErroredStateIsPushedUnlessSomebodyElseWrote(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		proxy := s.proxied()
		s.configure(pool("web", `retry { timeout = "0s" }`))
		s.consul.Add("web", "a")
		s.once(0)
		strand := func(member string) {
			s.consul.Add("web", member)
			proxy.Intercept(refuseStateWrites)
			equal(t, "code", s.once(11).Error.Code, failure.BackendUnreachable)
			info, err := os.Stat(s.path("sync-tasks/web/errored.tfstate"))
			must(t, err)
			equal(t, "mode", info.Mode().Perm(), 0o600)
			proxy.Restore()
		}

		strand("b")
		equal(t, "changes", s.once(0).Counts, state.Counts{})
		equal(t, "the file", s.read("sync-tasks/web/errored.tfstate"), "")

		strand("c")
		s.expect(0, s.terraform("sync-tasks/web", "state", "rm", `module.web.device_object.member["a"]`))
		report := s.once(11)
		equal(t, "result", report.Result, state.Held)
		contains(t, report.Error, "state_conflict", "both are kept")
		equal(t, "changes", s.once(0, "-on-state-conflict=restore").Counts, state.Counts{})
		equal(t, "calls to create", len(s.device.Calls("create")), 3)

		// A file with only an update in it gives way once another host has carried on.
		s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 81})
		strand("b")
		s.consul.Add("web", "d")
		other := siteOn(t, s.consul, s.device)
		other.engine = s.engine
		other.configure(pool("web"))
		other.once(0)
		equal(t, "changes", s.once(0).Counts, state.Counts{})
	})
}

func TestAStopLetsAShortRunFinishAndInterruptsALongOne(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.useObjects(3, true)
		s.configure(pool("web"), `shutdown_timeout = "16s"`)
		reached, _ := s.gate("wait", "r1")
		p := s.startOnce()
		reached()
		tree := s.tree(p)
		p.Signal(syscall.SIGTERM)
		p.Signal(syscall.SIGINT) // a second signal interrupts at once
		equal(t, "result", s.reports(p, 12)[0].Result, state.Interrupted)
		s.awaitGone(tree)
		equal(t, "the lock is free", s.consul.Get(lockKey("web")), nil)
		equal(t, "finished work", s.state("web")["r0"].Attributes.Name, "r0")

		reached, open := s.gate("create", "r2")
		s.configure(pool("web"), `shutdown_timeout = "5m"`)
		d := s.start()
		reached()
		d.Signal(syscall.SIGTERM)
		s.awaitOutput(d.Process, "stopping")
		open()
		equal(t, "exit code", d.Wait(), 0)
		equal(t, "objects in the state", len(s.state("web")), 3)
		equal(t, "creates", s.device.Done("create"), 3)
	}, "terraform-0.13.7")
}

func TestShutdownTimeoutKillsWhatWillNotStop(t *testing.T) {
	s := newSite(t)
	s.write("stubborn", fmt.Sprintf("#!/bin/sh\ncase $1 in apply) test -e ../../conf && { trap '' INT; touch ../../applying; sleep 600; };; esac\nexec %s \"$@\"\n", testenv.Program(t, "terraform")))
	s.configure(pool("web"), `shutdown_timeout = "4s"`, `driver "terraform" { binary = "./stubborn" }`, `checkpoint = "interval"`)
	d := s.start()
	eventually(t, func() error { _, err := os.Stat(s.path("applying")); return err })
	tree := s.tree(d.Process)
	d.Signal(syscall.SIGTERM)
	equal(t, "exit code", d.Wait(), 12)
	s.awaitGone(tree)
}

func TestClosedOutputStopsNothing(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"), `driver "terraform" { log = true }`)
	reader, writer, err := os.Pipe()
	must(t, err)
	must(t, reader.Close())
	defer writer.Close()
	cmd := s.lockstep("start", "-config-dir=conf", "-once")
	cmd.Stdout, cmd.Stderr = writer, writer
	s.expect(0, cmd)
	equal(t, "members", s.members(), []string{"a"})
}
