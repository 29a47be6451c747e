//go:build full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestRealProvidersLeaveTheSameStateHostedOrNot(t *testing.T) {
	t.Parallel()
	for _, p := range realProviders {
		for _, engine := range testenv.Engines(p.engines...) {
			t.Run(p.name+"/"+engine, func(t *testing.T) { p.compareStates(t, engine) })
		}
	}
}
