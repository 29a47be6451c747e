package roster

import (
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/state"
)

func TestASearchBeginsWithWhatUnfinishedAppliesHaveSent(t *testing.T) {
	instances := func(ids string) Instances {
		data, _ := registered(ids).Snapshot()
		return data.Services
	}
	for name, test := range map[string]struct{ applies, wanted, first string }{
		"none":                     {"", "abcd", "ab"},
		"one":                      {"cd", "abcd", "cd"},
		"all but the latest":       {"d cd bcd abcd", "abcd", "bcd"},
		"one that was left out":    {"ab bd", "abd", "bd"},
		"which may be there too":   {"ab bd", "abcd", "abd"},
		"half of too many to peel": {"h gh fgh efgh defgh cdefgh", "cdefgh", "fgh"},
	} {
		var device state.Device
		for i, ids := range strings.Fields(test.applies) {
			device = Touch(noon.Add(time.Duration(i)*time.Minute), device, nil, instances(ids), false)
		}
		wanted := instances(test.wanted)
		if got := strings.Join(SplitChanges(device, Changes(nil, wanted), wanted)[0], ""); got != test.first {
			t.Errorf("%s: it begins with %q", name, got)
		}
	}
}

func TestASearchBeginsWithTheRemovalOfWhatAnUnfinishedApplyHasMoved(t *testing.T) {
	applied := Instances{"a": {ID: "a", Port: 1}, "z": {ID: "z", Port: 2}}
	moved := Instances{"a": applied["a"], "z": {ID: "z", Port: 3}}
	wanted := Instances{"b": {ID: "b", Port: 4}}
	device := Touch(noon, state.Device{}, applied, moved, false)
	device = AfterRefusal(Touch(noon.Add(time.Minute), device, applied, wanted, false), device, nil)
	if first := SplitChanges(device, Changes(applied, wanted), wanted)[0]; strings.Join(first, "") != "z" {
		t.Errorf("it begins with %q", first)
	}
}
