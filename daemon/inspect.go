package daemon

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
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
	return inspection, explainNames(err)
}

func (a *App) inspectRecorded(ctx context.Context, names []string, file string) (controller.Inspection, error) {
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return controller.Inspection{}, err
	}
	inputs, err := readInputs(file)
	if err != nil {
		return controller.Inspection{}, &Error{Kind: BadSetup, Err: err}
	}
	cfg := *a.cfg
	cfg.Tasks = append(inputs.setTasks(a.cfg), cfg.Tasks...)
	c, err := a.scratchController(ctx, &cfg, terraform, emptyStore())
	if err != nil {
		return controller.Inspection{}, err
	}
	inspection, err := c.Inspect(ctx, names, inputs.of)
	return inspection, explainNames(err)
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
