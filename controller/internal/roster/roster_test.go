package roster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

var noon = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

// pool reads instances such as "a", "b:81" with another port, and "c~", which is draining.
func pool(text string) Instances {
	instances := Instances{}
	for _, word := range strings.Fields(text) {
		i := snapshot.Instance{Name: "web", Address: "10.0.0.1", Port: 80, Status: "passing"}
		word, draining := strings.CutSuffix(word, "~")
		if draining {
			i.Status = snapshot.Draining
		}
		if word, moved := strings.CutSuffix(word, ":81"); moved {
			i.ID, i.Port = word, 81
		} else {
			i.ID = word
		}
		instances[i.ID] = i
	}
	return instances
}

func same(a, b Instances) bool { return maps.EqualFunc(a, b, snapshot.Instance.Equal) }

func since(key string, age time.Duration) map[string]time.Time {
	return map[string]time.Time{key: noon.Add(-age)}
}

func TestRules(t *testing.T) {
	const here = "10.0.0.1:80"
	var (
		drain, stable = config.Instances{Drain: time.Minute}, config.Instances{StableFor: time.Minute}
		quarantine    = config.Instances{Quarantine: true}
		badB          = Quarantine(noon, state.Timers{}, pool("b:81"), []string{"b"}, Failure{Text: "refused"}, time.Minute, true)
		watchesAB     = map[string]bool{"a": true, "b": true}
	)
	for name, test := range map[string]struct {
		Facts
		applied, consul, want, standings string
		next                             time.Duration
	}{
		"a gone instance drains":          {Facts{Policy: drain}, "a b", "a", "a b~", "b draining", 0},
		"for its time":                    {Facts{Policy: drain, Timers: state.Timers{Draining: since("b", 40*time.Second)}}, "a b~", "a", "a b~", "b draining", 20 * time.Second},
		"and then leaves":                 {Facts{Policy: drain, Timers: state.Timers{Draining: since("b", time.Minute)}}, "a b~", "a", "a", "", 0},
		"but not before it was told":      {Facts{Policy: drain}, "a b~", "a", "a b~", "b draining", 0},
		"one that returns stays":          {Facts{Policy: drain, Timers: state.Timers{Draining: since("b", time.Hour)}}, "a b~", "a b", "a b", "", 0},
		"none after an unfinished move":   {Facts{Policy: drain, Touched: map[string]state.Touch{"b": {Endpoints: []string{here, "10.0.0.1:81"}, Sent: state.SentChange{Since: noon}}}}, "a b", "a", "a", "", 0},
		"but one after a refused move":    {Facts{Policy: drain, Touched: map[string]state.Touch{"b": {Endpoints: []string{here, "10.0.0.1:81"}}}}, "a b", "a", "a b~", "b draining", 0},
		"a drain ends with its setting":   {Facts{}, "a b~", "a", "a", "", 0},
		"a new instance waits":            {Facts{Policy: stable}, "a c", "a b", "a", "b waiting", time.Minute},
		"until it is stable":              {Facts{Policy: stable, Timers: state.Timers{Waiting: since("b", time.Minute)}}, "a", "a b", "a b", "", 0},
		"a change does not wait":          {Facts{Policy: stable}, "a", "a:81", "a:81", "", 0},
		"a bad one is left out":           {Facts{Policy: quarantine, Timers: badB}, "a", "b:81 c", "c", "b quarantined", time.Minute},
		"or keeps its last good value":    {Facts{Policy: quarantine, Timers: badB}, "b", "b:81", "b", "b quarantined", time.Minute},
		"until its data changes":          {Facts{Policy: quarantine, Timers: badB}, "a", "a b", "a b", "", 0},
		"or it is retried":                {Facts{Policy: quarantine, Timers: EndQuarantines(badB)}, "a", "a b:81", "a b:81", "", 0},
		"a quarantined one can leave":     {Facts{Policy: quarantine, Timers: badB}, "a b", "a", "a", "", 0},
		"a freeze lets removals through":  {Facts{Gate: &Gate{Reason: failure.New(failure.Frozen, "frozen"), Removals: true}}, "a b", "a:81 c", "a", "a gated c gated", 0},
		"or additions":                    {Facts{Gate: &Gate{Reason: failure.New(failure.Frozen, "frozen"), Additions: true}}, "a b", "a:81 c", "a b c", "a gated b gated", 0},
		"a dependency adds first":         {Facts{Dependencies: []Dependency{{Watches: watchesAB, Has: map[string]string{"a": here}}}}, "d", "a b c", "a c", "b ordered", 0},
		"and moves first":                 {Facts{Dependencies: []Dependency{{Watches: watchesAB, Has: map[string]string{"a": here}}}}, "a", "a:81", "", "a ordered", 0},
		"once its dependents have let go": {Facts{Dependents: []Dependent{{Has: map[string]string{"a": here}}}}, "a b", "a:81 b:81", "a b:81", "a ordered", 0},
		"what may be there stays":         {Facts{Dependencies: []Dependency{{Watches: watchesAB, Has: map[string]string{"a": "", "b": ""}}}, Touched: map[string]state.Touch{"a": {Endpoints: []string{here}}, "b": {Endpoints: []string{"10.0.0.2:80"}}}}, "", "a b", "a", "b ordered", 0},
		"a dependent removes first":       {Facts{Dependents: []Dependent{{Has: map[string]string{"b": ""}}}}, "a b", "c", "b c", "b ordered", 0},
	} {
		test.Applied, test.Consul = pool(test.applied), pool(test.consul)
		got := Make(noon, test.Facts)
		var standings []string
		for _, s := range got.Standings {
			standings = append(standings, s.Key, string(s.Kind))
		}
		if !same(got.Instances, pool(test.want)) || strings.Join(standings, " ") != test.standings || got.Pending == same(got.Instances, test.Applied) {
			t.Errorf("%s: got %v with %v, pending: %v", name, got.Instances, standings, got.Pending)
		}
		if got.Next.IsZero() != (test.next == 0) || test.next > 0 && got.Next.Sub(noon) != test.next {
			t.Errorf("%s: it changes at %v", name, got.Next)
		}
	}
}

