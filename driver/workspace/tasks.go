package workspace

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
)

// Tasks are all that there are, of any origin, enabled or not. They are asked for only once an import has found an object.
type Tasks interface {
	All() []config.Task
	// ProvidersOf leaves their templates as they are.
	ProvidersOf(config.Task) []config.Provider
	// Resolve fills in templates. Their secrets are good until release is called.
	Resolve(context.Context, []config.Provider) (resolved []config.Provider, release func(), err error)
}
