package daemon

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// recordedInputs are a module's variables, as GET /v1/tasks/NAME/inputs gives them.
type recordedInputs struct {
	snapshot.Snapshot
	Dependencies map[string]map[string]json.RawMessage `json:"dependencies"` // the value of each output, by task
}

func (r recordedInputs) Outputs(context.Context) (map[string]map[string]state.OutputValue, error) {
	tasks := map[string]map[string]state.OutputValue{}
	for task, values := range r.Dependencies {
		tasks[task] = map[string]state.OutputValue{}
		for name, value := range values {
			tasks[task][name] = state.OutputValue{Value: value}
		}
	}
	return tasks, nil
}

// setTasks gives each set a task for each service among the inputs that its regexp matches.
func (r recordedInputs) setTasks(cfg *config.Config) (tasks []config.Task) {
	for _, set := range cfg.TaskSets {
		pattern, spellings := set.Pattern(), map[string]string{}
		for _, instance := range r.Services {
			if pattern.MatchString(instance.Name) && (instance.Kind == "" || set.TakesProxies()) {
				service := strings.ToLower(instance.Name)
				spellings[service] = max(spellings[service], instance.Name)
			}
		}
		for _, service := range slices.Sorted(maps.Values(spellings)) {
			tasks = append(tasks, cfg.TaskOf(set, service, true))
		}
	}
	return tasks
}

// readInputs takes that answer whole, or only what it has under "inputs".
func readInputs(path string) (recordedInputs, error) {
	var file struct {
		recordedInputs
		Inputs    *recordedInputs `json:"inputs"`
		RequestID string          `json:"request_id"`
	}
	text, err := config.ReadText(path)
	if err != nil {
		return recordedInputs{}, fmt.Errorf("%s: %w", path, err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		offset := decoder.InputOffset()
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			offset = syntax.Offset
		} else if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			offset = mistyped.Offset
		}
		return recordedInputs{}, fmt.Errorf("%s:%d: these are not a task's inputs: %w", path, 1+bytes.Count(text[:offset], []byte("\n")), err)
	}
	inputs := *cmp.Or(file.Inputs, &file.recordedInputs)
	for key, i := range inputs.Services { // no value that a module gets is null
		i.Tags = append([]string{}, i.Tags...)
		i.Meta, i.NodeMeta, i.NodeTaggedAddresses, i.UserDefinedMeta = filled(i.Meta), filled(i.NodeMeta), filled(i.NodeTaggedAddresses), filled(i.UserDefinedMeta)
		inputs.Services[key] = i
	}
	return inputs, inputs.Check()
}

// For returns the variables that a task has a source for.
func (r recordedInputs) For(task config.Task) snapshot.Snapshot {
	data, c := snapshot.Snapshot{Services: filled(r.Services)}, task.Condition
	if task.Set != "" {
		data.Services = maps.Clone(data.Services)
		maps.DeleteFunc(data.Services, func(_ string, i snapshot.Instance) bool { return !strings.EqualFold(i.Name, task.Service) })
	}
	if c.CatalogServices != nil && c.UseAsModuleInput {
		data.Catalog = filled(r.Catalog)
	}
	if c.ConsulKV != nil && c.UseAsModuleInput || task.ModuleInput.ConsulKV != nil {
		data.KV = filled(r.KV)
	}
	if c.Nodes != nil && c.UseAsModuleInput || task.ModuleInput.Nodes != nil {
		data.Nodes = filled(r.Nodes)
	}
	if c.Intentions != nil && c.UseAsModuleInput || task.ModuleInput.Intentions != nil {
		data.Intentions = filled(r.Intentions)
	}
	return data
}

func filled[V any](entries map[string]V) map[string]V {
	if entries == nil {
		return map[string]V{}
	}
	return entries
}
