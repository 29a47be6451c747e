package snapshot

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestASummaryKeepsTheEntriesOfInstancesThatOnlyTheModuleStillHas(t *testing.T) {
	on := func(id string) Entry { return Entry{Subject: "node", ID: id} }
	summary := func(entries map[string][]Entry) Summary {
		return Summary{Sources: map[string]Source{}, Contents: &Contents{Entries: entries}}
	}
	earlier := summary(map[string][]Entry{
		"catalog": {{Subject: "api"}, {Subject: "old"}, {Subject: "web"}},
		"primary": {on("draining"), on("kept"), on("moved"), on("removed"), on("there")},
	})
	data := &Snapshot{Services: map[string]Instance{
		"draining": {ID: "draining", Name: "web", Node: "node", Status: Draining},
		"kept":     {ID: "kept", Name: "web", Node: "node"},
		"moved":    {ID: "moved", Name: "web", Node: "node"},
		"there":    {ID: "there", Name: "web", Node: "node"},
		"api":      {ID: "api", Name: "api", Node: "node"},
	}}
	now := summary(map[string][]Entry{"catalog": {{Subject: "web"}}, "primary": {on("there")}, "standby": {on("moved")}}).WithData(data)

	want := map[string][]Entry{"catalog": {{Subject: "api"}, {Subject: "web"}}, "primary": {on("kept"), on("there")}, "standby": {on("moved")}}
	if diff := cmp.Diff(want, now.WithKept(earlier).Contents.Entries); diff != "" {
		t.Error(diff)
	}
	if got := len(now.Contents.Entries["primary"]); got != 1 {
		t.Errorf("the summary itself now has %d entries", got)
	}
}
