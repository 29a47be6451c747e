//go:build soak

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const (
	// settleLimit is longer than the longest pause between retries.
	settleLimit = 7 * time.Minute
	// slowSettle is worth a look: a passing fault may have been taken for a lasting one.
	slowSettle = 3 * time.Minute
	lookPause  = 250 * time.Millisecond
	// greenLooks is how many times in a row a task may say that all is well before it notices that it is behind.
	// They take 10 s, and longer on a machine that is too busy to answer.
	greenLooks = 40
)

// settle ends the faults, waits until all is in step, and judges what the world has been through.
func (w *world) settle() {
	w.t.Helper()
	w.calm()
	w.liftRestrictions()
	begun, wronglyGreen := time.Now(), map[string]int{}
	testenv.Within(w.t, settleLimit, func() error {
		time.Sleep(lookPause)
		w.removeRefused()
		if !w.hasDaemons() {
			return w.runJobToSettle()
		}
		if err := errors.Join(w.advanceDeploy(), w.finishRollout(), w.lookAtTasks(wronglyGreen)); err != nil {
			return err
		}
		return w.compareGate()
	})
	w.note("in step after %s", time.Since(begun).Round(time.Second))
	w.wasSlow = w.wasSlow || time.Since(begun) > slowSettle
	w.cutters, w.guardIsOff = nil, false
	w.judge()
}

// removeRefused removes each instance that the device refuses, once the tasks that quarantine it have applied all the others.
func (w *world) removeRefused() {
	for _, bad := range w.instancesOn(refused) {
		isBehind := func(t soakTask) bool {
			good := slices.DeleteFunc(w.wanted(t), isRefused)
			return t.quarantines && differ(w.entriesOnDevice(t), good) != nil
		}
		if !slices.ContainsFunc(w.tasksOf(bad.Service), isBehind) {
			w.remove(bad)
		}
	}
}

func (w *world) runJobToSettle() error {
	w.finishJob()
	w.startJob()
	reports, succeeded := w.finishJob()
	pending := holds(succeeded, "-once has failed: %s", spell(reports))
	for _, t := range w.tasks {
		if i := slices.IndexFunc(reports, func(r controller.Report) bool { return r.Task == t.name }); i >= 0 && reports[i].Error != nil {
			w.answerHold(t, reports[i].Error, "")
		}
		pending = errors.Join(pending, w.compareDevice(t))
	}
	return pending
}

// lookAtTasks returns what is not in step yet, and answers the holds.
func (w *world) lookAtTasks(wronglyGreen map[string]int) (pending error) {
	statuses := w.daemons[0].statuses()
	for _, t := range w.tasks {
		status, exists := statuses[t.name]
		if !exists || !w.shouldExist(t) {
			pending = errors.Join(pending, w.compareDevice(t), holds(exists == w.shouldExist(t), "whether task %s exists is %t: %s", t.name, exists, spell(status)))
		} else if wrong := errors.Join(w.compareDevice(t), w.compareRelease(t, status)); !isGreen(status) {
			wronglyGreen[t.name] = 0
			pending = errors.Join(pending, wrong, fmt.Errorf("task %s is not green: %s", t.name, spell(status)))
		} else if wrong != nil {
			wronglyGreen[t.name]++
			must(w.t, holds(wronglyGreen[t.name] < greenLooks, "task %s is green, and its device is wrong: %v\n%s", t.name, wrong, spell(status)))
			pending = errors.Join(pending, wrong)
		} else {
			pending = errors.Join(pending, w.compareState(t))
		}
		// Where quarantines are brief and the machine is busy, a task with a create in doubt may run with no pause.
		if status.Phase == controller.Held || status.Hold != nil && status.Hold.Reason.Has(failure.CreateInDoubt) && status.Approvals == nil {
			w.answerHold(t, status.Hold.Reason, status.Hold.ID)
		}
	}
	return pending
}

func isGreen(s api.TaskStatus) bool {
	return s.Phase == controller.Idle && s.Status == controller.Successful && s.OutOfStepSince.IsZero() && s.Standings == nil && !s.Unanswered
}

func (w *world) shouldExist(t soakTask) bool { return !t.inSet || len(w.wanted(t)) > 0 }

func (w *world) objectsOf(t soakTask) map[string]soakObject {
	objects := map[string]soakObject{}
	for name, value := range w.device.Objects() {
		if strings.HasPrefix(name, t.prefix()) {
			objects[name] = parseSoakObject(value)
		}
	}
	return objects
}

// entriesOnDevice are in order. One that is draining says so.
func (w *world) entriesOnDevice(t soakTask) (entries []string) {
	for _, o := range w.objectsOf(t) {
		for _, entry := range o.entries {
			if o.status == "draining" {
				entry += " draining"
			}
			entries = append(entries, entry)
		}
	}
	return slices.Sorted(slices.Values(entries))
}

func (w *world) compareDevice(t soakTask) error {
	if objects := w.objectsOf(t); !w.shouldExist(t) {
		return holds(len(objects) == 0, "the service of task %s is gone, and the device has %v", t.name, objects)
	}
	err := differ(w.entriesOnDevice(t), w.wanted(t))
	return holds(err == nil, "task %s: %w", t.name, err)
}

// compareRelease holds that the device has the release that the status names.
func (w *world) compareRelease(t soakTask, status api.TaskStatus) error {
	if !t.versioned || status.Versions == nil {
		return nil
	}
	for name, o := range w.objectsOf(t) {
		if want := w.releases[status.Versions.Commit]; o.release != want {
			return fmt.Errorf("%s is from release %s, and its task says %s", name, o.release, want)
		}
	}
	return nil
}

// compareState holds that a state in Consul has just the device's objects.
func (w *world) compareState(t soakTask) error {
	if w.backend != "consul" {
		return nil
	}
	inState := w.state(t.name)
	delete(inState, "") // a commit
	err := differ(slices.Sorted(maps.Keys(inState)), slices.Sorted(maps.Keys(w.objectsOf(t))))
	return holds(err == nil, "the state of task %s: %w", t.name, err)
}

// compareGate holds that the gate is open for all that is live.
func (w *world) compareGate() error {
	if !w.client.isStarted() {
		return nil
	}
	for _, i := range w.live {
		if result := w.client.ask(w.question(placement.Live, i), 0); result != placement.Reached {
			return fmt.Errorf("the gate is shut for %s", instanceEntry(i))
		}
	}
	return nil
}
