// Package claims keeps a task from adopting an object that another task has. It reads
// the other tasks' journals and states, and package ownership judges them.
package claims

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/ownership"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// claimPatience is how long another task is given to drop a claim, or to end a create.
	claimPatience = 3 * time.Second
	claimPoll     = 100 * time.Millisecond
	// othersAtOnce bounds the reads of other tasks, each of which may be a Terraform process.
	othersAtOnce = 8
)

// Checker asks the other tasks about the objects that one task would adopt.
type Checker struct {
	Cache   *Cache
	Task    config.Task
	Tasks   workspace.Tasks // nil if there are no others
	MayWait bool            // for another task to drop a claim; false in a preview
}

// Others returns the tasks to ask.
func (c Checker) Others() []config.Task {
	return slices.DeleteFunc(c.Tasks.All(), func(t config.Task) bool { return t.Name == c.Task.Name || t.Name == c.Task.RenamedFrom })
}

// Conflict is the firmest usage of an object by any other task, and the object_in_use that tells of it.
type Conflict struct {
	Usage  ownership.Usage
	Reason *failure.Error
}

// InUse returns a conflict, by its address, for each object that one of the others has. The objects are given by their type.
func (c Checker) InUse(ctx context.Context, others []config.Task, byType map[string][]ownership.Object) (map[string]Conflict, error) {
	inUse := map[string]Conflict{}
	for _, objects := range byType {
		if err := c.askOthers(ctx, others, objects, inUse); err != nil {
			return nil, err
		}
	}
	return inUse, nil
}

// askOthers adds to inUse, by address, those of some objects of one type that another task has.
func (c Checker) askOthers(ctx context.Context, others []config.Task, objects []ownership.Object, inUse map[string]Conflict) error {
	ours, err := c.deviceOf(ctx, c.Task, objects[0].Type)
	if err != nil {
		return err
	}
	defaults := ownership.DeviceInEnvironment(os.Environ())
	type answer struct {
		usages []ownership.Usage
		err    error
	}
	answers := wait.Map(others, othersAtOnce, func(other config.Task) (a answer) {
		a.usages, a.err = c.ask(ctx, other, ours, defaults, objects)
		return a
	})
	for n, a := range answers {
		if a.err != nil {
			return errUnreadable(others[n], objects[0], a.err)
		}
		for i, usage := range a.usages {
			if o := objects[i]; usage > inUse[o.Address].Usage {
				inUse[o.Address] = Conflict{usage, errInUse(others[n], o, usage)}
			}
		}
	}
	return nil
}

// ask returns another task's usage of each object, or nothing if that is on another device.
func (c Checker) ask(ctx context.Context, other config.Task, ours, defaults ownership.Device, objects []ownership.Object) ([]ownership.Usage, error) {
	resourceType := objects[0].Type
	theirs, err := c.deviceOf(ctx, other, resourceType)
	if err != nil || ours.DiffersFrom(theirs, defaults) && len(ours) > 0 && len(theirs) > 0 {
		return nil, err
	}
	for giveUp := time.Now().Add(claimPatience); ; {
		has, err := c.Cache.read(ctx, c.Tasks, other)
		if err != nil {
			return nil, err
		}
		usages := has.UsageOf(objects, time.Now())
		if slices.Max(usages) == ownership.Free {
			return nil, nil
		}
		if has.State.ConfiguredInModule(resourceType) {
			ours, theirs = orVariables(ours, c.Task), orVariables(theirs, other)
		}
		switch {
		case ours.DiffersFrom(theirs, defaults):
			return nil, nil
		case !c.MayWait, !ownership.ShouldWait(c.Task.Name, other.Name, usages), time.Now().After(giveUp):
			return usages, nil
		case !wait.Sleep(ctx, claimPoll):
			return nil, context.Cause(ctx)
		}
	}
}

func (c Checker) deviceOf(ctx context.Context, task config.Task, resourceType string) (ownership.Device, error) {
	locating, release, err := c.Tasks.Resolve(ctx, ownership.PlaceSettings(c.Tasks.ProvidersOf(task), resourceType))
	if err != nil {
		return nil, err
	}
	defer release()
	return ownership.DeviceOf(locating), nil
}

func orVariables(device ownership.Device, task config.Task) ownership.Device {
	if len(device) > 0 {
		return device
	}
	return ownership.DeviceInVariables(task)
}

func errInUse(other config.Task, o ownership.Object, usage ownership.Usage) *failure.Error {
	has := map[ownership.Usage]string{ownership.Creating: "may be creating", ownership.Claimed: "is about to take", ownership.Owned: "still has"}[usage]
	inUse := failure.New(failure.ObjectInUse, "task %q %s the %s %q, so it is not adopted", other.Name, has, o.Type, o.ImportID)
	inUse.Address = o.Address
	return inUse
}

// errUnreadable has a code of its own, since that of its cause would be taken for this task's trouble.
func errUnreadable(other config.Task, o ownership.Object, cause error) error {
	return failure.New(failure.BackendUnreachable, "the %s %q is not adopted, since it can't be told whether task %q has it", o.Type, o.ImportID, other.Name).
		With("%v", cause).Advise("Mend that task's state or secrets, or let this token read them.")
}
