package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestTaskListIsATableInNameOrder(t *testing.T) {
	sh := newShell(t, map[string]string{"GET /v1/status/tasks": `{
		"web": {"status": "successful", "phase": "idle", "origin": "file", "versions": {"module_commit": "0123456789ab", "providers": {"a/b/dns": "3.5.0"}}, "labels": {"team": "edge"}},
		"db":  {"status": "errored", "phase": "held", "origin": "api", "owner": "one", "error": {"code": "approval_required"}}}`})
	stdout, _ := sh.run(0, "task list")
	testenv.Equal(t, "all tasks", "\n"+stdout, `
TASK  STATUS      PHASE  LAST RUN  CODE               NEXT RETRY  ORIGIN  VERSION             OWNER
db    errored     held   -         approval_required  -           api     -                   one
web   successful  idle   -         -                  -           file    01234567,dns@3.5.0  -
`)
	stdout, _ = sh.run(0, "task list -label team=edge")
	testenv.Equal(t, "those with a label, which have no owner", "\n"+stdout, `
TASK  STATUS      PHASE  LAST RUN  CODE  NEXT RETRY  ORIGIN  VERSION
web   successful  idle   -         -     -           file    01234567,dns@3.5.0
`)
}

func TestTaskOutputShowsNoSensitiveValue(t *testing.T) {
	sh := newShell(t, map[string]string{"GET /v1/tasks/web/outputs": `{"outputs": {"vip": {"value": "10.0.0.1"}, "key": {"sensitive": true}}}`})
	stdout, _ := sh.run(0, "task output web")
	testenv.Equal(t, "stdout", stdout, "key = (sensitive)\nvip = \"10.0.0.1\"\n")
}

func TestTextFromElsewhereCannotSteerTheTerminal(t *testing.T) {
	sh := newShell(t, map[string]string{
		"GET /v1/audit":                 `{"acts": [{"by": "a\u001b[2Jb", "comment": "two\nlines\tand a tab"}]}`,
		"GET /v1/tasks/web/runs/r1/log": "a\x1b[2Jb\n\tindented",
		"GET /v1/health":                `{"error": {"message": "a\u001b[2Jb"}}`,
	})
	stdout, _ := sh.run(0, "audit")
	contains(t, stdout, "a\ufffd[2Jb", "two lines and a tab\n")
	stdout, _ = sh.run(0, "task logs web r1")
	testenv.Equal(t, "the log", stdout, "a\ufffd[2Jb\n\tindented")
	_, stderr := sh.run(11, "health")
	contains(t, stderr, "a\ufffd[2Jb")
}

func TestCountsAndTimesAreBrief(t *testing.T) {
	testenv.Equal(t, "no changes", shortCounts(state.Counts{}), "none")
	testenv.Equal(t, "changes", shortCounts(state.Counts{Add: 1, Change: 2, Destroy: 3}), "+1 ~2 -3")
	testenv.Equal(t, "other changes", shortCounts(state.Counts{Forget: 1, Import: 1, Move: 1, Invoke: 1}), "+0 ~0 -0 and 4 more")
	synctest.Test(t, func(t *testing.T) {
		testenv.Equal(t, "no time", relativeTime(time.Time{}), "")
		testenv.Equal(t, "the past", relativeTime(time.Now().Add(-90100*time.Millisecond)), "1m30s ago")
		testenv.Equal(t, "the future", relativeTime(time.Now().Add(5*time.Second)), "in 5s")
	})
}

func TestALongListOfInstancesSaysWhatItLeavesOut(t *testing.T) {
	var stdout bytes.Buffer
	printStandings(&terminal{stdout: &stdout}, make([]state.Standing, 53))
	contains(t, stdout.String(), "There are 3 more")
	testenv.Equal(t, "rows", strings.Count(stdout.String(), "\n-"), 50)
}

func TestTheVerdictOfOnceAndInspect(t *testing.T) {
	report := func(result state.Result, adds int) (r controller.Report) {
		r.Result, r.Counts.Add = result, adds
		return r
	}
	unchanged, changed := report(state.Succeeded, 0), report(state.Succeeded, 1)
	type verdict struct {
		Code    int
		Success bool
		Changes bool `json:"changes_present"`
	}
	for name, c := range map[string]struct {
		reports               []controller.Report
		detailed, interrupted bool
		want                  verdict
	}{
		"changes":              {reports: []controller.Report{unchanged, changed}, want: verdict{0, true, true}},
		"changes, detailed":    {reports: []controller.Report{unchanged, changed}, detailed: true, want: verdict{2, true, true}},
		"no changes, detailed": {reports: []controller.Report{unchanged}, detailed: true, want: verdict{0, true, false}},
		"skipped":              {reports: []controller.Report{report(controller.Skipped, 0)}, want: verdict{0, true, false}},
		"held":                 {reports: []controller.Report{report(state.Held, 0)}, want: verdict{11, false, false}},
		"failed, detailed":     {reports: []controller.Report{changed, report(state.Failed, 0)}, detailed: true, want: verdict{11, false, true}},
		"interrupted":          {reports: []controller.Report{unchanged}, interrupted: true, want: verdict{12, false, false}},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		if c.interrupted {
			cancel()
		}
		var stdout bytes.Buffer
		term := &terminal{stdout: &stdout, stderr: io.Discard, jsonPending: true}
		got := verdict{Code: term.exit(finishBatch(ctx, term, batchFlags{asJSON: true, detailedExit: c.detailed}, controller.Inspection{Reports: c.reports}))}
		cancel()
		must(t, json.Unmarshal(stdout.Bytes(), &got))
		testenv.Equal(t, name, got, c.want)
	}
}
