package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// pausedShell has a pause of all tasks and one of the team edge. Only the task "gain" would destroy nothing, and "broken" can't be planned.
func pausedShell(t *testing.T, tokenLabels string) *shell {
	const tasks = `{
		"loss":     {"task_name": "loss", "enabled": true, "phase": "waiting", "labels": {"team": "edge"}, "gate": {"causes": [{"id": "all"}, {"id": "edge"}]}},
		"gain":     {"task_name": "gain", "enabled": true, "phase": "waiting", "gate": {"causes": [{"id": "all"}, {"id": "freeze:a", "allows": ["removals"]}]}},
		"frozen":   {"task_name": "frozen", "enabled": true, "phase": "waiting", "gate": {"causes": [{"id": "all"}, {"id": "freeze:b"}]}},
		"idle":     {"task_name": "idle", "enabled": true, "phase": "idle"},
		"disabled": {"task_name": "disabled", "phase": "disabled"}
	}`
	sh := newShell(t, map[string]string{
		"GET /v1/status":       `{"labels": ` + tokenLabels + `, "pauses": [{"id": "all"}, {"id": "edge", "labels": {"team": "edge"}}]}`,
		"GET /v1/status/tasks": tasks, "GET /v1/status/tasks/{name}": tasks, "/": anyReply,
		"GET /v1/tasks/typo":            `{"error": {"message": "there is no task"}}`,
		"POST /v1/tasks/{name}/preview": `{"inspect": {"plan": "A LOSS", "counts": {"destroy": 1}}}`,
		"POST /v1/tasks/gain/preview":   `{"inspect": {"plan": "A GAIN", "counts": {"add": 1}}}`,
		"POST /v1/tasks/broken/preview": `{"error": {"code": "module_invalid", "message": "a typo"}}`,
	})
	sh.isTTY = true
	return sh
}

// checkQuestion runs a line with the answers no and yes. It must ask if shown is given, and show that first.
func (sh *shell) checkQuestion(line, shown, planned string, changes ...string) {
	sh.t.Helper()
	for _, answer := range []string{"no", "yes"} {
		sh.stdin, sh.changes = answer+"\n", nil
		stdout, stderr := sh.run(0, line)
		before, _, asked := strings.Cut(stdout, "Enter a value")
		testenv.Equal(sh.t, line+" asks", asked, shown != "")
		contains(sh.t, before+stderr, shown)

		var previews []string
		for _, request := range sh.changes {
			if path, _, isPreview := strings.Cut(request, "/preview"); isPreview {
				previews = append(previews, strings.TrimPrefix(path, "POST /v1/tasks/"))
			}
		}
		slices.Sort(previews)
		testenv.Equal(sh.t, "what "+line+" plans", strings.Join(previews, " "), planned)
		want := strings.Join(changes, ", ")
		if asked && answer == "no" {
			want = ""
		}
		testenv.Equal(sh.t, line+", after a "+answer, strings.Join(withoutPreviews(sh.changes), ", "), want)
	}
}

func TestARunAtATerminalAsksBeforeItDestroys(t *testing.T) {
	sh := pausedShell(t, "null")
	sh.checkQuestion("task run loss", "A LOSS", "loss", "POST /v1/tasks/loss/run?wait=true")
	sh.checkQuestion("task run loss -override", "This overrides", "loss", "POST /v1/tasks/loss/run?only=all&only=edge&override=true&wait=true")
	sh.checkQuestion("task run broken", "it is not known what this would destroy", "broken", "POST /v1/tasks/broken/run?wait=true")
	sh.checkQuestion("task run gain", "", "gain", "POST /v1/tasks/gain/run?wait=true")
	sh.checkQuestion("task run loss -auto-approve", "", "", "POST /v1/tasks/loss/run?wait=true")
	sh.checkQuestion("task run loss -json", "", "", "POST /v1/tasks/loss/run?wait=true")
	stdout, _ := sh.run(11, "task run typo")
	testenv.Equal(t, "what is asked about a task that does not exist", stdout, "")

	sh.isTTY = false
	sh.checkQuestion("task run loss", "", "", "POST /v1/tasks/loss/run?wait=true")
}

func TestAResumeAtATerminalAsksBeforeItDestroys(t *testing.T) {
	sh := pausedShell(t, "null")
	sh.checkQuestion("resume", "==> loss\nA LOSS", "gain loss", "DELETE /v1/pause/all", "DELETE /v1/pause/edge")
	sh.checkQuestion("resume all", "", "gain", "DELETE /v1/pause/all")
	sh.checkQuestion("resume -label team=edge", "", "", "DELETE /v1/pause/edge")
	sh.checkQuestion("resume -label team=typo", "", "", "DELETE /v1/pause?label=team%3Dtypo")
	sh.checkQuestion("resume -auto-approve", "", "", "DELETE /v1/pause")
	sh.isTTY = false
	sh.checkQuestion("resume", "", "", "DELETE /v1/pause")

	// A team can't end the pause of all, so nothing is freed.
	pausedShell(t, `{"team": "edge"}`).checkQuestion("resume", "", "", "DELETE /v1/pause/edge")
}
