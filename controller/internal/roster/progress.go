package roster

import (
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says what a task shows of its device to the tasks that it is ordered with.
// The form is that of state.Progress.Instances.

// Delivered is what a task shows once its device has just these instances.
func Delivered(instances Instances) map[string]string {
	shown := make(map[string]string, len(instances))
	for key, instance := range instances {
		shown[key] = instance.Endpoint()
		if instance.Status == snapshot.Draining {
			shown[key] = ""
		}
	}
	return shown
}

// Intended is what a task shows before it changes anything: whatever it is about
// to add, move or remove may be there from then on, and can't be relied on.
func Intended(shown map[string]string, next Instances) map[string]string {
	intended := Delivered(next)
	for key, endpoint := range intended {
		if shown[key] != endpoint {
			intended[key] = ""
		}
	}
	for key := range shown {
		if _, stays := intended[key]; !stays {
			intended[key] = ""
		}
	}
	return intended
}

// ProgressOf is for a task whose device has some data, which is nil if that is not known.
func ProgressOf(task string, data *snapshot.Snapshot, basis state.Basis) *state.Progress {
	if data == nil {
		return &state.Progress{Task: task}
	}
	return &state.Progress{Task: task, Instances: Delivered(data.Services), Ready: true, Outputs: basis.Outputs}
}
