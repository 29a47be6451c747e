package main

import (
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const (
	heldStatus = `{"web": {"task_name": "web", "hold": {"id": "h1", "reason": {"code": "approval_required", "message": "too many"}, "plan": {"id": "p1", "text": "THE PLAN"}}}}`
	inspection = `{"changes_present": true, "plan": "THE PLAN", "plan_id": "p1", "versions": {"id": "v1"}}`
	// anyReply has the fields of every reply that a command goes on from.
	anyReply = `{"task": {}, "previous": {}, "run": ` + inspection + `, "inspect": ` + inspection + `, "event": {"task": "web", "result": "succeeded"}}`
)

func TestNothingIsChangedWithoutAYes(t *testing.T) {
	const definition = ` {"task":{"condition":{"services":{"names":["web"]}},"module":"acme/pool/device","name":"web","variables":{}}}`
	for _, c := range []struct {
		line    string
		preview []string // the requests that change nothing
		change  string   // is bound to what was shown
	}{
		{"task approve web", nil, `POST /v1/tasks/web/approve?wait=true {"hold":"h1","plan":"p1"}`},
		{"task approve web -hold h0 -plan p0", nil, `POST /v1/tasks/web/approve?wait=true {"hold":"h0","plan":"p0"}`},
		{"task delete web", nil, "DELETE /v1/tasks/web"},
		{"task delete web -destroy", []string{"DELETE /v1/tasks/web?destroy=true&run=inspect"}, "DELETE /v1/tasks/web?destroy=true&plan=p1&wait=true"},
		{"task upgrade web", []string{"POST /v1/tasks/web/upgrade?run=inspect"}, "POST /v1/tasks/web/upgrade?versions=v1&wait=true"},
		{"task rollback web", []string{"POST /v1/tasks/web/rollback?run=inspect"}, "POST /v1/tasks/web/rollback?versions=v1&wait=true"},
		{"task enable web", []string{`PATCH /v1/tasks/web?run=inspect {"enabled":true}`}, `PATCH /v1/tasks/web?run=now {"enabled":true}`},
		{"task create -task-file web.hcl", []string{"POST /v1/tasks?run=inspect" + definition}, "POST /v1/tasks?run=now" + definition},
		{"task update -task-file web.hcl", []string{"PUT /v1/tasks/web?run=inspect" + definition}, "PUT /v1/tasks/web?run=now" + definition},
	} {
		t.Run(c.line, func(t *testing.T) {
			sh := newShell(t, map[string]string{"GET /v1/status/tasks/web": heldStatus, "/": anyReply})
			sh.write("web.hcl", "task {\nname = \"web\"\nmodule = \"acme/pool/device\"\ncondition \"services\" { names = [\"web\"] }\n}")
			answer := func(stdin, flags string, code int) (stdout string) {
				sh.stdin, sh.changes = stdin, nil
				stdout, _ = sh.run(code, c.line+flags)
				return stdout
			}

			contains(t, answer("y\n", "", 0), "Nothing was changed")
			testenv.Equal(t, "requests after a no", sh.changes, c.preview)
			answer("", "", 11)
			testenv.Equal(t, "requests after no answer", sh.changes, c.preview)
			shown, _, _ := strings.Cut(answer("yes\n", "", 0), "Enter a value")
			testenv.Equal(t, "requests after a yes", sh.changes, append(c.preview, c.change))
			testenv.Equal(t, "the plan comes before the question", strings.Contains(shown, "THE PLAN"), c.line != "task delete web")
			answer("", " -auto-approve", 0)
			testenv.Equal(t, "requests with -auto-approve", sh.changes, append(c.preview, c.change))
		})
	}
}

func TestCommandsThatDoNotAsk(t *testing.T) {
	for line, want := range map[string]string{
		"task run web -override":                      "POST /v1/tasks/web/run?override=true&wait=true",
		"task run a/b":                                "POST /v1/tasks/a%2Fb/run?wait=true",
		"task cancel web -comment a&b":                "POST /v1/tasks/web/cancel?comment=a%26b",
		"task cancel web -run r1":                     "POST /v1/tasks/web/cancel?run_id=r1",
		"task disable web":                            `PATCH /v1/tasks/web?run=now {"enabled":false}`,
		"task reject web -hold h1":                    `POST /v1/tasks/web/reject {"hold":"h1"}`,
		"pause -reason work -label team=edge -for 2h": `POST /v1/pause {"reason":"work","labels":{"team":"edge"},"for":"2h0m0s"}`,
		"resume -label team=edge":                     "DELETE /v1/pause?label=team%3Dedge",
		"reload -wait":                                "POST /v1/reload?wait=true",
		"reload":                                      "POST /v1/reload",
	} {
		t.Run(line, func(t *testing.T) {
			sh := newShell(t, map[string]string{"GET /v1/status/tasks/web": heldStatus, "/": anyReply})
			sh.run(0, line)
			testenv.Equal(t, "requests", sh.changes, []string{want})
		})
	}
}

func TestAnApprovalNeedsAHoldAndForAConflictAChoice(t *testing.T) {
	sh := newShell(t, map[string]string{
		"GET /v1/status/tasks/web": `{"web": {}}`,
		"GET /v1/status/tasks/db":  `{"db": {"hold": {"id": "h1", "reason": {"code": "state_conflict"}}}}`,
		"/":                        anyReply,
	})
	_, stderr := sh.run(11, "task approve -auto-approve web")
	contains(t, stderr, "is not held")
	sh.run(13, "task approve -auto-approve db")
	sh.run(0, "task approve -auto-approve db -state restore")
	testenv.Equal(t, "requests", sh.changes, []string{`POST /v1/tasks/db/approve?wait=true {"hold":"h1","state":"restore"}`})
}

func TestARunThatFailsFailsItsCommand(t *testing.T) {
	sh := newShell(t, map[string]string{"GET /v1/status/tasks/web": heldStatus, "/": `{"task": {}, "inspect": ` + inspection + `, "event": {
		"task": "web", "result": "failed", "error": {"code": "module_invalid", "message": "a typo", "evidence": ["main.tf:3"], "advice": "Mend it."},
		"in_doubt": [{"address": "device_object.a", "reason": "no answer", "command": "import it"}]}}`})
	for _, line := range []string{"task run web", "task approve -auto-approve web", "task upgrade -auto-approve web", "task delete -destroy -auto-approve web"} {
		stdout, stderr := sh.run(11, line)
		testenv.Equal(t, line, stderr, "Error: the run of task \"web\" ended as failed: module_invalid: a typo\n  - main.tf:3\nMend it.\n")
		testenv.Equal(t, "the doubt comes last", strings.HasSuffix(stdout, "In doubt: device_object.a: no answer.\n  If it exists: import it\n"), true)
	}
	stdout, stderr := sh.run(11, "task run -json web")
	contains(t, stdout, `"result": "failed"`, `"code": "module_invalid"`)
	testenv.Equal(t, "stderr beside the document", stderr, "")
}
