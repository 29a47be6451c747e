package state

import (
	"context"
	"strings"
)

// A run in progress is stored now and then, so that a crash does not erase it. SaveRun ends that.

func openKey(task, id string) string { return taskKey(task) + "open/" + id }

// intendedSuffix follows an openKey, and is deleted with it.
const intendedSuffix = "/intended"

// SaveOpenRun stores a run as far as it has got, the first of the moves that it is making, and its output unless that is nil.
func (s *Store) SaveOpenRun(ctx context.Context, run Run, intended Moves, output []byte) error {
	writes := append([]write{{openKey(run.Task, run.ID), encodeToFit(run)}}, outputWrites(run, output)...)
	if len(intended.Instances) > 0 {
		intended.Instances, intended.Interrupted = intended.Instances[:min(len(intended.Instances), movesPerRecord)], true
		writes = append(writes, write{openKey(run.Task, run.ID) + intendedSuffix, encode(intended)})
	}
	return s.db.commit(ctx, writes)
}

// CloseOpenRuns puts into a task's history the runs that its last owner never ended, each as end leaves it.
func (s *Store) CloseOpenRuns(ctx context.Context, task string, end func(*Run)) error {
	keys, err := s.db.keys(ctx, openKey(task, ""))
	if err != nil || len(keys) == 0 {
		return err
	}
	var writes []write
	for _, key := range keys {
		value, err := s.db.get(ctx, key)
		if err != nil {
			return err
		}
		if strings.HasSuffix(key, intendedSuffix) {
			writes = append(writes, write{newMovesKey(), value})
		} else if run, err := decode[Run](value); err == nil {
			run.Task = task
			end(&run)
			writes = append(writes, write{runKey(task, run.ID), encodeToFit(run)})
		}
	}
	return s.db.commit(ctx, append(writes, write{key: openKey(task, "")}))
}
