package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// branchDaemon stands in for a daemon with the tasks a, b and c, which follow one branch. That moves on whenever it is read.
type branchDaemon struct {
	mu       sync.Mutex
	head     int
	statuses map[string]*api.TaskStatus
	kept     map[string]*state.KeptVersions
	// results has the requests, such as "upgrade b", whose runs don't succeed. With none, a request is refused.
	results map[string]state.Result
	moves   []string
	only    []string // what the last request for a run may override
	// relabels means that a task loses its labels as it is moved.
	relabels bool
}

func atCommit(n int) *state.Versions {
	return state.NewVersions("", state.Downloads{state.OwnModule: {Commit: fmt.Sprint(n)}}, nil)
}

func newBranchDaemon(t *testing.T) (*branchDaemon, *shell) {
	d := &branchDaemon{head: 1, statuses: map[string]*api.TaskStatus{}, kept: map[string]*state.KeptVersions{}, results: map[string]state.Result{}}
	for _, name := range []string{"a", "b", "c"} {
		d.statuses[name] = &api.TaskStatus{TaskName: name, Enabled: true, Phase: controller.Idle, Labels: map[string]string{"site": name}}
		d.kept[name] = &state.KeptVersions{Current: atCommit(1), VersionHistory: state.VersionHistory{Previous: atCommit(0)}}
	}
	sh := newShell(t, nil)
	sh.server.Config.Handler = d
	must(t, os.WriteFile("check", []byte("#!/bin/sh\n[ \"$LOCKSTEP_TASKS\" != \"$FAILS\" ]\n"), 0o700))
	return d, sh
}

func (d *branchDaemon) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	name, verb, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/tasks/"), "/")
	var body struct{ To *state.Versions }
	_ = json.NewDecoder(r.Body).Decode(&body) // most have none
	kept := d.kept[name]
	if verb == "rollback" {
		body.To = new(*kept.Previous)
		body.To.Rollback = true
	}
	var answer any = api.Reply{Task: json.RawMessage(`{"module": "git"}`)}
	switch result, fails := d.results[verb+" "+name]; {
	case r.URL.Path == "/v1/status/tasks":
		answer = d.statuses
	case verb == "versions":
		answer = kept
	case r.URL.Query().Has("run") && body.To == nil:
		d.head++
		answer = api.Reply{Inspect: &api.Inspection{Versions: atCommit(d.head)}}
	case r.URL.Query().Has("run"):
		answer = api.Reply{Inspect: &api.Inspection{Versions: body.To}}
	case fails && result == "":
		w.WriteHeader(http.StatusBadRequest)
		answer = json.RawMessage(`{"error": {"message": "it is paused"}}`)
	case verb == "keep":
		kept.Rollout = ""
	case verb != "":
		d.only = r.URL.Query()["only"]
		event := &api.Event{Run: state.Run{Task: name, Result: result}}
		if fails {
			event.Error = failure.New(failure.ApplyFailed, "no")
		}
		if body.To != nil && result != state.Held {
			body.To.Rollout = r.URL.Query().Get("rollout")
			kept.Current, kept.VersionHistory = body.To, kept.After(kept.Current, body.To, true)
			d.moves = append(d.moves, name+body.To.Commit)
			if d.relabels {
				d.statuses[name].Labels = nil
			}
		}
		answer = api.Reply{Event: event}
	}
	_ = json.NewEncoder(w).Encode(answer) // the command reports it
}

// takeMoves returns the tasks and commits since it was last called, with the first few in their order.
func (d *branchDaemon) takeMoves(ordered int) string {
	moves := d.moves
	d.moves = nil
	slices.Sort(moves[min(ordered, len(moves)):])
	return strings.Join(moves, " ")
}

const inWaves = "task upgrade -all -wave site=b -wave a -check ./check -auto-approve"

