package statefile

import (
	"encoding/json"
	"slices"
	"strings"
)

// ConfiguredInModule reports whether the provider of a type of resource has its block in a module, and not in the root.
func (s State) ConfiguredInModule(resourceType string) bool {
	type resource struct{ Type, Provider string }
	var file struct{ Resources []resource }
	_ = json.Unmarshal(s.Raw, &file) // it has been read before
	return slices.ContainsFunc(file.Resources, func(r resource) bool { return r.Type == resourceType && strings.HasPrefix(r.Provider, "module.") })
}
