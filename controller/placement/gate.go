package placement

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// This file is the deploy gate: whether an instance is live on every device, or gone from all.

// Goal is what a deploy waits for.
type Goal string

// The goals.
const (
	Live Goal = "live"
	Gone Goal = "gone"
)

// Report is what one task says about the instances with some name.
type Report struct {
	Task       string      `json:"task"`
	Placements []Placement `json:"placements,omitempty"`
	// Silence is why the task can't speak for Consul or for its device just now.
	Silence string `json:"silence,omitempty"`
	// Starting means that it should know better in a moment, as in a restart or a hand-over.
	Starting bool `json:"starting,omitempty"`
	// Doubt is why its device may have other instances than it knows of.
	Doubt string `json:"doubt,omitempty"`
	// AnyService means that the Doubt is not only about the services that the task watches.
	AnyService bool `json:"any_service,omitempty"`
	// Remembered names the services of such instances that it has seen leave Consul, and never applied.
	Remembered []string `json:"remembered,omitempty"`
}

// IsEmpty reports whether the task has nothing to say.
func (r Report) IsEmpty() bool {
	return len(r.Placements)+len(r.Remembered) == 0 && r.Silence == "" && r.Doubt == ""
}

// Services names the services of the instances that the task has, or has seen come and go.
func (r Report) Services() []string {
	services := slices.Clone(r.Remembered)
	for _, p := range r.Placements {
		services = append(services, p.Service)
	}
	return services
}

// Verdict is the gate's answer for one name.
type Verdict struct {
	Instance  string     `json:"instance"`
	Result    Result     `json:"result"`
	Tasks     []string   `json:"tasks,omitempty"` // that have it live
	Obstacles []Obstacle `json:"obstacles,omitempty"`

	Services []string `json:"-"` // that have, or have had, an instance of that name
	Starting bool     `json:"-"` // some obstacle is from such a report
	// Disputed means that a task has seen it leave. Either that task no longer watches it, or the others have yet to hear.
	Disputed bool `json:"-"`
	// Unheard means that a task or a set which could take it has not seen it. Either a filter keeps it out, or that one has yet to hear.
	Unheard bool `json:"-"`
}

// Result says whether a goal is reached, and whether it can be.
type Result string

// The results. Waiting mends none of the last two.
const (
	Reached   Result = "reached"
	Waiting   Result = "waiting"
	Ambiguous Result = "ambiguous"
	Unknown   Result = "unknown"
)

// Obstacle is one reason why a goal is not reached.
type Obstacle struct {
	Task     string         `json:"task,omitempty"`
	Key      string         `json:"key,omitempty"`
	OnDevice state.Presence `json:"on_device,omitempty"`
	Reason   string         `json:"reason"`
}

func (o Obstacle) String() string {
	switch {
	case o.Task != "" && o.Key != "":
		return fmt.Sprintf("task %s: %s is %s on the device: %s", o.Task, o.Key, o.OnDevice, o.Reason)
	case o.Task != "":
		return fmt.Sprintf("task %s: %s", o.Task, o.Reason)
	case o.Key != "":
		return o.Key + ": " + o.Reason
	}
	return o.Reason
}

// Normal spells an instance's name as Consul would.
func Normal(name string) string {
	name = strings.TrimSpace(name)
	if endpoint, err := netip.ParseAddrPort(name); err == nil {
		return endpoint.String()
	}
	return name
}

// Question is what a verdict is made from.
type Question struct {
	Goal    Goal
	Name    string
	Reports []Report // of each selected task that has anything to say
	// Remembered names the services that have had an instance of that name.
	Remembered []string
	// MayWatch reports whether a task's definition lets it have a service's instances, or any for "".
	MayWatch func(task, service string) bool
}

// Judge never takes what is unsure, unanswered or not yet seen in Consul for success.
func (q Question) Judge() Verdict {
	v := Verdict{Instance: q.Name, Result: Waiting}
	services, withID := slices.Clone(q.Remembered), map[string]bool{}
	for _, r := range q.Reports {
		hasSeenItLeave := len(r.Placements)+len(r.Remembered) > 0 && !slices.ContainsFunc(r.Placements, q.concerns)
		v.Disputed = v.Disputed || q.Goal == Live && hasSeenItLeave
		for _, p := range r.Placements {
			if !q.concerns(p) {
				continue
			}
			services = append(services, p.Service)
			if p.ID == q.Name {
				withID[p.Key] = true
			}
			if q.Goal == Live && p.IsLive() {
				v.Tasks = append(v.Tasks, r.Task)
			} else {
				v.Obstacles, v.Starting = append(v.Obstacles, Obstacle{r.Task, p.Key, p.OnDevice, reasonOf(p)}), v.Starting || r.Starting
			}
		}
	}
	if len(withID) > 1 {
		return ambiguous(q.Name, withID)
	}
	v.Services = sorted.Set(services)
	q.addSilences(&v, services)

	switch v.Tasks = slices.Compact(v.Tasks); {
	case q.Goal == Live && len(services) == 0:
		v.Obstacles = append(v.Obstacles, Obstacle{Reason: "no selected task sees it in Consul: it is not registered, or a filter or its health keeps it out"})
	case len(v.Obstacles) > 0:
	case len(services) == 0:
		v.Result, v.Obstacles = Unknown, []Obstacle{{Reason: "no task has an instance of that name, and none is on record as having had one"}}
	default:
		v.Result = Reached
	}
	return v
}

// concerns reports whether a placement matters for the goal. What has left Consul, or that endpoint, has no say in what is live.
func (q Question) concerns(p Placement) bool {
	return q.Goal == Gone || p.InConsul != "" && (p.Key == q.Name || p.ID == q.Name || p.InConsul == q.Name)
}

func reasonOf(p Placement) string {
	if p.Pending == nil {
		return "Consul still has it"
	}
	return p.Pending.Reason
}

// addSilences adds the tasks that can't say, unless they have nothing to do with an instance's services. Those may not be known.
func (q Question) addSilences(v *Verdict, services []string) {
	if len(services) == 0 {
		services = []string{""}
	}
	for _, r := range q.Reports {
		why := r.Silence
		if why == "" && q.Goal == Gone && len(r.Placements) == 0 {
			why = r.Doubt
		}
		if why != "" && (len(r.Placements) > 0 || r.AnyService || slices.ContainsFunc(services, func(service string) bool { return q.MayWatch(r.Task, service) })) {
			v.Obstacles, v.Starting = append(v.Obstacles, Obstacle{Task: r.Task, OnDevice: state.Unsure, Reason: why}), v.Starting || r.Starting
		}
	}
}

func ambiguous(name string, keys map[string]bool) Verdict {
	const mostNamed = 10
	v := Verdict{Instance: name, Result: Ambiguous}
	for _, key := range slices.Sorted(maps.Keys(keys))[:min(len(keys), mostNamed)] {
		v.Obstacles = append(v.Obstacles, Obstacle{Key: key, Reason: fmt.Sprintf("%d instances have that ID; give a key, or ADDRESS:PORT", len(keys))})
	}
	return v
}