// apart is pool with an address for each instance, which is the first letter of its ID.
func apart(text string) Instances {
	instances := pool(text)
	for key, i := range instances {
		i.Address = key[:1]
		instances[key] = i
	}
	return instances
}

func TestASuccessorIsNeverBlockedByADrain(t *testing.T) {
	drain, evicted := config.Instances{Drain: time.Minute}, Evict(state.Timers{}, map[string][]string{"a1": {"a2"}})
	hasOld := []Dependent{{Has: map[string]string{"a1": ""}}}
	evicts := []Dependency{{Watches: map[string]bool{"a2": true}, Has: map[string]string{"a1": "a:80"}, Evicts: []string{"a1"}}}
	for name, test := range map[string]struct {
		Facts
		applied, consul, want, lingering, returning string
	}{
		"the pair is tried first":            {Facts{Policy: drain}, "a1 b1", "a2", "a1~ a2 b1~", "a1 b1", ""},
		"also at another port":               {Facts{Policy: drain}, "a1~", "a2:81", "a1~ a2:81", "a1", ""},
		"an evicted one leaves at once":      {Facts{Policy: drain, Timers: evicted}, "a1~ b1", "a2", "a2 b1~", "b1", ""},
		"unless its successor has gone":      {Facts{Policy: drain, Timers: evicted}, "a1~", "b1", "a1~ b1", "a1", ""},
		"the successor awaits a dependent":   {Facts{Timers: evicted, Dependents: hasOld}, "a1", "a2 b1", "a1 b1", "a1", ""},
		"which does not drain it":            {Facts{Policy: drain, Dependencies: evicts}, "a1~", "a2", "", "", "a2"},
		"nor wait for it as if it were lost": {Facts{Blip: BlipRule{Wait: time.Minute}, Dependencies: evicts}, "a1", "a2", "", "", "a2"},
	} {
		test.Applied, test.Consul = apart(test.applied), apart(test.consul)
		got := Make(noon, test.Facts)
		if !same(got.Instances, apart(test.want)) || strings.Join(got.Lingering, " ") != test.lingering || !same(got.Returning, apart(test.returning)) {
			t.Errorf("%s: got %v, with %q lingering and %v returning", name, got.Instances, got.Lingering, got.Returning)
		}
	}
}

