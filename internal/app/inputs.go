package app

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// recordedInputs are a module's variables, as GET /v1/tasks/NAME/inputs gives them.
type recordedInputs struct{ snapshot.Snapshot }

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
	if c.CatalogServices != nil && c.UseAsModuleInput {
		data.Catalog = filled(r.Catalog)
	}
	if c.ConsulKV != nil && c.UseAsModuleInput || task.ModuleInput.ConsulKV != nil {
		data.KV = filled(r.KV)
	}
	return data
}

func filled[V any](entries map[string]V) map[string]V {
	if entries == nil {
		return map[string]V{}
	}
	return entries
}
