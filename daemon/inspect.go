package daemon

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Inspect plans the named tasks, or all if none is named, and changes nothing. It
// only reads the store, so it works beside a running daemon. With a file of
// inputs, it plans against those and an empty state, and does not use Consul.
func (a *App) Inspect(ctx context.Context, names []string, inputsFile string) (controller.Inspection, error) {
	ctx = a.stopWith(ctx)
	if inputsFile != "" {
		return a.inspectRecorded(ctx, names, inputsFile)
	}
	c, err := a.scratchWithConsul(ctx)
	if err != nil {
		return controller.Inspection{}, err
	}
	inspection, err := c.Inspect(ctx, names, nil)
	return inspection, withNoSuchTaskKind(err)
}

func (a *App) inspectRecorded(ctx context.Context, names []string, file string) (controller.Inspection, error) {
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return controller.Inspection{}, err
	}
	inputs, err := readInputs(file)
	if err != nil {
		return controller.Inspection{}, badSetup(err)
	}
	cfg := *a.cfg
	cfg.Tasks = append(inputs.setTasks(a.cfg), cfg.Tasks...)
	c, err := a.scratchController(ctx, &cfg, terraform, emptyStore())
	if err != nil {
		return controller.Inspection{}, err
	}
	inspection, err := c.Inspect(ctx, names, inputs.forTask)
	return inspection, withNoSuchTaskKind(err)
}

// scratchWithConsul returns a controller with the tasks and records that -once would find, which changes nothing.
func (a *App) scratchWithConsul(ctx context.Context) (*controller.Controller, error) {
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	if err := a.awaitConsul(ctx); err != nil {
		return nil, err
	}
	records, err := a.scratchStore(ctx, terraform)
	if err != nil {
		return nil, err
	}
	return a.scratchController(ctx, a.cfg, terraform, records)
}

// Inputs reads the inputs of the named tasks and sets, or of all, and changes nothing. It works with or without a daemon.
func (a *App) Inputs(ctx context.Context, names []string) (RecordedInputs, error) {
	ctx = a.stopWith(ctx)
	c, err := a.scratchWithConsul(ctx)
	if err != nil {
		return RecordedInputs{}, err
	}
	all, err := c.Record(ctx, names)
	if err != nil {
		return RecordedInputs{}, withNoSuchTaskKind(err)
	}
	if len(names) == 1 && len(all) == 1 {
		if inputs, isTask := all[names[0]]; isTask {
			return recordedInputsOf(inputs), nil
		}
	}
	file := RecordedInputs{Snapshot: snapshot.Snapshot{Services: map[string]snapshot.Instance{}}, Tasks: map[string]RecordedInputs{}}
	for name, inputs := range all {
		file.Tasks[name] = recordedInputsOf(inputs)
	}
	return file, nil
}
