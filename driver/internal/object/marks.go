package object

import (
	"encoding/json"
	"maps"
	"slices"
)

// A plan says which parts of a value are unknown, and which are sensitive, in a second value: its marks.
// That is true for the whole value, or else has the value's shape.

// HasMark reports whether any part of a value is marked.
func HasMark(marks any) bool {
	switch marks := marks.(type) {
	case []any:
		return slices.ContainsFunc(marks, HasMark)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(marks)), HasMark)
	}
	return marks == true
}

// MarkedLeaves returns the texts and numbers of a value that its marks cover.
func MarkedLeaves(value, marks any) (leaves []string) {
	all, _ := marks.(bool)
	switch value := value.(type) {
	case map[string]any:
		byName, _ := marks.(map[string]any)
		for name, inner := range value {
			if !all {
				marks = byName[name]
			}
			leaves = append(leaves, MarkedLeaves(inner, marks)...)
		}
	case []any:
		byIndex, _ := marks.([]any)
		for i, inner := range value {
			if all {
				leaves = append(leaves, MarkedLeaves(inner, true)...)
			} else if i < len(byIndex) {
				leaves = append(leaves, MarkedLeaves(inner, byIndex[i])...)
			}
		}
	case string:
		if all {
			return []string{value}
		}
	case json.Number:
		if all {
			return []string{value.String()}
		}
	}
	return leaves
}
