package recovery

import (
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestTheCauseOfATaint(t *testing.T) {
	errored := step(state.Create, state.StepErrored, "")
	transient, permanent := failedAt(a, failure.RateLimited), failedAt(a, failure.ApplyFailed)
	for name, c := range map[string]struct {
		entries []state.JournalEntry
		run     FailedRun
		want    state.TaintCause
	}{
		"a passing error":                 {errored, FailedRun{Failures: transient}, state.TaintSettling},
		"any other error":                 {errored, FailedRun{Failures: permanent}, state.TaintFailed},
		"another object's passing error":  {errored, FailedRun{Failures: failedAt("other.x", failure.RateLimited)}, state.TaintFailed},
		"an interrupt":                    {errored, FailedRun{Interrupted: true}, state.TaintSettling},
		"a death after a passing error":   {WithFailures(errored, transient, false, true), FailedRun{Died: true}, state.TaintSettling},
		"a death after any other error":   {WithFailures(errored, permanent, false, true), FailedRun{Died: true}, state.TaintFailed},
		"a provisioner that failed":       {errored, FailedRun{Failures: transient, Provisioning: map[string]bool{a: true}}, state.TaintProvisioner},
		"a provisioner that never ran":    {errored, FailedRun{Failures: transient, Provisioned: map[string]bool{"t.n": true}}, state.TaintProvisioner},
		"a taint that the run did not do": {step(state.Create, state.StepPlanned, ""), FailedRun{Failures: transient}, ""},
	} {
		c.run.Journal.Entries, c.run.State = c.entries, stateOf(t, "L", 1, "a=1!")
		testenv.Equal(t, name, Taints(web, nil, c.run, noon)[a].Cause, c.want)
	}
}

func TestReplacementsAreCountedForOneInput(t *testing.T) {
	earlier := state.Taints{a: {Input: "same", Replacements: 1}}
	for input, want := range map[string]int{"same": 2, "new": 0} {
		run := FailedRun{Journal: state.Journal{Entries: step(state.Create, state.StepErrored, "")}, State: stateOf(t, "L", 1, "a=1!"), InputDigest: input}
		testenv.Equal(t, input, Taints(web, earlier, run, noon)[a].Replacements, want)
	}
	testenv.Equal(t, "a create that finishes", Taints(web, earlier, FailedRun{Journal: state.Journal{Entries: step(state.Create, state.StepDone, "2")}}, noon), state.Taints{})
	testenv.Equal(t, "the argument", earlier[a].Replacements, 1)
}

func TestJudgeTaints(t *testing.T) {
	slow := state.Taint{Cause: state.TaintSettling, ID: "1"}
	hopeless := func(input string, age time.Duration) state.Taints {
		return state.Taints{a: {Cause: state.TaintFailed, ID: "1", Replacements: 3, Input: input, At: noon.Add(-age)}}
	}
	for name, c := range map[string]struct {
		onTainted, objects string
		taints             state.Taints
		want               string
	}{
		"only slow":                    {"auto", "a=1!", state.Taints{a: slow}, "adopt"},
		"an adoption that was cut off": {"auto", "a=1", state.Taints{a: {Cause: state.TaintSettling, ID: "1", Adopting: true}}, "adopt"},
		"another object is there now":  {"auto", "a=2!", state.Taints{a: slow}, "replace"},
		"a person's taint":             {"auto", "a=1!", nil, "replace"},
		"a person lifted it":           {"auto", "a=1", state.Taints{a: slow}, "forget"},
		"replaced too often":           {"auto", "a=1!", hopeless("same", time.Minute), "hold"},
		"but the input is new":         {"auto", "a=1!", hopeless("old", time.Minute), "replace"},
		"but retry.max has passed":     {"auto", "a=1!", hopeless("same", time.Hour), "replace"},
		"on_tainted is replace":        {"replace", "a=1!", state.Taints{a: slow}, "replace"},
		"on_tainted is hold":           {"hold", "a=1!", nil, "hold"},
	} {
		v := JudgeTaints(web, TaintPolicy{OnTainted: c.onTainted, RetryMax: time.Hour, InputDigest: "same"}, c.taints, stateOf(t, "L", 1, c.objects), noon)
		got := "replace"
		switch {
		case v.Hold != nil && v.Hold.Address == a:
			got = "hold"
		case len(v.Adopt) > 0:
			got = "adopt"
		case len(v.Forget) > 0:
			got = "forget"
		}
		testenv.Equal(t, name, got, c.want)
	}
}

func TestAnObjectHasItsTimeToAppear(t *testing.T) {
	taints := state.Taints{"seen": {Seen: true}, "young": {At: noon.Add(-time.Minute)}, "old": {At: noon.Add(-3 * time.Minute)}}
	v := JudgeVisibility([]string{"old", "seen", "young"}, taints, time.Second, noon)
	testenv.Equal(t, "seen, gone and awaited", [][]string{v.Seen, v.Gone, {v.Wait.Address}}, [][]string{{"seen"}, {"old"}, {"young"}})
	testenv.Equal(t, "with a long retry.max", JudgeVisibility([]string{"old"}, taints, time.Hour, noon).Gone, nil)
	testenv.Equal(t, "with all seen", JudgeVisibility([]string{"seen"}, taints, 0, noon).Wait, nil)
}

func TestOnlyAPlanThatLeavesAnObjectInPlaceAdoptsIt(t *testing.T) {
	planned := map[string]state.Action{"updated": state.Update, "created": state.Create, "replaced": state.Replace}
	testenv.Equal(t, "safe", JudgeAdoption([]string{"untouched", "updated"}, planned), Adoption{})
	v := JudgeAdoption([]string{"created", "replaced", "updated"}, planned)
	testenv.Equal(t, "unsafe", [][]string{v.Unsafe, v.Replaced}, [][]string{{"created", "replaced"}, {"replaced"}})
	testenv.Equal(t, "code", v.Refused.Code, failure.ResourceSettling)
}
