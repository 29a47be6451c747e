package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// tokens returns the settings of one token for each role, which is named after that.
func (s *site) tokens() (settings string) {
	for _, role := range []string{"read", "operate", "admin"} {
		s.write(role+".token", role+"-secret\n")
		settings += fmt.Sprintf("api_token %q {\nfile = %q\nrole = %[1]q\n}\n", role, s.path(role+".token"))
	}
	return settings
}

// as has the test's requests and commands use one of those.
func (d *daemon) as(role string) {
	d.header.Set("Authorization", "Bearer "+role+"-secret")
	d.env = append(d.env, "LOCKSTEP_TOKEN="+role+"-secret")
}

// acts returns the audit, oldest first.
func (d *daemon) acts() (lines []string) {
	for _, act := range get[api.Reply](d, "/v1/audit").Acts {
		lines = append([]string{fmt.Sprint(act.Role, " ", act.Action, " ", act.Outcome)}, lines...)
	}
	return lines
}

func TestTheAuditOutlivesTheTask(t *testing.T) {
	s := newSite(t)
	s.configure(s.tokens(), `audit { file = "audit.jsonl" }`, pool("web", `guard { max_destroy = 0 }`))
	s.consul.Add("web", "a", "b")
	d := s.start()
	d.as("read")
	d.awaitRuns("web", 1)
	s.consul.Remove("b")
	hold := d.awaitHold("web", failure.GuardTripped)
	d.ask(200, "GET", "/metrics", "")
	contains(t, d.run(11, "task", "approve", "-auto-approve", "web"), "needs the role operate")

	d.as("operate")
	d.ask(400, "POST", "/v1/tasks/web/approve", `{"hold": "stale"}`)
	d.ask(400, "POST", "/v1/tasks/web/approve?run=inspect", "")
	contains(t, d.run(0, "why", "b"), "It has left Consul", "max_destroy is 0")
	d.run(0, "task", "approve", "-auto-approve", "-comment", "CHG-7", "web")
	run := get[api.Event](d, "/v1/tasks/web/runs/"+d.runs("web")[0].ID)
	equal(t, "the approved plan", []string{run.Approved.ID, run.Approved.Text}, []string{hold.Plan.ID, hold.Plan.Text})
	d.ask(403, "DELETE", "/v1/tasks/web", "")

	s.write("operate.token", "rotated-secret")
	d.as("admin")
	d.run(0, "reload")
	d.ask(202, "DELETE", "/v1/tasks/web", "")
	d.as("operate")
	d.ask(401, "GET", "/v1/status", "")
	d.stop()

	d = s.start()
	d.as("rotated")
	want := []string{
		"read approve denied", "operate approve refused", "operate preview of approve refused", "operate approve accepted", "operate delete denied",
		"admin reload accepted", "admin delete accepted", " GET /v1/status denied",
	}
	equal(t, "acts", d.acts(), want)
	contains(t, d.run(0, "why", "a"), "no longer exists, and has left behind")
	contains(t, d.run(0, "audit", "-task", "web"), "CHG-7", "token operate at 127.0.0.1", hold.ID)
	lines := strings.Split(strings.TrimSpace(s.read("audit.jsonl")), "\n")
	equal(t, "lines", len(lines), len(want))
	var act state.Act
	must(t, json.Unmarshal([]byte(lines[3]), &act))
	equal(t, "comment", act.Comment, "CHG-7")
	lacks(t, s.read("audit.jsonl"), "-secret")
	info, err := os.Stat(s.path("audit.jsonl"))
	must(t, err)
	equal(t, "the file's mode", info.Mode().Perm(), 0o600)
}

