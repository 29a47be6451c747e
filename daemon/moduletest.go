package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/moduletest"
)

// ModuleTest is a test of the module in a folder. It needs no configuration.
type ModuleTest struct {
	Dir           string
	Engine        string // may be empty
	VariableFiles []string
	InputsFile    string // may be empty
}

// Run reads the test's files, and runs it.
func (t ModuleTest) Run(ctx context.Context) (moduletest.Report, error) {
	options, err := t.options()
	if err != nil {
		return moduletest.Report{}, badSetup(err)
	}
	report, err := moduletest.Run(ctx, options)
	switch {
	case err != nil && ctx.Err() != nil:
		return report, &Error{Kind: Interrupted, Err: fmt.Errorf("the test was interrupted: %w", context.Cause(ctx))}
	case errors.Is(err, driver.ErrEngine):
		return report, &Error{Kind: NoEngine, Err: err}
	}
	return report, err
}

func (t ModuleTest) options() (o moduletest.Options, err error) {
	o.Dir, o.Engine = t.Dir, t.Engine
	if cache, err := os.UserCacheDir(); err == nil {
		o.CacheDir = filepath.Join(cache, "lockstep")
	}
	if o.Task, err = config.TaskWithVariables(t.VariableFiles); err != nil || t.InputsFile == "" {
		return o, err
	}
	inputs, err := readInputs(t.InputsFile)
	if err != nil {
		return o, err
	}
	if len(inputs.Tasks) > 1 {
		return o, fmt.Errorf("%s has the inputs of %d tasks; record those of one with `lockstep inputs -task NAME`", t.InputsFile, len(inputs.Tasks))
	}
	for _, only := range inputs.Tasks {
		inputs = only
	}
	o.Inputs, o.Dependencies = inputs.Snapshot, inputs.outputs()
	return o, nil
}
