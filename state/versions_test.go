package state

import (
	"encoding/json"
	"testing"
)

func TestModulesThatMovedUnseenAreNotTakenForTheLastRuns(t *testing.T) {
	for stored, want := range map[string]string{
		`{"requested":"aa","downloads":"bb"}`:               "bb",
		`{"requested":"aa","downloads":"bb","unseen":true}`: "unknown",
	} {
		var modules Modules
		if err := json.Unmarshal([]byte(stored), &modules); err != nil || modules.Digest != want {
			t.Errorf("%s gives %+v, %v; want the digest %s", stored, modules, err, want)
		}
	}
}

func TestWhatARollbackReturnsTo(t *testing.T) {
	at := func(commit string) *Versions { return NewVersions("", Downloads{OwnModule: {Commit: commit}}, nil) }
	one, two, three := at("1"), at("2"), at("3")
	inRollout, back := *two, *one
	inRollout.Rollout, back.Rollback = "r", true
	onTrial := VersionHistory{Previous: one, Rollout: "r"}
	for name, c := range map[string]struct {
		before   VersionHistory
		was, now *Versions
		asked    bool
		want     VersionHistory
	}{
		"the first run":                    {now: one},
		"a local edit":                     {was: NewVersions("a", nil, nil), now: NewVersions("b", nil, nil)},
		"a move":                           {before: VersionHistory{Previous: one}, was: two, now: three, want: VersionHistory{Previous: two, Unproven: true}},
		"a move from what never worked":    {before: VersionHistory{Previous: one, Unproven: true}, was: two, now: three, want: VersionHistory{Previous: one, Unproven: true}},
		"a move back from that":            {before: VersionHistory{Previous: one, Unproven: true}, was: two, now: one},
		"a wave":                           {was: one, now: &inRollout, asked: true, want: VersionHistory{Previous: one, Rollout: "r", Unproven: true}},
		"a wave that brings nothing new":   {before: VersionHistory{Previous: one}, was: two, now: &inRollout, asked: true, want: VersionHistory{Previous: one}},
		"that wave again":                  {before: onTrial, was: two, now: &inRollout, asked: true, want: onTrial},
		"a run during a trial":             {before: onTrial, was: two, now: two, want: onTrial},
		"a plain upgrade ends the trial":   {before: onTrial, was: two, now: two, asked: true, want: VersionHistory{Previous: one}},
		"a move during a trial":            {before: onTrial, was: two, now: three, want: VersionHistory{Previous: one, Unproven: true}},
		"a rollback leaves nothing to try": {before: onTrial, was: two, now: &back, asked: true, want: VersionHistory{Rollout: "r", RolledBack: true}},
	} {
		if got := c.before.After(c.was, c.now, c.asked); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
