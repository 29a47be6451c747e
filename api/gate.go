package api

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// gatePoll is how often a request that waits checks the gate. A check is a few map lookups on each member.
	gatePoll = 25 * time.Millisecond
	// startTimeout is how long a plain check waits for a task that is starting or moving, rather than call a live instance unsure.
	startTimeout = 3 * time.Second
	// rereadTimeout is how long Consul may take over the reads that confirm an answer.
	rereadTimeout = 3 * time.Second
	// rereadPause follows such reads where they have kept the gate shut.
	rereadPause = 500 * time.Millisecond
	// confirmationTime is how long plain checks believe that a filter keeps an instance out, so that not each of them asks Consul's leader.
	confirmationTime = time.Minute
	maxConfirmations = 10_000
	// GateOverrun is how much longer than its wait an answer may take: this member's reads, and then the others'.
	GateOverrun = 2*rereadTimeout + peerTimeout

	maxGateWait      = 10 * time.Minute
	maxGateInstances = 100
)

// GateQuery asks whether some instances are live on the devices of some tasks, or gone from them.
type GateQuery struct {
	Goal      placement.Goal
	Instances []string
	Tasks     []string
	Labels    []string // each NAME=VALUE
	Wait      time.Duration

	// The member that was asked sets these for each check, and passes them on to the others.
	hurries  bool     // the tasks end their buffer periods
	rereads  bool     // they ask Consul before they report
	services []string // of the instances, so that the tasks which have not seen those ask too
}

func (q GateQuery) path() string {
	values := url.Values{"instance": q.Instances, "task": q.Tasks, "label": q.Labels, "service": q.services, "wait": {q.Wait.String()}}
	if q.hurries {
		values.Set("hurry", "true")
	}
	if q.rereads {
		values.Set("reread", "true")
	}
	return "/v1/gate/" + string(q.Goal) + "?" + values.Encode()
}

// GateAnswer is the answer of /v1/gate/live and /v1/gate/gone, with the status 200 or 503.
type GateAnswer struct {
	Success   bool                `json:"success"`
	Instances []placement.Verdict `json:"instances"`
}

// IsHopeless reports whether some instance's name is ambiguous or unknown, so that waiting can't help.
func (a GateAnswer) IsHopeless() bool {
	return slices.ContainsFunc(a.Instances, func(v placement.Verdict) bool {
		return v.Result == placement.Ambiguous || v.Result == placement.Unknown
	})
}

// IsFinal reports whether there is no use in asking again.
func (a GateAnswer) IsFinal() bool { return a.Success || a.IsHopeless() }

func gateQueryOf(c *call, goal placement.Goal) (q GateQuery, err error) {
	values := c.URL.Query()
	q = GateQuery{Goal: goal, Tasks: values["task"]}
	if c.forwarded() {
		q.hurries, q.rereads, q.services = values.Has("hurry"), values.Has("reread"), values["service"]
	}
	for _, name := range values["instance"] {
		q.Instances = append(q.Instances, placement.Normal(name))
	}
	if len(q.Instances) == 0 || len(q.Instances) > maxGateInstances || slices.Contains(q.Instances, "") {
		return q, badRequest("the parameter instance is needed, at most %d times: an ID, a key or ADDRESS:PORT", maxGateInstances)
	}
	if text := values.Get("wait"); text != "" {
		if q.Wait, err = time.ParseDuration(text); err != nil || q.Wait < 0 || q.Wait > maxGateWait {
			return q, badRequest("the parameter wait is a duration such as 30s, of at most %s, not %q", maxGateWait, text)
		}
	}
	return q, nil
}

func (s *Server) gate(goal placement.Goal) func(*call) error {
	return func(c *call) error {
		q, err := gateQueryOf(c, goal)
		if err != nil {
			return err
		}
		labels, err := c.labels()
		if err != nil {
			return err
		}
		if labels, err = c.team.narrow(labels); err != nil {
			return err
		}
		q.Labels = LabelPairs(labels) // for the other members
		selected := controller.Selection{Names: q.Tasks, Labels: labels}
		if c.forwarded() {
			return c.send(http.StatusOK, s.ownReports(c, q, selected))
		}
		for _, name := range q.Tasks { // to leave one out would answer another question
			if _, exists := s.Controller.LabelsOf(name); !exists || s.hides(c, name) {
				return controller.NoSuchTask(name)
			}
		}
		answer := s.awaitGate(c, q, selected)
		if !answer.Success {
			return c.send(http.StatusServiceUnavailable, answer)
		}
		return c.send(http.StatusOK, answer)
	}
}

