package guard

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func codesOf(questions []Question) (codes []failure.Code) {
	for _, q := range questions {
		codes = append(codes, q.Code)
	}
	return codes
}

func guarded(guard config.Guard) *config.Task {
	return &config.Task{Name: "web", Policy: config.Policy{Guard: guard}}
}

var destroyTwo = &state.Plan{ID: "p", Counts: state.Counts{Add: 1, Destroy: 2}, Resources: 4}

func TestGuardsTripOnlyPastTheirLimits(t *testing.T) {
	for i, c := range []struct {
		guard config.Guard
		plan  *state.Plan
		want  failure.Code
	}{
		{config.Guard{MaxDestroy: new(2), MaxDestroyPercent: new(50), MinInstances: 3}, destroyTwo, ""},
		{config.Guard{MaxDestroy: new(1)}, destroyTwo, failure.GuardTripped},
		{config.Guard{MaxDestroyPercent: new(49)}, destroyTwo, failure.GuardTripped},
		{config.Guard{MinInstances: 4, RequireApproval: true}, destroyTwo, failure.GuardTripped},
		{config.Guard{RequireApproval: true}, destroyTwo, failure.ApprovalRequired},
		{config.Guard{MinInstances: 4, RequireApproval: true}, &state.Plan{}, ""},
		{config.Guard{RequireApproval: true}, &state.Plan{Counts: state.Counts{Import: 1}}, failure.ApprovalRequired},
		{config.Guard{RequireApproval: true}, &state.Plan{Counts: state.Counts{Move: 1}}, failure.ApprovalRequired},
		{config.Guard{RequireApproval: true}, &state.Plan{Counts: state.Counts{Invoke: 1}}, failure.ApprovalRequired},
		{config.Guard{MaxDestroy: new(0)}, &state.Plan{Counts: state.Counts{Forget: 1}}, failure.GuardTripped},
		{config.Guard{MaxDestroy: new(0)}, &state.Plan{Counts: state.Counts{Move: 1, Import: 1}}, ""},
	} {
		got := codesOf(Judge(Case{Task: guarded(c.guard), Population: Population{Instances: 3, Watched: true}}, c.plan))
		if want := slices.DeleteFunc([]failure.Code{c.want}, func(code failure.Code) bool { return code == "" }); !slices.Equal(got, want) {
			t.Errorf("case %d: got %q, want %q", i, got, want)
		}
	}
}

