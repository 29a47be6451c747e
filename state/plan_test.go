package state

import "testing"

func TestAPlanLosesNoMoreThanOneThatHasAllItsDestroys(t *testing.T) {
	planOf := func(action Action, addresses ...string) *Plan {
		plan := &Plan{}
		for _, address := range addresses {
			plan.Changes = append(plan.Changes, Change{Address: address, Action: action})
			plan.Counts.Count(action)
		}
		return plan
	}
	cutShort := planOf(Delete, "a", "b")
	cutShort.Changes = cutShort.Changes[:1]
	for name, c := range map[string]struct {
		whole *Plan
		want  bool
	}{
		"it replaces them":             {planOf(Replace, "a", "b", "c"), true},
		"it only updates them":         {planOf(Update, "a", "b"), false},
		"it destroys as many others":   {planOf(Delete, "c", "d"), false},
		"it does not list all of them": {cutShort, true},
	} {
		if got := planOf(Delete, "a", "b").LosesNoMoreThan(c.whole); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