func (s *Server) awaitGate(c *call, q GateQuery, selected controller.Selection) GateAnswer {
	c.clearWriteDeadline()
	q.hurries, q.rereads = q.Wait > 0, q.Wait > 0
	owesReread := false // some task may have missed the first
	for begun := time.Now(); ; q.rereads = false {
		answer, hasReread := s.confirmGate(c, q, selected, owesReread)
		limit, pause := q.Wait, gatePoll
		if slices.ContainsFunc(answer.Instances, func(v placement.Verdict) bool { return v.Starting }) {
			limit, owesReread = max(limit, startTimeout), q.Wait > 0
		}
		if hasReread {
			pause = rereadPause
		}
		if answer.IsFinal() || time.Since(begun) >= limit || !wait.Sleep(c.Context(), pause) {
			return answer
		}
	}
}

// confirmGate checks the gate, and opens it for a disputed instance only once the tasks have asked Consul again.
// A read from before the dispute was seen settles nothing: the instance may have left between two tasks' reads.
func (s *Server) confirmGate(c *call, q GateQuery, selected controller.Selection, disputesAll bool) (_ GateAnswer, hasReread bool) {
	for disputed := map[string]bool{}; ; q.rereads = true {
		answer, settled := s.checkGate(c, q, selected), len(disputed)
		for _, v := range answer.Instances {
			if v.Disputed || disputesAll || v.Unheard && (q.Wait > 0 || !s.wasLatelyConfirmed(q, v)) {
				disputed[v.Instance], q.services = true, sorted.Set(q.services, v.Services)
			}
		}
		if answer.Success && len(disputed) > settled {
			continue
		}
		for _, v := range answer.Instances {
			if answer.Success && disputed[v.Instance] {
				s.confirmed.Add(confirmationOf(q, v), time.Now())
			}
		}
		return answer, settled > 0
	}
}

// confirmationOf names the finding that just a verdict's tasks take its instance.
func confirmationOf(q GateQuery, v placement.Verdict) string {
	return fmt.Sprintf("%q", [][]string{{v.Instance}, q.Tasks, q.Labels, v.Services, v.Tasks})
}

func (s *Server) wasLatelyConfirmed(q GateQuery, v placement.Verdict) bool {
	at, _ := s.confirmed.Get(confirmationOf(q, v))
	return time.Since(at) < confirmationTime
}

func (s *Server) checkGate(c *call, q GateQuery, selected controller.Selection) GateAnswer {
	reports := s.gatherReports(c, q, selected)
	answer := GateAnswer{Success: true}
	for _, name := range q.Instances {
		verdict := placement.Verdict{Instance: name, Result: placement.Waiting, Obstacles: []placement.Obstacle{{Reason: "no task is selected"}}}
		if len(reports.Answered)+len(reports.Remote) > 0 {
			verdict = s.Controller.Judge(c.Context(), q.Goal, name, selected, reports.ByName[name], c.team)
		}
		answer.Success = answer.Success && verdict.Result == placement.Reached
		answer.Instances = append(answer.Instances, verdict)
	}
	return answer
}

// gatherReports has a report from each selected task that has anything to say, and one of silence for each that no member speaks for.
func (s *Server) gatherReports(c *call, q GateQuery, selected controller.Selection) controller.Reports {
	all := s.ownReports(c, q, selected)
	if len(all.Remote) == 0 {
		return all
	}
	answered, limit := map[string]bool{}, peerTimeout
	if q.rereads {
		limit += rereadTimeout
	}
	for _, answer := range askPeers[controller.Reports](s, c, s.Cluster.Peers(), q.path(), limit) { // after an error, its tasks are silent
		for _, task := range answer.value.Answered {
			answered[task] = true
		}
		for name, reports := range answer.value.ByName {
			all.ByName[name] = append(all.ByName[name], reports...)
		}
	}
	for _, task := range all.Remote {
		if answered[task] {
			continue
		}
		silence := placement.Report{Task: task, Silence: "the task is between two members, or its member does not answer", Starting: true}
		if owner, owned := s.Cluster.Owner(task); owned && owner.IsOlder() {
			silence.Silence = "member " + owner.ID + " has the task, and runs an earlier release, which does not say what its device has"
		}
		all.Add(q.Instances, silence)
	}
	return all
}

// ownReports are those of the tasks that run here.
func (s *Server) ownReports(c *call, q GateQuery, selected controller.Selection) controller.Reports {
	var unread []placement.Report
	if q.rereads {
		ctx, cancel := context.WithTimeout(c.Context(), rereadTimeout)
		defer cancel()
		unread = s.Controller.Reread(ctx, selected, q.Instances, q.services)
	}
	if q.hurries {
		s.Controller.Hurry(q.Goal, q.Instances, c.team)
	}
	reports := s.Controller.Reports(c.Context(), selected, q.Instances)
	reports.Add(q.Instances, unread...)
	if c.statusOnly == "" {
		return reports
	}
	for _, ofName := range reports.ByName {
		for i := range ofName {
			s.hideVariables(&ofName[i])
		}
	}
	return reports
}
