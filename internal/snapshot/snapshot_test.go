package snapshot

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestDiff(t *testing.T) {
	web := Instance{Name: "web"}
	before := Snapshot{Services: map[string]Instance{"a": web, "b": web, "c": web}, KV: map[string]string{"k": "1"}}
	after := Snapshot{Services: map[string]Instance{"a": web, "b": {Name: "web", Tags: []string{"new"}}, "d": web, "e": web}, KV: map[string]string{"k": "2"}}
	deltas, total := Diff(before, after)
	if got, want := Describe(deltas), "keys: ~1, web: +2 -1 ~1"; got != want || total != 5 {
		t.Errorf("got %q and %d, want %q and 5", got, total, want)
	}
}

func TestNothingCollapsesUnnoticed(t *testing.T) {
	s := Snapshot{Services: map[string]Instance{}}
	for range 2 {
		if err := s.Add(Instance{ID: "a.b", Node: "c"}); err != nil {
			t.Fatal(err)
		}
	}
	for what, err := range map[string]error{
		"dots":          s.Add(Instance{ID: "a", Node: "b.c"}),
		"normalisation": Snapshot{KV: map[string]string{"caf\u00e9": "", "cafe\u0301": ""}}.Check(),
		"bytes":         Snapshot{KV: map[string]string{"k": "\xff"}}.Check(),
	} {
		if failure.CodeOf(err) != failure.InputInvalid {
			t.Errorf("%s: %v", what, err)
		}
	}
}
