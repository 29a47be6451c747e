package roster

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// ordered is a task in a simulation of depends_on. Each call of step is one that others may come between.
type ordered struct {
	applied, device, planned Instances
	record                   state.Device
	shown                    map[string]string
	consul                   Instances // as its run has read it; nil between runs
	neighbours               func(*Facts)
}

func (t *ordered) step(random *rand.Rand, consul Instances, faults bool) {
	switch {
	case t.consul == nil:
		t.consul = consul
	case t.planned == nil:
		facts := Facts{Consul: t.consul, Applied: t.applied, Touched: t.record.Touched}
		t.neighbours(&facts)
		wanted := Make(noon, facts).Instances
		if intended := t.show(Touch(noon, t.record, t.applied, wanted, false)); maps.Equal(intended, t.shown) {
			t.planned, t.record = wanted, Touch(noon, t.record, t.applied, wanted, false)
		} else {
			t.shown = intended
		}
	case faults && random.IntN(8) == 0: // it fails, or is killed
		t.consul, t.planned = nil, nil
	case !same(t.device, t.planned):
		t.device = WithChanges(t.device, t.planned, Changes(t.device, t.planned)[:1])
	default:
		t.applied, t.record, t.consul, t.planned = t.planned, ConfirmAll(t.record), nil, nil
		t.shown = t.show(t.record)
	}
}

func (t *ordered) show(record state.Device) map[string]string {
	return ProgressInstances(record, &snapshot.Snapshot{Services: t.applied})
}

func TestTheRuleExistsForAsLongAsTheMember(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		firewall, balancer := &ordered{applied: Instances{}, device: Instances{}}, &ordered{applied: Instances{}, device: Instances{}}
		firewall.neighbours = func(f *Facts) { f.Dependents = []Dependent{{Has: balancer.shown}} }
		balancer.neighbours = func(f *Facts) { f.Dependencies = []Dependency{{Has: firewall.shown}} }
		consul := randomPool(random)
		for step := range 800 {
			churns := step < 500
			if churns && random.IntN(6) == 0 {
				consul = randomPool(random)
			}
			[]*ordered{firewall, balancer}[random.IntN(2)].step(random, consul, churns)
			for key := range balancer.device {
				if _, has := firewall.device[key]; !has {
					t.Fatalf("seed %d, step %d: the member %s has no rule", seed, step, key)
				}
			}
		}
		if !same(firewall.device, consul) || !same(balancer.device, consul) {
			t.Fatalf("seed %d: they rest at %v and %v, and Consul has %v", seed, firewall.device, balancer.device, consul)
		}
	}
}

func TestInOnceTimeEndsNoWaitForAnObject(t *testing.T) {
	began, consul := time.Unix(100, 0), Instances{"a": {ID: "a"}}
	facts := Facts{Consul: consul, Applied: Instances{}, Timers: AwaitObjects(began, state.Timers{}, consul, []string{"a"}, "it is in use")}
	waits := func() bool { return OrderedError(Make(began.Add(time.Hour), facts).Standings, false) != nil }
	if waits() {
		t.Error("a daemon does not try again")
	}
	facts.KeepsAwaiting = true
	if !waits() {
		t.Error("-once would end as a success without the instance")
	}
	facts.Timers = EndQuarantines(facts.Timers)
	if waits() {
		t.Error("the next pass does not try again")
	}
}

func TestADrainingInstanceThatIsBackLeavesIfItsDependencyMustMoveIt(t *testing.T) {
	back := snapshot.Instance{ID: "a", Address: "10.0.0.1", Port: 80}
	draining := back
	draining.Status = snapshot.Draining
	for endpoint, stays := range map[string]bool{"10.0.0.2:80": false, "": true} {
		r := Make(time.Time{}, Facts{
			Consul: Instances{"a": back}, Applied: Instances{"a": draining},
			Dependencies: []Dependency{{Name: "fw", Has: map[string]string{"a": endpoint}}},
		})
		if _, has := r.Instances["a"]; has != stays {
			t.Errorf("with the dependency's at %q, it stays: %t", endpoint, has)
		}
	}
}
