package daemon

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
)

// Inspect plans the named tasks, or all if none is named, and changes nothing. It
// only reads the store, so it works beside a running daemon. With a file of
// inputs, it plans against those and an empty state, and does not use Consul.
func (a *App) Inspect(ctx context.Context, names []string, inputsFile string) ([]controller.Report, error) {
	ctx = a.stopWith(ctx)
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	cfg, records, recorded := *a.cfg, emptyStore(), controller.Recorded(nil)
	if inputsFile != "" {
		inputs, err := readInputs(inputsFile)
		if err != nil {
			return nil, &Error{Kind: BadSetup, Err: err}
		}
		cfg.Tasks, recorded = append(inputs.setTasks(a.cfg), cfg.Tasks...), inputs
	} else {
		if err := a.awaitConsul(ctx); err != nil {
			return nil, err
		}
		if records, err = a.scratchStore(ctx, terraform); err != nil {
			return nil, err
		}
	}
	c, err := a.scratchController(ctx, &cfg, terraform, records)
	if err != nil {
		return nil, err
	}
	return reportsOf(c.Inspect(ctx, names, recorded))
}
