package placement

import (
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// pool reads instances such as "a.n1=10.0.0.1", each a key that begins with its ID, and an address.
func pool(text string) *Pool {
	data := &snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for _, word := range strings.Fields(text) {
		key, address, _ := strings.Cut(word, "=")
		data.Services[key] = snapshot.Instance{ID: key[:1], Name: "web", Address: address, Port: 80}
	}
	return NewPool(func() *snapshot.Snapshot { return data })
}

func table(consul, applied string) Table { return Table{Consul: pool(consul), Applied: pool(applied)} }

func TestTheGate(t *testing.T) {
	const one, moved, elsewhere = "a.n1=10.0.0.1", "a.n1=10.0.0.2", "a.n2=10.0.0.2"
	touch := map[string]state.Touch{"a.n1": {ID: "a", Service: "web", Endpoints: []string{"10.0.0.1:80"}}}
	touched, planned := table(one, one), table("", "")
	touched.Device.Touched, planned.Planned = touch, touch
	for name, test := range map[string]struct {
		tables     []Table
		other      Report // of a task that has no such instance; "api" watches another service
		instance   string
		live, gone Result
	}{
		"by its ID":                     {tables: []Table{table(one, one)}, instance: "a", live: Reached, gone: Waiting},
		"by its key":                    {tables: []Table{table(one, one)}, instance: "a.n1", live: Reached, gone: Waiting},
		"by its endpoint":               {tables: []Table{table(one, one)}, instance: " 10.0.0.1:80", live: Reached, gone: Waiting},
		"however IPv6 is spelt":         {tables: []Table{table("a.n1=2001:db8::1", "a.n1=2001:db8::1")}, instance: "[2001:DB8:0::1]:80", live: Reached, gone: Waiting},
		"not by its address alone":      {tables: []Table{table(one, one)}, instance: "10.0.0.1", live: Waiting, gone: Unknown},
		"one task lacks it":             {tables: []Table{table(one, one), table(one, "")}, instance: "a", live: Waiting, gone: Waiting},
		"one task still has it":         {tables: []Table{table("", ""), table("", one)}, instance: "a", live: Waiting, gone: Waiting},
		"one no longer watches it":      {tables: []Table{table(one, one), table("", one)}, instance: "a", live: Reached, gone: Waiting},
		"a run has touched it":          {tables: []Table{touched}, instance: "a", live: Waiting, gone: Waiting},
		"a run is about to add it":      {tables: []Table{planned}, instance: "10.0.0.1:80", live: Waiting, gone: Waiting},
		"it has moved in Consul":        {tables: []Table{table(moved, one)}, instance: "a", live: Waiting, gone: Waiting},
		"and its old endpoint":          {tables: []Table{table(moved, one)}, instance: "10.0.0.1:80", live: Waiting, gone: Waiting},
		"two have its ID":               {tables: []Table{table(one, one), table(elsewhere, elsewhere)}, instance: "a", live: Ambiguous, gone: Ambiguous},
		"of which one has left":         {tables: []Table{table(elsewhere, one+" "+elsewhere)}, instance: "a", live: Reached, gone: Ambiguous},
		"two have its endpoint":         {tables: []Table{table(one+" b.n1=10.0.0.1", one)}, instance: "10.0.0.1:80", live: Waiting, gone: Waiting},
		"it has left":                   {tables: []Table{table("", "")}, instance: "left", live: Waiting, gone: Reached},
		"a silent task may have it":     {other: Report{Silence: "no answer"}, instance: "left", live: Waiting, gone: Waiting},
		"or may lack it":                {tables: []Table{table(one, one)}, other: Report{Silence: "no answer"}, instance: "a", live: Waiting, gone: Waiting},
		"or may know the name":          {other: Report{Task: "api", Silence: "no answer"}, instance: "a", live: Waiting, gone: Waiting},
		"unless it has another service": {tables: []Table{table(one, one)}, other: Report{Task: "api", Silence: "no answer"}, instance: "a", live: Reached, gone: Waiting},
		"a task in doubt may have it":   {other: Report{Doubt: "the state is lost"}, instance: "left", live: Waiting, gone: Waiting},
	} {
		q := Question{Name: Normal(test.instance), Reports: []Report{test.other}, MayWatch: func(task, service string) bool { return task != "api" || service == "" }}
		for _, table := range test.tables {
			q.Reports = append(q.Reports, Report{Placements: table.Find(q.Name)})
		}
		q.Goal = Live
		testenv.Equal(t, name+": live", q.Judge().Result, test.live)
		q.Goal = Gone
		if test.instance == "left" {
			q.Remembered = []string{"web"}
		}
		testenv.Equal(t, name+": gone", q.Judge().Result, test.gone)
	}
}

func TestWeightsCountOnlyForAModuleThatTakesThem(t *testing.T) {
	both := table("a.n1=10.0.0.1", "a.n1=10.0.0.1")
	heavier := both.Consul.Data().Services["a.n1"]
	heavier.Weights.Passing = 5
	both.Consul.Data().Services["a.n1"] = heavier
	for _, both.UsesWeights = range []bool{false, true} {
		testenv.Equal(t, "it is live", both.Find("a")[0].IsLive(), !both.UsesWeights)
	}
}
