package daemon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// RecordedInputs are the file of -inspect -inputs: a module's variables, for any task, or else those of each task.
type RecordedInputs struct {
	snapshot.Snapshot
	// Dependencies has the value of each output, by task. One that has a type and no value is sensitive, and is planned as unknown.
	Dependencies    map[string]map[string]json.RawMessage `json:"dependencies,omitempty"`
	DependencyTypes map[string]map[string]cty.Type        `json:"dependency_types,omitempty"`

	Tasks map[string]RecordedInputs `json:"tasks,omitempty"`
}

func recordedInputsOf(inputs controller.Inputs) RecordedInputs {
	r := RecordedInputs{Snapshot: inputs.Data, Dependencies: map[string]map[string]json.RawMessage{}, DependencyTypes: map[string]map[string]cty.Type{}}
	for task, outputs := range inputs.Dependencies {
		r.Dependencies[task], r.DependencyTypes[task] = map[string]json.RawMessage{}, map[string]cty.Type{}
		for name, output := range outputs {
			r.DependencyTypes[task][name] = output.Type
			if output.Type == cty.NilType {
				r.DependencyTypes[task][name] = cty.DynamicPseudoType
			}
			if !output.Sensitive {
				r.Dependencies[task][name] = output.Value
			}
		}
	}
	return r
}

// forTask returns what the file has for a task.
func (r RecordedInputs) forTask(task config.Task) (controller.Inputs, error) {
	if r.Tasks != nil {
		own, found := r.Tasks[task.Name]
		if former, was := r.Tasks[task.RenamedFrom]; !found && was {
			own, found = former, true
		}
		if !found {
			return controller.Inputs{}, failure.New(failure.InputInvalid, "the file of inputs has none for task %q", task.Name).
				Advise("Record them with `lockstep inputs`, or name the other tasks with -task.")
		}
		r = own
	}
	return controller.Inputs{Data: r.dataFor(task), Dependencies: r.outputs()}, nil
}

func (r RecordedInputs) outputs() workspace.Outputs {
	tasks := workspace.Outputs{}
	for task, values := range r.Dependencies {
		tasks[task] = map[string]state.OutputValue{}
		for name := range r.DependencyTypes[task] {
			tasks[task][name] = state.OutputValue{Unknown: json.RawMessage("true")}
		}
		for name, value := range values {
			output := state.OutputValue{Value: value}
			if kind := r.DependencyTypes[task][name]; kind != cty.DynamicPseudoType {
				output.Type = kind
			}
			tasks[task][name] = output
		}
	}
	return tasks
}

// setTasks gives each set a task for each service among the inputs that its regexp matches.
func (r RecordedInputs) setTasks(cfg *config.Config) (tasks []config.Task) {
	instances := slices.Collect(maps.Values(r.Services))
	for _, own := range r.Tasks {
		instances = slices.AppendSeq(instances, maps.Values(own.Services))
	}
	for _, set := range cfg.TaskSets {
		pattern, spellings := set.Pattern(), map[string]string{}
		for _, instance := range instances {
			if pattern.MatchString(instance.Name) && (instance.Kind == "" || set.TakesProxies()) {
				service := strings.ToLower(instance.Name)
				spellings[service] = max(spellings[service], instance.Name)
			}
		}
		for _, service := range slices.Sorted(maps.Values(spellings)) {
			task := cfg.TaskOf(set, service, true)
			_, missing := r.forTask(task) // the service may be only another task's
			_, isOwn := cfg.Task(task.Name)
			if missing == nil && !isOwn {
				tasks = append(tasks, task)
			}
		}
	}
	return tasks
}

// readInputs also takes the answer of GET /v1/tasks/NAME/inputs.
func readInputs(path string) (RecordedInputs, error) {
	var file struct {
		RecordedInputs
		Inputs    *RecordedInputs `json:"inputs"`
		RequestID string          `json:"request_id"`
	}
	text, err := config.ReadText(path)
	if err != nil {
		return RecordedInputs{}, fmt.Errorf("%s: %w", path, err)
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
		return RecordedInputs{}, fmt.Errorf("%s:%d: these are not a task's inputs: %w", path, 1+bytes.Count(text[:offset], []byte("\n")), err)
	}
	inputs := *cmp.Or(file.Inputs, &file.RecordedInputs)
	return inputs, inputs.complete()
}

// complete fills in what a file may leave out, since no value that a module gets is null, and checks the rest.
func (r RecordedInputs) complete() error {
	for key, i := range r.Services {
		i.Tags = append([]string{}, i.Tags...)
		i.Meta, i.NodeMeta, i.NodeTaggedAddresses, i.UserDefinedMeta = nonNil(i.Meta), nonNil(i.NodeMeta), nonNil(i.NodeTaggedAddresses), nonNil(i.UserDefinedMeta)
		r.Services[key] = i
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tasks)) {
		if err := r.Tasks[name].complete(); err != nil {
			return fmt.Errorf("task %q: %w", name, err)
		}
	}
	return r.Check()
}

// dataFor returns the variables that a task has a source for.
func (r RecordedInputs) dataFor(task config.Task) snapshot.Snapshot {
	data, c := snapshot.Snapshot{Services: nonNil(r.Services)}, task.Condition
	if task.Set != "" {
		data.Services = maps.Clone(data.Services)
		maps.DeleteFunc(data.Services, func(_ string, i snapshot.Instance) bool { return !strings.EqualFold(i.Name, task.Service) })
	}
	if c.CatalogServices != nil && c.UseAsModuleInput {
		data.Catalog = nonNil(r.Catalog)
	}
	if c.ConsulKV != nil && c.UseAsModuleInput || task.ModuleInput.ConsulKV != nil {
		data.KV = nonNil(r.KV)
	}
	if c.Nodes != nil && c.UseAsModuleInput || task.ModuleInput.Nodes != nil {
		data.Nodes = nonNil(r.Nodes)
	}
	if c.Intentions != nil && c.UseAsModuleInput || task.ModuleInput.Intentions != nil {
		data.Intentions = nonNil(r.Intentions)
	}
	return data
}

func nonNil[V any](entries map[string]V) map[string]V {
	if entries == nil {
		return map[string]V{}
	}
	return entries
}
