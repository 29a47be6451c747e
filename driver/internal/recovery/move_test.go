package recovery

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAMoveGoesOnFromWhereverItWasKilledAndOverwritesNoWork(t *testing.T) {
	at := func(lineage string, serial uint64, movedTo string) statefile.State {
		s, err := statefile.Parse(fmt.Appendf(nil, `{"lineage":%q,"resources":[{"mode":"managed","type":"t","name":"n","instances":[{"attributes":{}}]}]}`, lineage))
		testenv.Must(t, err)
		mark := &statefile.Move{To: movedTo, Place: movedTo}
		if movedTo == "" {
			mark = nil
		}
		s, err = s.WithMove(mark, serial)
		testenv.Must(t, err)
		return s
	}
	empty, err := statefile.Parse(statefile.Empty("{}"))
	testenv.Must(t, err)
	live, marked := at("a", 5, ""), at("a", 6, "new")
	for name, test := range map[string]struct {
		Move
		want    MoveStage
		refusal string
	}{
		"no state":                        {want: NothingToMove},
		"an unused workspace":             {Move: Move{From: empty, To: live}, want: NothingToMove},
		"the start":                       {Move: Move{From: live, SeenFrom: VersionOf(live)}, want: NotBegun},
		"a workspace was made":            {Move: Move{From: live, To: empty}, want: NotBegun},
		"it was marked":                   {Move: Move{From: marked, To: empty, SeenFrom: VersionOf(live)}, want: Marked},
		"the ledger was written":          {Move: Move{From: marked, To: empty, SeenTo: VersionOf(marked)}, want: Marked},
		"it has been used since":          {Move: Move{From: marked, To: at("a", 20, ""), Errored: "of such a run"}, want: Arrived},
		"the way back":                    {Move: Move{From: at("a", 9, ""), To: at("a", 6, "old")}, want: NotBegun},
		"the way back was killed":         {Move: Move{From: marked, To: at("a", 9, "old")}, refusal: "has had a later state"},
		"it arrived, and was lost":        {Move: Move{From: marked, SeenTo: VersionOf(at("a", 7, ""))}, refusal: "has had a later state"},
		"it went elsewhere":               {Move: Move{From: at("a", 6, "third")}, refusal: "moved to the backend third"},
		"another's state is there":        {Move: Move{From: live, To: at("b", 1, "")}, refusal: "already has a state"},
		"one store by two addresses":      {Move: Move{From: live, To: live}, refusal: "already has a state"},
		"the old backend has lost it":     {Move: Move{SeenFrom: VersionOf(live)}, refusal: "no longer has"},
		"the old backend has gone back":   {Move: Move{From: at("a", 4, ""), SeenFrom: VersionOf(live)}, refusal: "no longer has"},
		"Consul was wiped":                {Move: Move{Copy: VersionOf(live)}, refusal: "no longer has"},
		"Consul was restored":             {Move: Move{From: at("a", 4, ""), SeenFrom: VersionOf(at("a", 4, "")), Copy: VersionOf(live)}, refusal: "no longer has"},
		"this host's copy is behind":      {Move: Move{From: live, SeenFrom: VersionOf(live), Copy: VersionOf(at("a", 4, ""))}, want: NotBegun},
		"the old state has been deleted":  {Move: Move{To: at("a", 20, ""), Copy: VersionOf(at("a", 20, ""))}, want: NothingToMove},
		"the old backend refused a write": {Move: Move{From: live, Errored: "errored.tfstate"}, refusal: "holds work"},
	} {
		test.Place = "new"
		switch got, refusal := test.Stage(Task{Name: "web"}); {
		case test.refusal != "" && (refusal == nil || !strings.Contains(refusal.Message, test.refusal)):
			t.Errorf("%s: got %v, want a refusal with %q", name, refusal, test.refusal)
		case test.refusal == "" && (refusal != nil || got != test.want):
			t.Errorf("%s: got stage %d and %v, want stage %d", name, got, refusal, test.want)
		}
	}
}
