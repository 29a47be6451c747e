package driver

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/ownership"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// claimPatience is how long another task is given to drop a claim, or to end a create.
	claimPatience = 3 * time.Second
	claimPoll     = 100 * time.Millisecond
	// othersAtOnce bounds the reads of other tasks, each of which may be a Terraform process.
	othersAtOnce = 8
)

// claimant keeps a task from adopting an object that another task has.
type claimant struct {
	driver *Driver
	task   config.Task
	tasks  workspace.Tasks // nil if there are no others
	ledger *ledger         // nil for a preview, which claims nothing
}

// claim fails with object_in_use if another task has any object that the importer has found.
// Otherwise all that it has sought are the task's for as long as its journal is open.
func (c claimant) claim(ctx context.Context, im *importer, plan *savedPlan, out *workspace.Result) error {
	if c.tasks == nil || plan == nil {
		return nil
	}
	existing, claims := sought(im, plan)
	if c.ledger != nil {
		c.ledger.Journal.Claims = sorted.Set(c.ledger.Journal.Claims, claims)
		if len(existing) > 0 { // or else the apply saves them
			if err := c.ledger.save(ctx); err != nil {
				return err
			}
		}
	}
	if len(existing) == 0 {
		return nil
	}
	others := slices.DeleteFunc(c.tasks.All(), func(t config.Task) bool { return t.Name == c.task.Name || t.Name == c.task.RenamedFrom })
	if len(others) == 0 {
		return nil
	}
	inUse := map[string]*failure.Error{}
	for _, objects := range existing {
		if err := c.askOthers(ctx, others, objects, inUse); err != nil {
			return err
		}
	}
	if len(inUse) == 0 {
		c.oweRead(im.found)
		return nil
	}
	out.Failure.Addresses = slices.Sorted(maps.Keys(inUse))
	first := inUse[out.Failure.Addresses[0]]
	if len(inUse) > 1 {
		return first.With("other tasks have %d more of its objects", len(inUse)-1)
	}
	return first
}

// oweRead is for imports that no other task has now. One may have let go, by a destroy, since they were read.
func (c claimant) oweRead(imports []recovery.Import) {
	if c.ledger == nil {
		return
	}
	owed := &c.ledger.FollowUp
	for _, i := range imports {
		owed.Adopted = append(owed.Adopted, i.Address)
	}
	owed.Adopted = sorted.Set(owed.Adopted)
}

// sought returns by type the objects that exist, and the claims to all. One that a rule has
// found and can't import counts too: a device may take its create for the one that it has.
func sought(im *importer, plan *savedPlan) (existing map[string][]ownership.Object, claims []string) {
	existing, imported := map[string][]ownership.Object{}, map[string]map[string]any{}
	for _, change := range plan.changes {
		if change.Imports {
			imported[change.Address] = change.Before
		}
	}
	for _, i := range slices.Concat(im.found, im.missed) {
		o := ownership.Object{Address: i.Address, Type: i.Type, ImportID: i.ID, Rule: im.seeker.Rules[i.Type], Attributes: imported[i.Address]}
		claims = append(claims, o.Claims()...)
		if mayExist(i) {
			existing[i.Type] = append(existing[i.Type], o)
		}
	}
	return existing, claims
}

func mayExist(i recovery.Import) bool { return !i.Absent && (i.Refusal == "" || i.ByRule) }

// askOthers adds to inUse, by address, those of some objects of one type that another task has.
func (c claimant) askOthers(ctx context.Context, others []config.Task, objects []ownership.Object, inUse map[string]*failure.Error) error {
	ours, err := c.deviceOf(ctx, c.task, objects[0].Type)
	if err != nil {
		return err
	}
	defaults := ownership.DeviceInEnvironment(os.Environ())
	type answer struct {
		holds []ownership.Hold
		err   error
	}
	answers := wait.Map(others, othersAtOnce, func(other config.Task) (a answer) {
		a.holds, a.err = c.ask(ctx, other, ours, defaults, objects)
		return a
	})
	for n, a := range answers {
		if a.err != nil {
			return errUnreadable(others[n], objects[0], a.err)
		}
		for i, hold := range a.holds {
			if o := objects[i]; hold != ownership.Free && (inUse[o.Address] == nil || hold == ownership.Owned) {
				inUse[o.Address] = errInUse(others[n], o, hold)
			}
		}
	}
	return nil
}

// ask returns another task's hold on each object, or nothing if that is on another device.
func (c claimant) ask(ctx context.Context, other config.Task, ours, defaults ownership.Device, objects []ownership.Object) ([]ownership.Hold, error) {
	resourceType := objects[0].Type
	theirs, err := c.deviceOf(ctx, other, resourceType)
	if err != nil || ours.IsApartFrom(theirs, defaults) && len(ours) > 0 && len(theirs) > 0 {
		return nil, err
	}
	for giveUp := time.Now().Add(claimPatience); ; {
		has, err := c.driver.holdings.of(ctx, c.driver, c.tasks, other)
		if err != nil {
			return nil, err
		}
		holds := has.Holds(objects, time.Now())
		if slices.Max(holds) == ownership.Free {
			return nil, nil
		}
		if has.State.ConfiguredInModule(resourceType) {
			ours, theirs = orVariables(ours, c.task), orVariables(theirs, other)
		}
		switch {
		case ours.IsApartFrom(theirs, defaults):
			return nil, nil
		case c.ledger == nil, !ownership.IsWorthAWait(c.task.Name, other.Name, holds), time.Now().After(giveUp):
			return holds, nil
		case !wait.Sleep(ctx, claimPoll):
			return nil, context.Cause(ctx)
		}
	}
}

func (c claimant) deviceOf(ctx context.Context, task config.Task, resourceType string) (ownership.Device, error) {
	locating, release, err := c.tasks.Resolve(ctx, ownership.Locating(c.tasks.ProvidersOf(task), resourceType))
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

func errInUse(other config.Task, o ownership.Object, hold ownership.Hold) *failure.Error {
	has := map[ownership.Hold]string{ownership.Creating: "may be creating", ownership.Claimed: "is about to take", ownership.Owned: "still has"}[hold]
	inUse := failure.New(failure.ObjectInUse, "task %q %s the %s %q, so it is not adopted", other.Name, has, o.Type, o.ImportID)
	inUse.Address = o.Address
	return inUse
}

// errUnreadable has a code of its own, since that of its cause would be taken for this task's trouble.
func errUnreadable(other config.Task, o ownership.Object, cause error) error {
	return failure.New(failure.BackendUnreachable, "the %s %q is not adopted, since it can't be told whether task %q has it", o.Type, o.ImportID, other.Name).
		With("%v", cause).Advise("Mend that task's state or secrets, or let this token read them.")
}

func (w *Workspace) claimant() claimant {
	return claimant{driver: w.driver, task: w.task, tasks: w.tasks, ledger: w.ledger}
}
