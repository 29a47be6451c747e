package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
)

// surroundings gathers a task's circumstances. Its worker and its job both use it.
type surroundings struct{ pauses *pauses }

// now returns them as far as they are known here.
func (s *surroundings) now(task config.Task) machine.Circumstances {
	return machine.Circumstances{Pauses: s.pauses.of(task)}
}

// fresh first asks Consul, for a job that is about to act on them.
func (s *surroundings) fresh(ctx context.Context, task config.Task) (machine.Circumstances, error) {
	err := s.pauses.read(ctx)
	return s.now(task), err
}