func TestARolloutGoesWaveByWaveOrBack(t *testing.T) {
	for name, c := range map[string]struct {
		arrange       func(*branchDaemon)
		failsCheck    string
		code, ordered int
		moves         string
	}{
		"all pass":                 {ordered: 3, moves: "b2 a2 c2"},
		"the canary's check fails": {failsCheck: "b", code: 11, ordered: 1, moves: "b2 b1"},
		"the last check fails":     {failsCheck: "c", code: 11, ordered: 3, moves: "b2 a2 c2 a1 b1 c1"},
		"an apply fails":           {arrange: func(d *branchDaemon) { d.results["upgrade a"] = state.Failed }, code: 11, ordered: 2, moves: "b2 a2 a1 b1"},
		"a guard holds a wave":     {arrange: func(d *branchDaemon) { d.results["upgrade a"] = state.Held }, code: 11, ordered: 1, moves: "b2 b1"},
		"a pause begins":           {arrange: func(d *branchDaemon) { d.results["upgrade a"] = "" }, code: 11, ordered: 1, moves: "b2 b1"},
		"a task is frozen before":  {arrange: func(d *branchDaemon) { d.statuses["c"].Gate = &controller.Gate{Code: failure.Frozen} }, code: 11},
		"a task is held before": {arrange: func(d *branchDaemon) {
			d.statuses["c"].Hold = &state.Hold{Reason: failure.New(failure.GuardTripped, "")}
		}, code: 11},
		"the canary is disabled":     {arrange: func(d *branchDaemon) { d.statuses["b"].Enabled = false }, code: 14},
		"another task is disabled":   {arrange: func(d *branchDaemon) { d.statuses["c"].Enabled = false }, ordered: 2, moves: "b2 a2"},
		"one had the versions first": {arrange: func(d *branchDaemon) { d.kept["b"].Current = atCommit(2) }, failsCheck: "a", code: 11, ordered: 2, moves: "b2 a2 a1"},
		"a later run fails": {arrange: func(d *branchDaemon) {
			d.statuses["b"].RecentResults, d.statuses["b"].Error = []state.Result{state.Failed}, failure.New(failure.ApplyFailed, "no")
		}, code: 11, ordered: 1, moves: "b2 b1"},
	} {
		t.Run(name, func(t *testing.T) {
			d, sh := newBranchDaemon(t)
			if c.arrange != nil {
				c.arrange(d)
			}
			t.Setenv("FAILS", c.failsCheck)
			sh.run(c.code, inWaves)
			testenv.Equal(t, "moves", d.takeMoves(c.ordered), c.moves)
			for name, kept := range d.kept {
				testenv.Equal(t, name+" is left on trial", kept.OnTrial(), false)
			}
		})
	}
}

func TestARollbackThatWasCutShortIsFinishedAndNotUndone(t *testing.T) {
	for line, code := range map[string]int{inWaves: 11, "task rollback -all -auto-approve": 0} {
		t.Run(line, func(t *testing.T) {
			d, sh := newBranchDaemon(t)
			t.Setenv("FAILS", "a")
			d.results["rollback b"] = ""
			_, stderr := sh.run(11, inWaves)
			contains(t, stderr, "rollback is not complete")
			testenv.Equal(t, "moves", d.takeMoves(2), "b2 a2 a1")

			clear(d.results)
			sh.run(code, line)
			testenv.Equal(t, "moves of the second command", d.takeMoves(0), "b1")
		})
	}
}

func TestARolloutPassesThoughItsTasksNoLongerHaveTheLabel(t *testing.T) {
	d, sh := newBranchDaemon(t)
	d.relabels = true
	sh.run(0, "task upgrade -label site=b -wave b -auto-approve")
	testenv.Equal(t, "moves", d.takeMoves(0), "b2")
}

func TestAnUpgradeOfManyWithNoWavesRollsNothingBack(t *testing.T) {
	d, sh := newBranchDaemon(t)
	d.results["upgrade b"] = state.Held
	sh.run(11, "task upgrade -all -auto-approve")
	testenv.Equal(t, "moves", d.takeMoves(0), "a2 c2")
}

func TestARolloutOverridesOnlyWhatWasOnWhenItBegan(t *testing.T) {
	d, sh := newBranchDaemon(t)
	must(t, json.Unmarshal([]byte(`{"gate": {"code": "paused", "reason": "kim has paused the task", "causes": [{"id": "kims"}]}}`), d.statuses["a"]))
	stdout, _ := sh.run(0, inWaves+" -override")
	contains(t, stdout, `This overrides all that holds task "a": kim has paused the task`)
	testenv.Equal(t, "what may be overridden", d.only, []string{"kims"})
}

func TestBadFlagsBeginNoRollout(t *testing.T) {
	d, sh := newBranchDaemon(t)
	for _, flags := range []string{"-wave site=typo", "-wave a -wave a", "-wave=", "-wave =a", "-check ./none", "-bake -1s", "-bake 1s -timeout 0"} {
		sh.run(14, "task upgrade -all -auto-approve "+flags)
	}
	testenv.Equal(t, "moves", d.takeMoves(0), "")
}
