package statefile

import (
	"encoding/json"
	"slices"
)

// markedPath leads to a value that Terraform has marked as sensitive.
type markedPath []struct {
	Value any // an attribute's name, or an index as {"value": …, "type": …}
}

// Secrets returns the texts that the state's objects and data sources have marked as sensitive.
func (s State) Secrets() (secrets []string) {
	var file struct {
		Resources []struct {
			Instances []struct {
				Attributes any
				Marked     []markedPath `json:"sensitive_attributes"`
			}
		}
	}
	_ = json.Unmarshal(s.Raw, &file) // one that does not exist has none
	for _, r := range file.Resources {
		for _, instance := range r.Instances {
			for _, path := range instance.Marked {
				secrets = appendTexts(secrets, path.valueIn(instance.Attributes))
			}
		}
	}
	slices.Sort(secrets)
	return slices.Compact(secrets)
}

// valueIn stops at a step that leads nowhere, as one into a dynamic value does, and returns all that is there.
func (p markedPath) valueIn(value any) any {
	for _, step := range p {
		key := step.Value
		if index, typed := key.(map[string]any); typed {
			key = index["value"]
		}
		byName, _ := value.(map[string]any)
		list, _ := value.([]any)
		name, _ := key.(string)
		if inner, found := byName[name]; found {
			value = inner
		} else if i, isIndex := key.(float64); isIndex && i >= 0 && i < float64(len(list)) {
			value = list[int(i)]
		} else {
			break
		}
	}
	return value
}

func appendTexts(texts []string, value any) []string {
	switch value := value.(type) {
	case string:
		return append(texts, value)
	case []any:
		for _, inner := range value {
			texts = appendTexts(texts, inner)
		}
	case map[string]any:
		for _, inner := range value {
			texts = appendTexts(texts, inner)
		}
	}
	return texts
}