func TestEachRuleAsksItsQuestion(t *testing.T) {
	none, three := guarded(config.Guard{}), guarded(config.Guard{MaxDestroy: new(3)})
	other, reason := &state.Owner{ID: "other"}, failure.New(failure.AwaitsDependency, "it waits")
	addOne := &state.Plan{Counts: state.Counts{Add: 1}}
	for name, c := range map[string]struct {
		Case
		plan *state.Plan
		want string
	}{
		"the whole of a removal":     {Case{Task: three, Removal: Removal{ID: "r", Destroys: 4}}, destroyTwo, "the whole change has 4 to destroy"},
		"one that begins with none":  {Case{Task: three, Removal: Removal{ID: "r", Destroys: 4}}, &state.Plan{}, "the whole change has 4"},
		"less what is approved":      {Case{Task: three, Removal: Removal{ID: "r", Destroys: 7, Approved: 4}}, destroyTwo, ""},
		"a drain":                    {Case{Task: three, Population: Population{Drained: 4, Served: 9}}, addOne, "4 instances would begin to drain"},
		"additions that water down":  {Case{Task: guarded(config.Guard{MaxDestroyPercent: new(50)}), Resources: 3}, destroyTwo, "2 of 3 resources"},
		"a person's destroy":         {Case{Task: guarded(config.Guard{MaxDestroy: new(0), RequireApproval: true}), Destroy: &Destroy{Shown: "p"}}, destroyTwo, ""},
		"one that has changed":       {Case{Task: none, Destroy: &Destroy{Shown: "q"}}, destroyTwo, "has changed since plan q"},
		"a set's destroy":            {Case{Task: guarded(config.Guard{MaxDestroy: new(0)}), Destroy: &Destroy{Guarded: true}}, destroyTwo, "max_destroy is 0"},
		"whose service is back":      {Case{Task: none, Destroy: &Destroy{Guarded: true}, Population: Population{Instances: 1}}, destroyTwo, "is back"},
		"another daemon":             {Case{Task: none, Facts: workspace.Facts{OtherDaemon: other, IsDaemon: true}}, addOne, "another running Lockstep"},
		"beside which -once adds":    {Case{Task: none, Facts: workspace.Facts{OtherDaemon: other}}, addOne, ""},
		"a freeze":                   {Case{Task: none, Freeze: &Freeze{}}, destroyTwo, "the plan removes objects"},
		"one that allows removals":   {Case{Task: none, Freeze: &Freeze{AllowsRemovals: true}}, destroyTwo, ""},
		"but no other module":        {Case{Task: none, Freeze: &Freeze{}, Facts: workspace.Facts{Versions: &state.Versions{ID: "new"}}}, addOne, "has changed"},
		"an instance that waits":     {Case{Task: none, Awaited: reason}, destroyTwo, "it waits"},
		"one that is quarantined":    {Case{Task: none, Quarantined: reason}, destroyTwo, "it waits"},
		"a substitute for a module":  {Case{Task: none, Facts: workspace.Facts{Substitutes: []string{"x"}}}, &state.Plan{}, "can't be had"},
		"a retyped variable":         {Case{Task: none, Facts: workspace.Facts{Retyped: []string{"vlan"}}}, &state.Plan{Outputs: true}, "text of vlan"},
		"outputs that need approval": {Case{Task: guarded(config.Guard{RequireApproval: true})}, &state.Plan{Outputs: true}, "needs approval"},
		"outputs of too few":         {Case{Task: guarded(config.Guard{MinInstances: 1}), Population: Population{Watched: true}}, &state.Plan{Outputs: true}, "min_instances is 1"},
		"one that changes nothing":   {Case{Task: none, Facts: workspace.Facts{Retyped: []string{"vlan"}}}, &state.Plan{}, ""},
		"a first run that destroys":  {Case{Task: none, Facts: workspace.Facts{Inherited: true}}, &state.Plan{Counts: destroyTwo.Counts, Resources: 3}, "first run"},
		"a loss with no memory":      {Case{Task: none, Facts: workspace.Facts{Restored: true}, Forgotten: true}, destroyTwo, "has lost its data"},
		"after which one only adds":  {Case{Task: none, Facts: workspace.Facts{Restored: true}, Forgotten: true}, &state.Plan{Counts: state.Counts{Add: 1}}, ""},
		"one that destroys the half": {Case{Task: none, Facts: workspace.Facts{Inherited: true}}, destroyTwo, ""},
	} {
		questions := Judge(c.Case, c.plan)
		if !NeedsPlan(c.Case) || len(questions) > 1 || (len(questions) == 0) != (c.want == "") || c.want != "" && !strings.Contains(questions[0].Message, c.want) {
			t.Errorf("%s: got %v, want %q", name, questions, c.want)
		}
	}
	if NeedsPlan(Case{Task: guarded(config.Guard{MinInstances: 2}), Population: Population{Instances: 2, Watched: true}}) {
		t.Error("a plan is made that no rule could hold")
	}
}

func TestAnApprovalAnswersOneQuestionAboutOnePlan(t *testing.T) {
	task := guarded(config.Guard{MaxDestroy: new(0), RequireApproval: true})
	task.GuardCommand = []string{"policy"}
	questions := Judge(Case{Task: task, Freeze: &Freeze{}, Policy: failure.New(failure.GuardTripped, "the policy says no")}, destroyTwo)
	if got := codesOf(questions); !slices.Equal(got, []failure.Code{failure.Frozen, failure.GuardTripped}) {
		t.Fatalf("the questions are %v", got)
	}
	frozen, tripped := questions[0], questions[1]
	if !slices.Contains(tripped.Evidence, "also, the policy says no") {
		t.Errorf("whoever approves is not told what the policy says: %q", tripped.Evidence)
	}

	approvals := Approvals{{Code: failure.ApprovalRequired, Plan: "p"}}
	larger := failure.New(failure.GuardTripped, "more are leaving")
	larger.Subject = "r"
	if approvals.OfPlan(tripped, destroyTwo) == nil || approvals.OfPlan(frozen, destroyTwo) != nil ||
		approvals.OfPlan(tripped, &state.Plan{ID: "q"}) != nil || approvals.OfPlan(larger, destroyTwo) != nil {
		t.Error("the approval answers other questions than its own")
	}
}
