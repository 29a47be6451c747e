//go:build soak

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// judge goes through all that has happened, and ends the test if anything was wrong.
func (w *world) judge() {
	words := w.client.heard() // first, so that the device's history reaches further
	stays := w.replayDevice()
	w.checkRemovals(stays)
	w.checkDependencies(stays)
	w.checkGateWords(stays, words)
	w.checkDrains(stays, words)
	w.checkFreezes(stays)
	w.checkPauses()
	w.checkGuard()
	w.checkOneWriter()
	w.checkRuns()
	if w.t.Failed() {
		w.t.FailNow()
	}
}

// stay is a time for which the device has had an entry.
type stay struct {
	from, until time.Time // until is forever while it lasts
	drainedFrom time.Time // is forever unless it ended as draining, or is so now
}

var forever = time.Now().AddDate(100, 0, 0)

// writes returns the calls that change the device, in order.
func (w *world) writes() []device.Call {
	calls := append(w.device.Calls("create", "update", "delete"), w.byHand...)
	slices.SortStableFunc(calls, func(a, b device.Call) int { return a.Start.Compare(b.Start) })
	return calls
}

// replayDevice returns the stays of each entry, in order. On the way, it holds that no object is asked for twice.
func (w *world) replayDevice() map[taskEntry][]stay {
	stays, objects := map[taskEntry][]stay{}, map[string]soakObject{}
	for _, call := range w.writes() {
		before, existed := objects[call.Name]
		if call.Op == "create" && existed {
			w.t.Errorf("%s was asked for again at %s", call.Name, clock(call.Start))
		}
		if !call.Done {
			continue
		}
		delete(objects, call.Name)
		if call.Op != "delete" {
			objects[call.Name] = parseSoakObject(call.Value)
		}
		after := objects[call.Name]
		for _, entry := range slices.Concat(before.entries, after.entries) {
			key := taskEntry{w.taskOf(call.Name).name, entry}
			if !slices.Contains(before.entries, entry) {
				stays[key] = append(stays[key], stay{call.Start, forever, forever})
			}
			switch last := &stays[key][len(stays[key])-1]; {
			case !slices.Contains(after.entries, entry):
				last.until = call.Start
			case after.status != "draining":
				last.drainedFrom = forever
			case last.drainedFrom.Equal(forever):
				last.drainedFrom = call.Start
			}
		}
	}
	return stays
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }

// checkRemovals holds that an entry leaves the device, or drains, no more often than it has left Consul. So none is made twice either.
func (w *world) checkRemovals(stays map[taskEntry][]stay) {
	for key, all := range stays {
		for n, s := range all {
			for _, ended := range []time.Time{s.drainedFrom, s.until} {
				if left := w.departuresBy(key, ended); !ended.Equal(forever) && (n >= len(left) || ended.Before(left[n])) {
					w.t.Errorf("%v was taken out at %s, in its stay number %d, and had left Consul at %v", key, clock(ended), n+1, left)
				}
			}
		}
	}
}

// departuresBy adds the handovers that a freeze has come between, until some time.
func (w *world) departuresBy(key taskEntry, until time.Time) []time.Time {
	left := slices.Clone(w.departures[key])
	for _, at := range w.handovers[key] {
		if slices.ContainsFunc(w.restrictions, func(r restriction) bool { return r.task == anyTask && r.from.Before(until) && r.until.After(at) }) {
			left = append(left, at)
		}
	}
	slices.SortFunc(left, time.Time.Compare)
	return left
}

// checkDependencies holds that the device never has an instance without the rule for its address.
func (w *world) checkDependencies(stays map[taskEntry][]stay) {
	for key, all := range stays {
		t := w.taskNamed(key.task)
		if t.after == "" {
			continue
		}
		rules := stays[taskEntry{t.after, regexp.MustCompile(`@(.*):`).FindStringSubmatch(key.entry)[1]}]
		for _, s := range all {
			if !slices.ContainsFunc(rules, func(rule stay) bool { return !rule.from.After(s.from) && !rule.until.Before(s.until) }) {
				w.t.Errorf("%v was without its rule at some time from %s to %s", key, clock(s.from), clock(s.until))
			}
		}
	}
}

// checkGateWords holds that what was called live was so at some time while the gate was asked, and that what was called gone was so for good.
func (w *world) checkGateWords(stays map[taskEntry][]stay, words []gateWord) {
	for _, word := range words {
		for _, key := range word.entries {
			wasLive := slices.ContainsFunc(stays[key], func(s stay) bool {
				return s.from.Before(word.answered) && s.until.After(word.asked) && s.drainedFrom.After(word.asked)
			})
			wasGone := !slices.ContainsFunc(stays[key], func(s stay) bool { return s.until.After(word.answered) })
			if word.goal == placement.Live && !wasLive || word.goal == placement.Gone && !wasGone {
				w.t.Errorf("the gate called %s %s between %s and %s (to one who waited: %t), and that was not so of %v",
					word.endpoint, word.goal, clock(word.asked), clock(word.answered), word.waited, key)
			}
		}
	}
}

