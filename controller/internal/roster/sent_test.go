package roster

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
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

func TestASearchBringsBackNoAddressThatAnUnfinishedApplyHasTakenAway(t *testing.T) {
	at := func(port int) Instances { return Instances{"z": {ID: "z", Address: "10.0.0.1", Port: port}} }
	draining := Instances{"z": {ID: "z", Address: "10.0.0.1", Port: 1, Status: snapshot.Draining}}
	for name, test := range map[string]struct{ sent, wanted, base Instances }{
		"it was removed":             {nil, nil, nil},
		"it was told to drain":       {draining, draining, draining},
		"it was moved, and has left": {at(2), nil, at(2)},
		"it was moved, and again":    {at(2), at(3), at(2)},
		"it is back elsewhere":       {nil, at(3), nil},
		"its move may be the fault":  {at(2), at(2), at(1)},
	} {
		device := Touch(noon, state.Device{}, at(1), test.sent, false)
		device = AfterRefusal(Touch(noon.Add(time.Minute), device, at(1), test.wanted, false), device, nil)
		if base := SearchBase(device, at(1), test.wanted); len(Changes(base, test.base)) > 0 {
			t.Errorf("%s: the search begins from %v", name, base)
		}
	}
}

func TestOnlyAPlanOfInstancesShowsWhatAnUnfinishedApplyHasRemoved(t *testing.T) {
	member := func(id string) Instances { return Instances{id: {ID: id, Name: "web", Address: id + ".example"}} }
	wanted, sent := member("web-1"), Merged(member("web-1"), member("web-2"))
	applied := Merged(sent, member("web-3"))
	device := Touch(noon, state.Device{}, applied, sent, false)
	for planned, gone := range map[string]string{`m["web-2"]`: "web-3", `m["web-2"] m["web-3"]`: "", `m["web-2"] list`: "", ``: "web-3"} {
		if got := strings.Join(GoneAlready(device, strings.Fields(planned), applied, wanted), " "); got != gone {
			t.Errorf("with a plan for %q, %q is gone", planned, got)
		}
	}
}

func TestAnInstanceThatAnUnfinishedApplyHasLetGoOfIsNeverPutBackWhereItWas(t *testing.T) {
	at := func(port int) Instances { return Instances{"z": {ID: "z", Address: "10.0.0.1", Port: port}} }
	frozen := failure.New(failure.Frozen, "frozen")
	quarantined := Quarantine(noon, state.Timers{}, at(2), []string{"z"}, Failure{Text: "refused"}, time.Hour, true)
	for name, facts := range map[string]Facts{
		"additions are frozen": {Gate: &Gate{Reason: frozen, Removals: true}},
		"removals are frozen":  {Gate: &Gate{Reason: frozen, Additions: true}},
		"it is quarantined":    {Timers: quarantined, Policy: config.Instances{Quarantine: true}},
	} {
		facts.Applied, facts.Consul, facts.Touched = at(1), at(2), Touch(noon, state.Device{}, at(1), nil, false).Touched
		r := Make(noon, facts)
		if mayRemove := facts.Gate == nil || facts.Gate.Removals; r.GatesBegun == mayRemove || mayRemove && len(r.Instances) > 0 {
			t.Errorf("%s: the roster has %v, and is blocked: %t", name, r.Instances, r.GatesBegun)
		}
	}
}

func TestAFreezeOfAdditionsKeepsAnInstanceThatHasOnlyChangedItsID(t *testing.T) {
	at := func(id string, port int) Instances {
		return Instances{id: {ID: id, Name: "web", Address: "10.0.0.1", Port: port}}
	}
	gate := &Gate{Reason: failure.New(failure.Frozen, "frozen"), Removals: true}
	twins := Merged(at("old", 1), at("twin", 1))
	for name, c := range map[string]struct {
		applied, consul Instances
		kept            []string
	}{
		"a new ID":              {at("old", 1), at("new", 1), []string{"old"}},
		"a new ID and port":     {at("old", 1), at("new", 2), nil},
		"one new ID for two":    {twins, at("new", 1), []string{"old", "twin"}},
		"a twin keeps its port": {twins, Merged(at("new", 1), at("twin", 1)), []string{"twin"}},
	} {
		r := Make(noon, Facts{Applied: c.applied, Consul: c.consul, Gate: gate})
		if kept := slices.Sorted(maps.Keys(r.Instances)); !slices.Equal(kept, c.kept) {
			t.Errorf("%s: the roster has %v, want %v", name, kept, c.kept)
		}
	}
}

func TestAFreezeKeepsAnInstanceThatOneUnfinishedApplyMayHaveAddedAndAnotherNotRemoved(t *testing.T) {
	applied, withB := pool("a c"), pool("a b c")
	device := Touch(noon, state.Device{}, applied, withB, false)
	device = Touch(noon.Add(time.Minute), device, applied, applied, false)
	gate := &Gate{Reason: failure.New(failure.Frozen, "frozen"), Removals: true}
	if r := Make(noon.Add(time.Hour), Facts{Consul: pool("a b"), Applied: applied, Touched: device.Touched, Gate: gate}); !r.GatesBegun {
		t.Errorf("a run may go ahead with %s", letters(r.Instances))
	}
}
