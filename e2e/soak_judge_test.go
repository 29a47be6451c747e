//go:build soak

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/state"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// greenLimit is how long a task may take to notice that it is behind.
const greenLimit = 10 * time.Second

// settle ends the faults, waits until the device is right, and judges all that it has been through.
func (s *soak) settle(cause string) {
	s.t.Helper()
	s.calm()
	for id := range s.live {
		if strings.Contains(id, "-bad") {
			s.remove(id)
		}
	}
	wronglyGreen, decided, begun := map[string]time.Time{}, map[string]bool{}, time.Now()
	testenv.Within(s.t, 4*time.Minute, func() (pending error) {
		time.Sleep(200 * time.Millisecond)
		for name, task := range s.daemons[0].statuses() {
			wrong := differ(s.objectsOf(name), s.wanted(name))
			green := task.Phase == controller.Idle && task.Status == controller.Successful && task.OutOfStepSince.IsZero() && task.Standings == nil
			if wrong == nil || !green {
				wronglyGreen[name] = time.Now()
			} else if time.Since(cmp.Or(wronglyGreen[name], begun)) > greenLimit {
				s.t.Fatalf("task %s is green, and its device is wrong: %v\n%s", name, wrong, spell(task))
			}
			if task.Phase == controller.Held && !decided[task.Hold.ID] && s.decide(task) {
				decided[task.Hold.ID] = true
				s.persons[fmt.Sprint(task.Hold.Reason.Code, " after ", cause)]++
			}
			if wrong != nil || !green {
				pending = fmt.Errorf("task %s is %s: %s; %w", name, task.Phase, spell(task.Error), wrong)
			}
		}
		return pending
	})
	s.t.Logf("in step after %s", time.Since(begun).Round(time.Second))
	s.checkDevice()
	s.checkFailuresExplainThemselves()
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// decide does what a person would about a hold that does not end by itself, and reports whether it was one.
func (s *soak) decide(task api.TaskStatus) bool {
	decision := api.Decision{Hold: task.Hold.ID}
	switch task.Hold.Reason.Code {
	case failure.StateConflict:
		decision.State = state.Restore
		if strings.HasPrefix(task.Hold.Reason.Advice, "Another host has run the task since") {
			decision.State = state.Fresh
		}
	case failure.GuardTripped, failure.CreateInDoubt: // an object that exists has its name for its ID, and was found
	default:
		return false
	}
	s.t.Logf("approving %s: %s", task.TaskName, spell(task.Hold.Reason))
	if elsewhere := regexp.MustCompile("lockstep (state rollback) ([^`]*)").FindStringSubmatch(task.Hold.Reason.Advice); elsewhere != nil {
		return slices.ContainsFunc(s.daemons, func(d *daemon) bool { // they all have one host name
			return d.spawn(d.lockstep(strings.Fields(elsewhere[1]+" -auto-approve "+elsewhere[2])...)).Wait() == 0
		})
	}
	body, err := json.Marshal(decision)
	must(s.t, err)
	status, _ := s.daemons[0].call("POST", "/v1/tasks/"+task.TaskName+"/approve?wait=true", string(body))
	return status == http.StatusOK
}

func (s *soak) objectsOf(task string) map[string]string {
	objects := s.device.Objects()
	maps.DeleteFunc(objects, func(name, _ string) bool { return !strings.HasPrefix(name, task+"-") })
	return objects
}

func (s *soak) wanted(task string) map[string]string {
	objects := map[string]string{}
	for id, i := range s.live {
		if i.Service == task {
			objects[id] = fmt.Sprint("10.0.0.1:", i.Port)
		} else if task == "rule" && i.Service == orderedService {
			objects["rule-"+id] = "10.0.0.1"
		}
	}
	return objects
}

func (s *soak) checkDevice() {
	made, moves := map[string]bool{}, maps.Clone(s.moves)
	for _, call := range s.device.Calls("create", "delete") {
		died, dead := s.died[strings.TrimPrefix(call.Name, "rule-")]
		switch {
		case !call.Done, strings.Contains(call.Name, "-flap"):
		case call.Op == "create" && made[call.Name]:
			s.t.Errorf("%s was made again at %s", call.Name, call.Start)
		case call.Op == "create":
			made[call.Name] = true
		case moves[call.Name] > 0:
			made[call.Name], moves[call.Name] = false, moves[call.Name]-1
		case !dead || call.Start.Before(died):
			s.t.Errorf("%s was destroyed at %s, while it was live", call.Name, call.Start)
		}
	}
	equal(s.t, "two writers", overlaps(s.device.Calls("create", "wait", "read", "update", "delete")), nil)
	if !s.basic {
		s.checkOrder(orderedService)
	}
}

func (s *soak) checkFailuresExplainThemselves() {
	for _, name := range soakServices {
		for _, run := range s.daemons[0].runs(name) {
			e := run.Error
			if !run.Success && (e == nil || !slices.Contains(failure.Codes(), e.Code) || e.Message == "" || e.Advice == "") {
				s.t.Errorf("a failure that does not explain itself: %s", spell(run))
			}
			if e != nil && e.Code == failure.AlreadyExists {
				s.t.Errorf("an object was asked for twice: %s", spell(run))
			}
		}
	}
}

func (s *soak) checkBounds() {
	d := s.daemons[0]
	var bytes, files int64
	must(s.t, filepath.WalkDir(d.path("sync-tasks"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes, files = bytes+info.Size(), files+1
			}
		}
		return nil
	}))
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(s.t, err)
	keys = slices.DeleteFunc(keys, regexp.MustCompile(`/(moves|audit)/`).MatchString) // which have their own retention
	var report []string
	for _, bound := range []struct {
		what        string
		value, most float64
	}{
		{"goroutines", d.metric("go_goroutines"), 200}, {"descriptors", d.metric("process_open_fds"), 100}, {"MB resident", d.residentMB(), 100},
		{"MB on disk", float64(bytes) / (1 << 20), 20}, {"files", float64(files), 350}, {"Consul keys", float64(len(keys)), 300},
	} {
		if report = append(report, fmt.Sprintf("%.0f %s", bound.value, bound.what)); bound.value > bound.most {
			s.t.Errorf("%.0f %s, and the bound is %.0f", bound.value, bound.what, bound.most)
		}
	}
	s.t.Log("at the end:", strings.Join(report, ", "))
}
