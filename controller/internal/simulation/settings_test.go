package simulation

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// freeze is on from a minute after the epoch, for its Duration.
type freeze struct{ config.Freeze }

var freezeBegins = epoch.Add(time.Minute)

func (f *freeze) covers(now time.Time) bool {
	return f != nil && !now.Before(freezeBegins) && now.Before(freezeBegins.Add(f.Duration))
}

func loadFreezes(t *testing.T) []config.Freeze {
	const text = `
freeze "all" {
  cron     = "1 0 * * *"
  timezone = "UTC"
  duration = "40s"
}
freeze "additions" {
  cron     = "1 0 * * *"
  timezone = "UTC"
  duration = "2m"
  allow    = ["additions"]
}
freeze "removals" {
  cron     = "1 0 * * *"
  timezone = "UTC"
  duration = "2m"
  allow    = ["removals"]
}`
	file := filepath.Join(t.TempDir(), "lockstep.hcl")
	testenv.Must(t, os.WriteFile(file, []byte(text), 0o600))
	cfg, err := config.Load([]config.Source{{Path: file}})
	testenv.Must(t, err)
	return cfg.Freezes
}

func newWorld(seed uint64, freezes []config.Freeze) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: epoch}
	w.members = pick(w, []string{"one"}, []string{"one", "two", "three"})
	w.once, w.moves, w.faultRate = len(w.members) == 1 && w.oneIn(5), w.oneIn(3), pick(w, 0, 40, 10)
	if w.oneIn(4) {
		w.freeze = &freeze{pick(w, freezes...)}
	}
	w.consul.register(w.mostInstances())

	// For each task, the places of those that it depends on.
	layout := pick(w, [][]int{{}}, [][]int{{}}, [][]int{{}, {0}}, [][]int{{}, {0}}, [][]int{{}, {0}, {1}}, [][]int{{}, {0}, {0}}, [][]int{{}, {}, {0, 1}})
	for i, places := range layout {
		t := w.newTask([]string{"fw", "lb", "dns"}[i])
		for _, place := range places {
			t.after = append(t.after, w.tasks[place])
			t.settings.DependsOn = append(t.settings.DependsOn, w.tasks[place].name)
		}
		t.infra.module.takesOutputs = len(places) > 0 && w.oneIn(3)
		w.tasks = append(w.tasks, t)
	}
	return w
}

func (w *world) newTask(name string) *task {
	t := &task{world: w, name: name, assigned: pick(w, w.members...), watches: pick(w, everyInstance, everyInstance, everyInstance>>1)}
	t.judge = newJudge(t)
	t.settings = config.Task{Name: name, Policy: w.somePolicy()}
	services := &config.Services{Names: []string{"web"}}
	if w.oneIn(20) {
		t.settings.Condition.Schedule, t.settings.ModuleInput.Services = &config.Schedule{Cron: "* * * * *"}, services
	} else {
		t.settings.Condition.Services = services
	}
	if w.oneIn(3) {
		t.settings.AfterApply = []string{"commit"}
	}

	t.infra = infrastructure{module: module{shape: pick(w, byKey, byKey, byAddress, oneList), needsInstance: w.oneIn(12), hasLegacy: w.oneIn(2)}}
	t.infra.module.ignoresStatus, t.infra.isLarge = w.oneIn(3), !w.oneIn(4)
	if t.infra.module.shape == byKey {
		t.infra.pairs = pick(w, takesPairs, refusesPairs, mergesPairs)
	}
	if w.oneIn(6) {
		t.settings.Adopt = map[string]string{"member": "${name}"}
	}
	if w.oneIn(8) {
		t.inherit()
	}
	return t
}

// inherit gives a task a state that another program has made.
func (t *task) inherit() {
	var earlier consul
	earlier.register(t.someInstances() & t.watches)
	i := &t.infra
	i.device, _ = i.module.render(earlier.registered, common{})
	i.state, i.inherited, i.retyped = i.device, true, t.oneIn(3)
	i.commit()
	t.judge.unordered = everyInstance
}

func (w *world) somePolicy() config.Policy {
	policy := config.Policy{
		BufferPeriod: config.BufferPeriod{Enabled: !w.oneIn(3), Eager: w.oneIn(2), Min: 5 * time.Second, Max: 20 * time.Second},
		Retry:        config.Retry{Min: time.Second, Max: 2 * time.Minute, Timeout: time.Minute},
		Lock:         config.Lock{Timeout: 5 * time.Second},
		Refresh:      pick(w, "after", "after", "always", "drift"),
		Drift:        pick(w, config.Drift{}, config.Drift{Interval: time.Minute, Action: "repair"}, config.Drift{Interval: time.Minute, Action: "report"}),
		Guard: pick(w, config.Guard{}, config.Guard{}, config.Guard{MaxDestroy: new(0)}, config.Guard{MaxDestroy: new(1)}, config.Guard{MaxDestroy: new(1)},
			config.Guard{MaxDestroyPercent: new(30)}, config.Guard{MinInstances: 2}, config.Guard{MinInstances: 2, MaxDestroy: new(2)}, config.Guard{RequireApproval: true}),
	}
	if w.oneIn(3) {
		policy.OnTrip = "apply_additions"
	}
	if w.oneIn(8) {
		policy.GuardCommand = []string{"policy"}
	}
	if !w.oneIn(3) {
		policy.Instances = config.Instances{Drain: pick(w, 0, 15*time.Second), StableFor: pick(w, 0, 0, 8*time.Second), Quarantine: w.oneIn(2)}
	}
	return policy
}
