package statefile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// markedPath leads to a value that Terraform has marked as sensitive.
type markedPath []struct {
	Value any // an attribute's name, or an index as {"value": …, "type": …}
}

func (p markedPath) attribute() (name string) {
	if len(p) > 0 {
		name, _ = p[0].Value.(string)
	}
	return name
}

// withMarks adds to a list of marked paths those attributes that it does not lead into.
func withMarks(list json.RawMessage, attributes []string) json.RawMessage {
	var marked []markedPath
	paths := []json.RawMessage{}
	if len(list) > 0 && (json.Unmarshal(list, &marked) != nil || json.Unmarshal(list, &paths) != nil) {
		return list // Terraform will say what is wrong with it
	}
	for _, name := range attributes {
		if !slices.ContainsFunc(marked, func(p markedPath) bool { return p.attribute() == name }) {
			paths = append(paths, fmt.Appendf(nil, `[{"type":"get_attr","value":%q}]`, name))
		}
	}
	list, _ = json.Marshal(paths) // they are JSON
	return list
}

// Marks returns what the state's objects and data sources have marked as sensitive: the attributes, as BLOCK.NAME, and their texts.
func (s State) Marks() (attributes map[string]bool, secrets []string) {
	var file struct {
		Resources []struct {
			Module, Mode, Type, Name string
			Instances                []struct {
				Attributes any
				Marked     []markedPath `json:"sensitive_attributes"`
			}
		}
	}
	_ = json.Unmarshal(s.Raw, &file) // one that does not exist has none
	attributes = map[string]bool{}
	for _, r := range file.Resources {
		block := ParseAddress(Address{Module: r.Module, Type: r.Type, Name: r.Name}.resource()).Block
		if r.Mode == "data" {
			own := r.Type + "." + r.Name
			block = strings.TrimSuffix(block, own) + "data." + own
		}
		for _, instance := range r.Instances {
			for _, path := range instance.Marked {
				attributes[block+"."+path.attribute()], secrets = true, append(secrets, object.MarkedLeaves(path.valueIn(instance.Attributes), true)...)
			}
		}
	}
	return attributes, sorted.Set(secrets)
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
