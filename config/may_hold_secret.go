package config

import (
	"slices"
	"strings"
)

// MayHoldSecret reports whether a task in the API's form has any part in which a secret
// could stand: a variable, a command, or a module's source that is more than a path or a name.
// It goes by the place, since neither a name nor a value shows that something is no secret.
func MayHoldSecret(task []byte) bool {
	root := newReport().parseJSON("", task)
	if root == nil || root.kind != objectNode {
		return true
	}
	return slices.ContainsFunc(root.fields, func(f field) (found bool) {
		f.value.walk("", func(name string, scalar *node) {
			switch {
			case sameName(f.name, "variables"), sameName(f.name, "secret_values"), sameName(f.name, "after_apply"),
				sameName(f.name, "guard") && sameName(name, "command"):
				found = true
			case sameName(f.name, "module"), sameName(f.name, "source"):
				found = found || strings.ContainsAny(scalar.text, ":@?")
			}
		})
		return found
	})
}