func TestABlipIsWaitedOut(t *testing.T) {
	wait := BlipRule{Wait: 20 * time.Second}
	running, over := state.Timers{Missing: since("a", 5*time.Second)}, state.Timers{Missing: since("a", wait.Wait)}
	for name, test := range map[string]struct {
		Facts
		applied, consul, want string
		next                  time.Duration
	}{
		"most stay":                          {Facts{Blip: wait}, "a b c", "c", "a b c", 20 * time.Second},
		"half leave":                         {Facts{Blip: wait}, "a b c d", "c d", "c d", 0},
		"none stays with no buffer period":   {Facts{Timers: running}, "a b", "", "", 0},
		"additions and moves go on":          {Facts{Blip: wait}, "a b c", "c:81 d", "a b c:81 d", 20 * time.Second},
		"a move takes nothing away":          {Facts{Blip: wait}, "a b", "a:81 b:81", "a:81 b:81", 0},
		"nor does a new ID at an endpoint":   {Facts{Blip: wait}, "a1 b1 c", "a2 b2", "a2 b2", 0},
		"unless two had that endpoint":       {Facts{Blip: wait}, "a1 a2", "a3", "a1 a2 a3", 20 * time.Second},
		"the last to return is waited for":   {Facts{Blip: wait, Timers: running}, "a b c", "b c", "a b c", 15 * time.Second},
		"until its time is over":             {Facts{Blip: wait, Timers: over}, "a b c", "b c", "b c", 0},
		"or somebody asks":                   {Facts{Blip: wait, Timers: EndMissingWaits(running)}, "a b c", "b c", "b c", 0},
		"a second blip has its own time":     {Facts{Blip: wait, Timers: over}, "a b c", "", "b c", 20 * time.Second},
		"a small loss beside a blip leaves":  {Facts{Blip: wait, Timers: running}, "a b c d", "c d", "a c d", 15 * time.Second},
		"no drain begins":                    {Facts{Blip: wait, Policy: config.Instances{Drain: time.Minute}}, "a b", "", "a b", 20 * time.Second},
		"until the time is over":             {Facts{Blip: wait, Timers: over, Policy: config.Instances{Drain: time.Minute}}, "a", "", "a~", 0},
		"those that drain do not count":      {Facts{Blip: wait}, "a b c~ d~ e~", "a", "a", 0},
		"a freeze lets no blip through":      {Facts{Blip: wait, Gate: &Gate{Reason: failure.New(failure.Frozen, "frozen"), Removals: true}}, "a", "", "a", 20 * time.Second},
		"a service that is not watched goes": {Facts{Blip: BlipRule{Wait: wait.Wait, Services: []string{"api"}}}, "a b", "", "", 0},
		"a name's case is no difference":     {Facts{Blip: BlipRule{Wait: wait.Wait, Services: []string{"Web"}}}, "a", "", "a", 20 * time.Second},
		"a held plan stays as it is":         {Facts{Blip: BlipRule{Wait: wait.Wait, Held: true}}, "a b", "", "", 0},
	} {
		test.Applied, test.Consul = apart(test.applied), apart(test.consul)
		got := Make(noon, test.Facts)
		if !same(got.Instances, apart(test.want)) || got.Has(state.Missing) != (test.next > 0) || test.next > 0 && got.Next.Sub(noon) != test.next {
			t.Errorf("%s: got %v with %v, until %v", name, slices.Sorted(maps.Keys(got.Instances)), got.Standings, got.Next)
		}
	}
}

// unusable is an answer with some instances, which no module could take.
type unusable map[string]bool

func (unusable) Digests() Digests                                { return Digests{All: "unusable"} }
func (u unusable) InstanceKeys() map[string]bool                 { return u }
func (unusable) DigestsWithoutInstances() (string, string, bool) { return "", "", true }
func (unusable) Snapshot() (snapshot.Snapshot, error) {
	return snapshot.Snapshot{}, failure.New(failure.InputInvalid, "a key is not text")
}

func TestAReturnInUnusableDataEndsTheWait(t *testing.T) {
	definition := &Definition{Task: config.Task{Policy: config.Policy{Instances: config.Instances{Drain: time.Minute}}}}
	memory := state.Memory{Timers: state.Timers{Missing: map[string]time.Time{"a": noon, "b": noon}}}
	got := Decide(noon, definition, memory, SeenIn(unusable{"a": true}), Constraints{}, Options{}).Roster.Timers.Missing
	if want := since("b", 0); !maps.Equal(got, want) {
		t.Errorf("got the timers %v, want %v", got, want)
	}
}

