package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const fleet = `{
	"a": {"task_name": "a", "enabled": true, "labels": {"app": "web"}, "hold": {"id": "ha", "plan": {"id": "pa"}}},
	"b": {"task_name": "b", "enabled": true, "labels": {"app": "web"}, "set": "pool", "current_run": "r1"},
	"c": {"task_name": "c", "enabled": false, "labels": {"app": "web"}, "set": "pool"},
	"d": {"task_name": "d", "enabled": true, "labels": {"app": "db"}}
}`

func fleetShell(t *testing.T) *shell {
	return newShell(t, map[string]string{
		"GET /v1/status/tasks":   fleet,
		"GET /v1/status/tasks/a": `{"a": {"hold": {"id": "newer", "reason": {"code": "guard_tripped"}, "plan": {"id": "p2", "text": "THE PLAN"}}}}`,
		"GET /v1/status/tasks/b": `{"b": {"current_run": "r1"}}`,
		"POST /v1/tasks/d/run":   `{"error": {"message": "task \"d\" is paused"}}`,
		"/":                      anyReply,
	})
}

func withoutPreviews(requests []string) []string {
	return slices.DeleteFunc(slices.Clone(requests), func(r string) bool { return strings.Contains(r, "run=inspect") || strings.Contains(r, "/preview") })
}

func TestAnActionOnManyAsksOnceAndCoversOnlyWhatItShows(t *testing.T) {
	for line, want := range map[string][]string{
		"task run -label app=web":           {"POST /v1/tasks/a/run?wait=true", "POST /v1/tasks/b/run?wait=true"},
		"task run -label app=web -set pool": {"POST /v1/tasks/b/run?wait=true"},
		"task disable -set pool":            {`PATCH /v1/tasks/b?run=now {"enabled":false}`},
		"task enable -all":                  {`PATCH /v1/tasks/c?run=now {"enabled":true}`},
		"task cancel -all":                  {"POST /v1/tasks/b/cancel?run_id=r1"},
		"task approve -all":                 {`POST /v1/tasks/a/approve?wait=true {"hold":"newer","plan":"p2"}`},
		"task reject -all":                  {`POST /v1/tasks/a/reject {"hold":"newer"}`},
	} {
		t.Run(line, func(t *testing.T) {
			sh := fleetShell(t)
			changes := func() []string { return slices.Sorted(slices.Values(withoutPreviews(sh.changes))) }
			sh.stdin = "no\n"
			sh.run(0, line)
			testenv.Equal(t, "requests after a no", len(changes()), 0)
			sh.stdin = "yes\n"
			stdout, _ := sh.run(0, line)
			testenv.Equal(t, "requests after a yes", changes(), want)
			testenv.Equal(t, "questions", strings.Count(stdout, "Enter a value"), 1)
		})
	}
}

func TestAnOverrideAfterAQuestionPassesOnlyWhatThatNamed(t *testing.T) {
	const tasks = `{
		"a": {"task_name": "a", "enabled": true, "current_run": "r1", "gate": {"reason": "kim has paused the task", "causes": [{"id": "p1"}, {"id": "freeze:sale"}]}},
		"b": {"task_name": "b", "enabled": true}
	}`
	sh := newShell(t, map[string]string{
		"GET /v1/status/tasks": tasks, "GET /v1/status/tasks/{name}": tasks, "/": anyReply,
		"POST /v1/tasks/a/preview": `{"inspect": {"plan": "A LOSS", "counts": {"destroy": 1}}}`,
		"POST /v1/tasks/b/preview": `{"inspect": {"plan": "A GAIN", "counts": {"add": 1}}}`,
	})
	const override = "override=true&wait=true"
	for line, want := range map[string][]string{
		"task run -all":               {"POST /v1/tasks/a/run?only=freeze%3Asale&only=p1&" + override, "POST /v1/tasks/b/run?only=none&" + override},
		"task run -all -auto-approve": {"POST /v1/tasks/a/run?" + override, "POST /v1/tasks/b/run?" + override},
		"task run a":                  {"POST /v1/tasks/a/run?" + override},
		"task delete -destroy a":      {"DELETE /v1/tasks/a?destroy=true&only=freeze%3Asale&only=p1&override=true&plan=p1&wait=true"},
	} {
		sh.stdin, sh.changes = "yes\n", nil
		stdout, _ := sh.run(0, line+" -override")
		testenv.Equal(t, line, slices.Sorted(slices.Values(withoutPreviews(sh.changes))), want)
		testenv.Equal(t, line+" names the pause", strings.Contains(stdout, "kim has paused"), strings.Contains(want[0], "only="))
		testenv.Equal(t, line+" shows what it destroys, and no more", strings.Contains(stdout, "A LOSS") && !strings.Contains(stdout, "A GAIN"), line == "task run -all")
	}
}

func TestAnApprovalOfManyLeavesARejectedPlan(t *testing.T) {
	const tasks = `{"a": {"task_name": "a", "enabled": true, "hold": {"id": "ha", "rejected_by": "kim", "plan": {"id": "pa"}}}}`
	sh := newShell(t, map[string]string{"/": tasks})
	stdout, _ := sh.run(0, "task approve -all -auto-approve")
	contains(t, stdout, "skipped  kim has rejected its plan")
	testenv.Equal(t, "requests", len(sh.changes), 0)
}

func TestOfManyTasksEachIsDeletedAfterThoseThatDependOnIt(t *testing.T) {
	const running = `"current_run": "r1"` // so that the command does not wait for it to go
	sh := newShell(t, map[string]string{"/": anyReply, "GET /v1/status/tasks": `{
		"a": {"task_name": "a", ` + running + `},
		"b": {"task_name": "b", "depends_on": ["c"], ` + running + `},
		"c": {"task_name": "c", "depends_on": ["a"], ` + running + `}
	}`})
	sh.run(0, "task delete -all -auto-approve")
	testenv.Equal(t, "requests", sh.changes, []string{"DELETE /v1/tasks/b", "DELETE /v1/tasks/c", "DELETE /v1/tasks/a"})
}

func TestOneFailureAmongManyFailsTheCommandAndStopsNoOther(t *testing.T) {
	sh := fleetShell(t)
	stdout, stderr := sh.run(11, "task run -all -auto-approve")
	contains(t, stdout, "This covers 3 tasks: a, b, d.", "b     done", "c     skipped  it is disabled", `d     failed   task "d" is paused`)
	contains(t, stderr, "1 of 4 tasks failed: d")

	stdout, _ = sh.run(11, "task run -all -auto-approve -json")
	var document struct {
		Success bool
		Tasks   []struct{ Task, Outcome string }
	}
	must(t, json.Unmarshal([]byte(stdout), &document))
	testenv.Equal(t, "the last task", document.Tasks[3].Task+" "+document.Tasks[3].Outcome, "d failed")
}

func TestASelectionThatIsNotPlainChangesNothing(t *testing.T) {
	sh := fleetShell(t)
	for line, code := range map[string]int{
		"task run": 13, "task run -set=": 13, "task run a -all": 14, "task run -all -label app=web": 14, "task run -label app": 14,
		"task run -label app=wbe": 14, "task run -set none": 14, "task approve -all -hold ha": 14,
	} {
		sh.run(code, line+" -auto-approve")
	}
	testenv.Equal(t, "requests", len(sh.changes), 0)
}
