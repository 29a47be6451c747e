package recovery

import (
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOnlyWhatConsulHasLostIsWrittenBack(t *testing.T) {
	version := func(lineage string, serial uint64) *state.StateVersion {
		return &state.StateVersion{Lineage: lineage, Serial: serial, Resources: 1}
	}
	witness := func(lineage string, serial uint64, second int64) *state.Witness {
		return &state.Witness{Lineage: lineage, Serial: serial, Stamp: time.Unix(second, 0)}
	}
	stored := func(lineage string, serial uint64) statefile.State {
		return statefile.State{Raw: []byte("{}"), Lineage: lineage, Serial: serial, Objects: map[string]statefile.Object{"a": {}}}
	}
	snapshot := func(l *Loss) { l.Backend, l.Ledger, l.Witness = stored("x", 3), version("x", 3), witness("x", 3, 30) }
	for name, c := range map[string]struct {
		change             func(*Loss) // from a wipe
		consuls, writeBack bool
	}{
		"a wipe":                             {func(*Loss) {}, true, true},
		"a wipe, and a command's new state":  {func(l *Loss) { l.Backend = statefile.State{Raw: []byte("{}"), Lineage: "new"} }, true, true},
		"an older snapshot":                  {snapshot, true, true},
		"a snapshot from within a run":       {func(l *Loss) { snapshot(l); l.Backend.Serial, l.InRun = 4, true }, true, true},
		"a snapshot from before a new start": {func(l *Loss) { l.Backend, l.Ledger, l.Witness = stored("w", 9), version("w", 9), witness("w", 9, 10) }, true, true},
		"a copy that is out of date":         {func(l *Loss) { l.Known = version("x", 6) }, true, false},
		"no copy":                            {func(l *Loss) { l.Known, l.Copy, l.Noted = version("x", 5), nil, nil }, true, false},
		"a place that never had the state":   {func(l *Loss) { l.Noted = nil }, true, false},
		"a deleted key":                      {func(l *Loss) { l.Ledger, l.Witness = l.Copy, l.Noted }, false, false},
		"a deleted state and ledger":         {func(l *Loss) { l.Witness = l.Noted }, false, false},
		"an overwritten key":                 {func(l *Loss) { l.Backend, l.Ledger, l.Witness = stored("x", 3), l.Copy, l.Noted }, false, false},
		"a person's apply after a snapshot":  {func(l *Loss) { snapshot(l); l.Backend.Serial = 4 }, false, false},
		"a run after a snapshot":             {func(l *Loss) { l.Backend, l.Ledger, l.Witness = stored("x", 4), version("x", 4), witness("x", 4, 70) }, true, false},
		"a wipe, and another state":          {func(l *Loss) { l.Backend = stored("other", 1) }, false, false},
		"a wipe, and another encrypted one":  {func(l *Loss) { l.Backend = statefile.State{Raw: []byte("{}"), Lineage: "other", Encrypted: true} }, false, false},
		"a wipe, and damage":                 {func(l *Loss) { l.Damage = "a chunk is missing" }, false, false},
		"a witness that alone is gone":       {func(l *Loss) { l.Backend = stored("x", 5) }, false, false},
	} {
		l := Loss{States: States{Copy: version("x", 5)}, Noted: witness("x", 5, 50)}
		c.change(&l)
		if l.IsLostByConsul() != c.consuls || l.CanWriteBack() != c.writeBack {
			t.Errorf("%s: Consul's %t, and written back %t", name, l.IsLostByConsul(), l.CanWriteBack())
		}
	}
}

func TestAHostThatWasAwayIsSureOnlyIfNoOtherCanHaveRun(t *testing.T) {
	for vantage, sure := range map[HostView]bool{
		{}:                                     true,
		{OtherHosts: true}:                     false,
		{OtherHosts: true, Watched: true}:      true,
		{InCluster: true}:                      false,
		{InCluster: true, Peers: 2}:            true,
		{InCluster: true, Peers: 2, Absent: 1}: false,
		{InCluster: true, Peers: 2, Absent: 2, Watched: true}: true,
	} {
		if vantage.RulesOutLaterState() != sure {
			t.Errorf("%+v: sure is %t", vantage, !sure)
		}
	}
}
