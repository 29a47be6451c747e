package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Inputs are what a task's module is given.
type Inputs struct {
	Data         snapshot.Snapshot
	Dependencies workspace.Outputs
}

// Recorded gives the tasks' inputs from a file, in the place of Consul and of the states.
type Recorded func(config.Task) (Inputs, error)

// Inputs returns the data that a task's module would be given now, with any secret masked.
func (c *Controller) Inputs(ctx context.Context, name string) (snapshot.Snapshot, error) {
	task, err := c.defined(name)
	if err != nil {
		return snapshot.Snapshot{}, err
	}
	data, err := c.dataNow(ctx, task, nil)
	return c.maskedKeys(task, data), err
}

// dataNow returns the data of a run with no other task to keep it back. With a baseline, that is checked as a run's is.
func (c *Controller) dataNow(ctx context.Context, task config.Task, baseline *snapshot.Summary) (snapshot.Snapshot, error) {
	seen, err := c.readNow(ctx, task, baseline)
	if err != nil {
		return snapshot.Snapshot{}, err
	}
	params, err := c.previewParams(ctx, task, PreviewOptions{})
	if err != nil {
		return snapshot.Snapshot{}, err
	}
	return *roster.Decide(time.Now(), params.Definition, params.Memory, seen, roster.Constraints{}, params.Roster).Data, nil
}

func (c *Controller) readNow(ctx context.Context, task config.Task, baseline *snapshot.Summary) (roster.Seen, error) {
	reading, err := c.options.Watcher.Once(ctx, task, baseline)
	if err != nil {
		return roster.Seen{}, err
	}
	return roster.SeenIn(realReading{Reading: reading}).WithData()
}

// maskedKeys hides the keys' values if the module marks them as sensitive, and any that a provider's template reads too.
func (c *Controller) maskedKeys(task config.Task, data snapshot.Snapshot) snapshot.Snapshot {
	allSecret := driver.HasSensitiveKeys(c.Config(), task)
	data.KV = maps.Clone(data.KV)
	for key, value := range data.KV {
		if allSecret {
			data.KV[key] = redact.Mask
			continue
		}
		data.KV[key] = c.options.Redactor.String(value)
	}
	return data
}

// Record returns the inputs of some tasks or sets, or of all, by task. It needs Options.Scratch. It has
// only the outputs of dependencies that are not among them, since a preview plans the others, and no sensitive value.
func (c *Controller) Record(ctx context.Context, names []string) (map[string]Inputs, error) {
	defer c.sets.close()
	if err := c.findTasks(ctx); err != nil {
		return nil, err
	}
	workers, err := c.selectWorkers(names)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	recorded := map[string]Inputs{}
	failures := wait.Map(slices.Sorted(maps.Keys(workers)), Parallelism(c.Config()), func(name string) error {
		task := workers[name].task()
		inputs, err := c.record(ctx, task, slices.DeleteFunc(slices.Clone(task.DependsOn), func(other string) bool { return workers[other] != nil }))
		if err != nil {
			return c.options.Redactor.Error(failure.From(err, failure.HostError).With("while reading the inputs of task %q", name).ForTask(name))
		}
		mu.Lock()
		defer mu.Unlock()
		recorded[name] = inputs
		return nil
	})
	for name, inputs := range recorded { // only now are all the tasks' secrets known
		inputs.Data = c.maskedKeys(workers[name].task(), inputs.Data)
		recorded[name] = inputs
	}
	return recorded, cmp.Or(failures...)
}

func (c *Controller) record(ctx context.Context, task config.Task, dependencies []string) (Inputs, error) {
	data, err := c.dataNow(ctx, task, &snapshot.Summary{})
	if err != nil {
		return Inputs{}, err
	}
	if len(data.KV) > 0 { // so that the providers' secrets are known, and masked
		_, use, err := c.options.Secrets.Resolve(ctx, c.Config().ProvidersOf(task))
		if err != nil {
			return Inputs{}, err
		}
		use.Release()
	}
	inputs := Inputs{Data: data, Dependencies: workspace.Outputs{}}
	for _, name := range dependencies {
		if inputs.Dependencies[name], err = c.Outputs(ctx, name); err != nil {
			return Inputs{}, err
		}
	}
	return inputs, nil
}
