package config

import (
	"cmp"
	"strings"
)

// Configures reports whether the block is for the provider at an address, such
// as registry.terraform.io/hashicorp/aws. It needs what ProvidersOf fills in.
func (p Provider) Configures(address string) bool {
	source := strings.ToLower(p.Required.Source)
	if !strings.Contains(source, "/") {
		source = "hashicorp/" + cmp.Or(source, p.Name)
	}
	return strings.HasSuffix("/"+address, "/"+source)
}