func TestOnlyAMemberSpeaksForAnotherCaller(t *testing.T) {
	s := newSite(t)
	settings := []string{s.tokens(), pool("web")}
	s.consul.Add("web", "a")
	owner := s.join("one", s.address, settings...)
	owner.as("operate")
	owner.awaitRuns("web", 1)
	other := s.join("two", s.address, settings...)
	other.as("operate")
	other.awaitShares(map[string]int{"one": 1})

	other.header.Set("X-Lockstep-By", "kim")
	contains(t, other.ask(200, "POST", "/v1/tasks/web/run?wait=true&join=true", ""), `"by":"kim (token operate at 127.0.0.1) through two"`)
	equal(t, "acts", other.acts(), []string{"operate run accepted"})
	equal(t, "tasks", get[api.Stories](other, "/v1/instances?q=a").Tasks, []string{"web"})

	owner.header.Set("X-Lockstep-Forwarded", "kim (token admin)")
	owner.header.Set("X-Lockstep-Proof", "a guess")
	contains(t, owner.ask(200, "POST", "/v1/tasks/web/run?wait=true", ""), `"by":"kim token admin (token operate at 127.0.0.1)"`)

	s.killTree(owner.Process)
	contains(t, other.run(0, "why", "a"), `Task "web" can't tell whether its device has`)
}

func TestWhyCoversTheTimeThatTheDaemonWasDown(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.consul.Register(testenv.Instance{Service: "web", ID: "mover", Address: "10.1.2.3", Port: 80})
	s.consul.Register(testenv.Instance{Service: "web", ID: "neighbour", Address: "10.1.2.30", Port: 80})
	d := s.start()
	d.awaitRuns("web", 1)
	d.stop()
	s.consul.Register(testenv.Instance{Service: "web", ID: "mover", Address: "10.1.2.4", Port: 80})
	s.consul.Remove("neighbour")
	d = s.start()
	run := d.awaitRuns("web", 2)

	for text, want := range map[string][]string{
		"10.1.2.3":  {"mover came", "mover changed"},
		"10.1.2.4":  {"mover came", "mover changed"},
		"10.1.2.30": {"neighbour came", "neighbour left"},
		"web":       {"mover came", "mover changed", "neighbour came", "neighbour left"},
		"10.1.2":    nil,
	} {
		var events []string
		for _, story := range get[api.Stories](d, "/v1/instances?q="+text).Instances {
			for _, event := range story.Events {
				events = append(events, story.ID+" "+string(event.What))
			}
		}
		equal(t, text, events, want)
	}
	s.configure(strings.Replace(pool("web", `renamed_from = "web"`), `name = "web"`, `name = "edge"`, 1))
	s.run(0, "reload")
	d.awaitRuns("edge", 3)
	why := d.run(0, "why", "10.1.2.3")
	contains(t, why, `Task "edge" applies the instance "mover" of web, at 10.1.2.4:80`, "from 10.1.2.3:80, in run "+run.ID)
	lacks(t, why, `Task "web"`)
}

func TestACrashErasesNoRun(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `guard { max_destroy = 0 }`))
	d := s.inStep("a", "b")
	reached, open := s.gate("delete", "b")
	s.consul.Remove("b")
	hold := d.awaitHold("web", failure.GuardTripped)
	d.ask(202, "POST", "/v1/tasks/web/approve", "")
	reached()
	equal(t, "the approval, while it is applied", d.status("web").Approval, nil)
	id := d.status("web").CurrentRun
	const stored = 3 // seconds, in which an open run is stored more than once
	eventually(t, func() error {
		calls := s.device.Calls("delete")
		return holds(time.Since(calls[len(calls)-1].Start).Seconds() > stored, "the run is young")
	})
	s.killTree(d.Process)
	open()

	d = s.start()
	d.awaitRuns("web", 4)
	run := get[api.Event](d, "/v1/tasks/web/runs/"+id)
	equal(t, "result", run.Result, state.Interrupted)
	me, err := user.Current()
	must(t, err)
	caller := "user " + me.Username + " at 127.0.0.1"
	equal(t, "the approval", []string{run.ApprovedBy, run.Approved.ID}, []string{caller, hold.Plan.ID})
	contains(t, d.run(0, "why", "b"), id+", which was killed and may not have got that far, approved by "+caller)
	must(t, holds(run.End.Sub(run.Start) > time.Second, "it took %s", run.End.Sub(run.Start)))
	contains(t, d.run(0, "task", "logs", "web", id), "Destroying...")
}