func TestAnIDThatEveryNodeUsesReplacesNothing(t *testing.T) {
	on := func(nodes ...string) Instances {
		instances := Instances{}
		for _, node := range nodes {
			instances[node] = snapshot.Instance{ID: "web", Name: "web", Node: node, Address: node}
		}
		return instances
	}
	f := Facts{Blip: BlipRule{Wait: time.Minute}, Applied: on("a", "b"), Consul: on("c")}
	if got := Make(noon, f).Instances; !same(got, on("a", "b", "c")) {
		t.Errorf("of two that share their ID, the roster has %v", got)
	}
	f.Applied = on("a")
	if got := Make(noon, f).Instances; !same(got, on("c")) {
		t.Errorf("after a move to another node, the roster has %v", got)
	}
}

func TestAFirstRunDoesNotWait(t *testing.T) {
	if got := Make(noon, Facts{Consul: pool("a"), Policy: config.Instances{StableFor: time.Hour}}); !same(got.Instances, pool("a")) {
		t.Errorf("got %v", got.Instances)
	}
}

func randomPool(random *rand.Rand) Instances {
	var words []string
	for _, id := range strings.Fields("a b c d e f") {
		words = append(words, []string{"", id, id, id + ":81"}[random.IntN(4)])
	}
	return pool(strings.Join(words, " "))
}

// apply is a run that succeeds.
func (f *Facts) apply(now time.Time) Roster {
	r := Make(now, *f)
	f.Applied, f.Timers = r.Instances, StartDraining(now, r.Timers, state.Device{}, r.Instances)
	return r
}

func TestProperties(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		if consul := randomPool(random); !same(Make(noon, Facts{Consul: consul, Applied: randomPool(random)}).Instances, consul) {
			t.Fatalf("seed %d: with no policy, the roster is not Consul's answer", seed)
		}
		seconds := func(n int) time.Duration { return time.Duration(random.IntN(n)) * time.Second }
		f := Facts{Applied: randomPool(random), Policy: config.Instances{StableFor: seconds(10), Drain: seconds(10)}, Blip: BlipRule{Wait: seconds(10)}}
		now, present := noon, map[string]time.Time{} // when each was last in Consul, or first known to be gone
		for range 30 {
			now, f.Consul = now.Add(seconds(6)), randomPool(random)
			before := f.Applied
			f.apply(now)
			for key, was := range before {
				_, inConsul := f.Consul[key]
				_, stays := f.Applied[key]
				if was.Status != snapshot.Draining {
					present[key] = now
				}
				if !stays && (inConsul || now.Sub(present[key]) < f.Policy.Drain) {
					t.Fatalf("seed %d: %s has left too early", seed, key)
				}
			}
		}
		for range 2*len(f.Consul) + 12 { // nothing but its own deadlines wakes it
			if next := Make(now, f).Next; !next.IsZero() {
				now = next
			}
			f.apply(now)
		}
		if r := Make(now, f); !same(f.Applied, f.Consul) || r.Pending || len(r.Standings) > 0 {
			t.Fatalf("seed %d: it rests at %v, and Consul has %v", seed, f.Applied, f.Consul)
		}
	}
}

func TestAFlapperCausesNoRun(t *testing.T) {
	f := Facts{Applied: pool("a"), Consul: pool("a"), Policy: config.Instances{StableFor: 5 * time.Second}}
	digest := Make(noon, f).Digest
	for second := range 60 {
		f.Consul = pool([]string{"a b", "a b", "a b", "a"}[second%4])
		if r := f.apply(noon.Add(time.Duration(second) * time.Second)); r.Pending || r.Digest != digest {
			t.Fatalf("a run is due after %d s", second)
		}
	}
}

func TestHalvingFindsOneOfAHundredInTenPlans(t *testing.T) {
	for bad := -1; bad <= 100; bad++ { // -1 is the module's own fault, and 100 a passing one
		plans := 1 // the one that failed
		got, found := Bisect(100, func(count int) (fails, known bool) {
			plans++
			return count > bad, true
		})
		if found != (0 <= bad && bad < 100) || found && got != bad || plans+1 > 10 { // and the one without it
			t.Errorf("change %d: got %d after %d plans, found: %t", bad, got, plans, found)
		}
	}
}

