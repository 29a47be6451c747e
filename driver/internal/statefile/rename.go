package statefile

import (
	"bytes"
	"encoding/json"
	"iter"
)

// WithModule returns the state with its top module renamed. No attribute is touched.
func (s State) WithModule(from, to string) (State, error) {
	var file map[string]any
	decoder := json.NewDecoder(bytes.NewReader(s.Raw))
	decoder.UseNumber()
	if err := decoder.Decode(&file); err != nil {
		return State{}, err
	}
	rename := func(address any) any {
		if text, isText := address.(string); isText {
			return InModule(text, from, to)
		}
		return address
	}
	for resource := range objectsIn(file["resources"]) {
		for _, field := range []string{"module", "provider"} {
			if address, has := resource[field]; has {
				resource[field] = rename(address)
			}
		}
		for instance := range objectsIn(resource["instances"]) {
			dependencies, _ := instance["dependencies"].([]any)
			for i, address := range dependencies {
				dependencies[i] = rename(address)
			}
		}
	}
	delete(file, "check_results") // the next apply makes them again
	return fromFields(file)
}

func objectsIn(list any) iter.Seq[map[string]any] {
	return func(yield func(map[string]any) bool) {
		items, _ := list.([]any)
		for _, item := range items {
			if object, isObject := item.(map[string]any); isObject && !yield(object) {
				return
			}
		}
	}
}
