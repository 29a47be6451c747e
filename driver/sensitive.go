package driver

import (
	"bytes"
	"encoding/json"
	"slices"
)

// This file finds the values that Terraform has marked as sensitive.

// decodeExactly keeps numbers as they are written. It gives nil for what is not JSON.
func decodeExactly(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// sensitiveLeaves returns the texts and numbers of a value that marks covers. That is true for all of it, or has its shape.
func sensitiveLeaves(value, marks any) (leaves []string) {
	all, _ := marks.(bool)
	switch value := value.(type) {
	case map[string]any:
		byName, _ := marks.(map[string]any)
		for name, inner := range value {
			if !all {
				marks = byName[name]
			}
			leaves = append(leaves, sensitiveLeaves(inner, marks)...)
		}
	case []any:
		byIndex, _ := marks.([]any)
		for i, inner := range value {
			if all {
				leaves = append(leaves, sensitiveLeaves(inner, true)...)
			} else if i < len(byIndex) {
				leaves = append(leaves, sensitiveLeaves(inner, byIndex[i])...)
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

// secretsOf returns the sensitive values in a plan's JSON.
func secretsOf(plan []byte) (secrets []string) {
	var shown struct {
		Resources []struct {
			Change struct {
				Before, After   json.RawMessage
				BeforeSensitive any `json:"before_sensitive"`
				AfterSensitive  any `json:"after_sensitive"`
			}
		} `json:"resource_changes"`
	}
	_ = json.Unmarshal(plan, &shown) // it has been read before
	for _, resource := range shown.Resources {
		c := resource.Change
		secrets = append(secrets, sensitiveLeaves(decodeExactly(c.Before), c.BeforeSensitive)...)
		secrets = append(secrets, sensitiveLeaves(decodeExactly(c.After), c.AfterSensitive)...)
	}
	slices.Sort(secrets)
	return slices.Compact(secrets)
}