// checkDrains holds that an instance which a deploy has seen live is drained in full before it is next removed.
func (w *world) checkDrains(stays map[taskEntry][]stay, words []gateWord) {
	for _, word := range words {
		for _, key := range word.entries {
			if t := w.taskNamed(key.task); !word.waited || word.goal != placement.Live || !t.drains || !t.layout.showsStatus {
				continue
			}
			for _, s := range stays[key] {
				if s.until.After(word.asked) && !s.until.Equal(forever) && s.until.Sub(s.drainedFrom) < soakDrain {
					w.t.Errorf("%v was removed at %s with no full drain", key, clock(s.until))
				}
			}
		}
	}
}

// restriction is a time for which a pause or a freeze has bound a task that had no run in progress.
type restriction struct {
	task        string
	isPause     bool
	from, until time.Time
}

func (r restriction) covers(task string, t time.Time) bool {
	return task == r.task && t.After(r.from) && t.Before(r.until)
}

// checkFreezes holds that nothing is added in a freeze, which allows only removals.
func (w *world) checkFreezes(stays map[taskEntry][]stay) {
	for key, all := range stays {
		for _, s := range all {
			if slices.ContainsFunc(w.restrictions, func(r restriction) bool { return !r.isPause && r.covers(key.task, s.from) }) {
				w.t.Errorf("%v was added at %s, in a freeze", key, clock(s.from))
			}
		}
	}
}

func (w *world) checkPauses() {
	for _, call := range w.writes() {
		task := w.taskOf(call.Name).name
		if slices.ContainsFunc(w.restrictions, func(r restriction) bool { return r.isPause && r.covers(task, call.Start) }) {
			w.t.Errorf("the device got a %s of %s at %s, in a pause", call.Op, call.Name, clock(call.Start))
		}
	}
}

// checkGuard holds that each run which destroys more than the guard allows has had an approval of its own.
func (w *world) checkGuard() {
	destroyed, tooMany := map[string]int{}, 0
	for _, call := range w.device.Calls("delete") {
		if !w.taskOf(call.Name).guarded {
			continue
		}
		destroyed[call.Process]++
		if destroyed[call.Process] == soakMaxDestroy+1 {
			tooMany++
		}
	}
	if tooMany > w.approvals {
		w.t.Errorf("%d runs have passed the guard, with %d approvals", tooMany, w.approvals)
	}
}

// checkOneWriter leaves out the providers that changed nothing, since a preview takes no lock.
func (w *world) checkOneWriter() {
	wrote := map[string]bool{}
	for _, call := range w.writes() {
		wrote[call.Process] = true
	}
	calls := slices.DeleteFunc(w.device.Calls("create", "wait", "read", "update", "delete"), func(c device.Call) bool {
		return !wrote[c.Process] || c.Name == "" // an import knows only the ID
	})
	for _, overlap := range overlaps(calls) {
		w.t.Error(overlap)
	}
}

func (w *world) checkRuns() {
	for _, t := range w.tasks {
		if !w.hasDaemons() || !w.shouldExist(t) {
			continue
		}
		var reply api.Reply
		eventually(w.t, func() error { // it may be moving
			status, answer := w.daemons[0].call("GET", "/v1/tasks/"+t.name+"/runs", "")
			if status != http.StatusOK {
				return fmt.Errorf("the runs of task %s: %s", t.name, answer)
			}
			return json.Unmarshal([]byte(answer), &reply)
		})
		for _, run := range reply.Runs {
			if !run.Success && !run.End.IsZero() {
				w.checkExplainsItself(run.Error)
			}
		}
	}
}

func (w *world) checkExplainsItself(e *failure.Error) {
	if e == nil || !slices.Contains(failure.Codes(), e.Code) || e.Message == "" || e.Advice == "" {
		w.t.Errorf("a failure that does not explain itself: %s", spell(e))
	}
}

// checkBounds holds that nothing grows with the number of faults.
func (w *world) checkBounds() {
	type bound struct {
		what        string
		value, most float64
	}
	keys, _, err := w.consul.KV().Keys("", "", nil)
	must(w.t, err)
	keys = slices.DeleteFunc(keys, regexp.MustCompile(`/(moves|audit)/`).MatchString) // which have their own retention
	tasks, history := float64(len(w.tasks)), 100.0
	if w.tuned {
		history = 20
	}
	bounds := []bound{{"Consul keys", float64(len(keys)), tasks * (2*history + 35)}}
	if w.hasDaemons() {
		d := w.daemons[0]
		bytes, files := sizeOf(d.path("sync-tasks"))
		bounds = append(bounds,
			bound{"goroutines", d.metric("go_goroutines"), tasks * 50}, bound{"descriptors", d.metric("process_open_fds"), 100},
			bound{"MB resident", d.residentMB(), 100}, bound{"MB on disk", bytes / (1 << 20), tasks * 5}, bound{"files", files, tasks * (2*history + 50)})
	}
	var report []string
	for _, b := range bounds {
		report = append(report, fmt.Sprintf("%.0f %s", b.value, b.what))
		if b.value > b.most {
			w.t.Errorf("%.0f %s, and the bound is %.0f", b.value, b.what, b.most)
		}
	}
	w.t.Log("at the end:", strings.Join(report, ", "))
}

// sizeOf leaves out what is deleted meanwhile.
func sizeOf(dir string) (bytes, files float64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes, files = bytes+float64(info.Size()), files+1
			}
		}
		return nil
	})
	return bytes, files
}