func TestOnlyANameThatIsNoCoincidenceTracesAResource(t *testing.T) {
	instances := Instances{}
	for _, i := range []snapshot.Instance{{ID: "web", Address: "10.0.0.1"}, {ID: "blue", Address: "10.0.0.2"}, {ID: "1", Address: "10.0.0.2", Port: 81, Tags: []string{"blue"}}} {
		i.Name, i.Node, i.NodeDatacenter = "web", "n", "dc"
		instances[i.Key()] = i
	}
	for address, want := range map[string]string{
		`m["web.n.dc"]`: "web.n.dc", `m["1"]`: "1.n.dc", `m["tcp/10.0.0.2:81"]`: "1.n.dc", `m["10.0.0.2"]`: "1.n.dc blue.n.dc", "module.t.null_resource.commit": "",
		`m["web"]`: "any", `m["web-pool"]`: "any", `m["blue"]`: "any", `m["fw-1"]`: "any", "m[0]": "any", "m": "any",
	} {
		keys, traced := Trace([]string{address}, instances, nil)
		if !traced {
			keys = []string{"any"}
		}
		if got := strings.Join(keys, " "); got != want {
			t.Errorf("%s is for %q, want %q", address, got, want)
		}
	}
}

func TestWhatADestroyEndangers(t *testing.T) {
	applied, next := pool("a b"), pool("b")
	for _, test := range []struct {
		state.Change
		onlyInstances, want bool
	}{
		{state.Change{Address: "blob", Action: state.Replace}, true, true},
		{state.Change{Address: `m["b"]`, Action: state.Replace}, true, true},
		{state.Change{Address: "m[1]", Action: state.Delete}, true, false},
		{state.Change{Address: `m["old-b"]`, Action: state.Delete}, false, true},
		{state.Change{Address: `m["old-a"]`, Action: state.Delete}, false, false},
		{state.Change{Address: "terraform_data.commit", Action: state.Replace}, false, false},
	} {
		if got := SharedDestroys([]state.Change{test.Change}, applied, next, test.onlyInstances); len(got) > 0 != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestBlame(t *testing.T) {
	applied, wanted := pool("old"), pool("web-1 web-12:81")
	for addresses, want := range map[string][]string{
		`x.y["web-1"]`:                    {"web-1"},
		`module.m["pool/web-12"].x.y`:     {"web-12"},
		`x.y["10.0.0.1:81"]`:              {"web-12"},
		`x.y["old"] x.z["web-1"]`:         {"old", "web-1"},
		`x.y["10.0.0.1"]`:                 nil,
		`x.y["web-1"] x.the_pool_as_such`: nil,
	} {
		if got := Blame(strings.Fields(addresses), applied, wanted); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", addresses, got, want)
		}
	}
}

func BenchmarkTenThousand(b *testing.B) {
	f := Facts{Applied: Instances{}, Consul: Instances{}, Policy: config.Instances{StableFor: time.Minute, Drain: time.Minute, Quarantine: true}}
	for n := range 10_100 {
		i := snapshot.Instance{ID: fmt.Sprint("web-", n), Node: "node", Tags: []string{"a", "b"}, Meta: map[string]string{"v": "1"}, NodeMeta: map[string]string{"zone": "a"}}
		if n < 10_000 {
			f.Applied[i.Key()] = i
		}
		if n >= 100 {
			f.Consul[i.Key()] = i
		}
	}
	for b.Loop() {
		if r := Make(noon, f); len(r.Standings) != 200 {
			b.Fatal(len(r.Standings))
		}
	}
}

func TestWhatAFailedApplyHasReached(t *testing.T) {
	applied, wanted := pool("a b c"), pool("a:81 d e")
	for unfinished, want := range map[string]string{
		`x["d"]`:               "a:81 e",
		`x["a"] y["a"] x["b"]`: "a b d e",
		`x["d"] commit`:        "",
		``:                     "",
	} {
		if got, _ := Reached(strings.Fields(unfinished), applied, wanted); !same(got, pool(want)) || (got == nil) != (want == "") {
			t.Errorf("with %s unfinished: got %v", unfinished, got)
		}
	}
}

func TestAGuessIsQuarantinedBriefly(t *testing.T) {
	var timers state.Timers
	var pauses []time.Duration
	for now := noon; len(pauses) < 6; now = timers.Quarantined["a"].Until {
		timers = Quarantine(now, timers, pool("a"), []string{"a"}, Failure{Text: "refused"}, time.Minute, false)
		pauses = append(pauses, timers.Quarantined["a"].Until.Sub(now))
	}
	if got := fmt.Sprint(pauses); got != "[5s 5s 10s 20s 40s 1m0s]" {
		t.Errorf("the pauses are %s", got)
	}
}
