package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// OutputsReader gives the outputs of each of a task's dependencies, sensitive ones too.
type OutputsReader = func(context.Context) (workspace.Outputs, error)

// Dependencies returns the reader of the outputs of a task's dependencies.
func (c *Controller) Dependencies(task config.Task) OutputsReader {
	return func(ctx context.Context) (outputs workspace.Outputs, err error) {
		outputs = workspace.Outputs{}
		for _, name := range task.DependsOn {
			if outputs[name], err = c.outputsOfDependency(ctx, name); err != nil {
				return nil, err
			}
		}
		return outputs, nil
	}
}

func (c *Controller) outputsOfDependency(ctx context.Context, name string) (map[string]state.OutputValue, error) {
	dependency, err := c.defined(name)
	if err != nil {
		return nil, failure.New(failure.ModuleInvalid, "the task depends on another: %v", err)
	}
	return c.outputs(ctx, dependency)
}

// outputs resolves only the providers with a task_env, which may hold the backend's credentials or the state's key.
func (c *Controller) outputs(ctx context.Context, task config.Task) (map[string]state.OutputValue, error) {
	var environments []config.Provider
	for _, provider := range c.Config().ProvidersOf(task) {
		provider.Args = nil
		if len(provider.TaskEnv) > 0 {
			environments = append(environments, provider)
		}
	}
	environments, use, err := c.options.Secrets.Resolve(ctx, environments)
	if err != nil {
		return nil, err
	}
	defer use.Release()
	return c.options.Driver.Outputs(ctx, task, environments)
}

// Outputs returns the outputs of a task's module, as its state has them. A sensitive one has no value.
func (c *Controller) Outputs(ctx context.Context, name string) (map[string]state.OutputValue, error) {
	task, err := c.defined(name)
	if err != nil {
		return nil, err
	}
	outputs, err := c.outputs(ctx, task)
	for name, output := range outputs {
		// A module may pass on a secret that Terraform does not know for one.
		if text := string(output.Value); output.Sensitive || c.options.Redactor.String(text) != text {
			outputs[name] = state.OutputValue{Sensitive: true}
		}
	}
	return outputs, err
}
