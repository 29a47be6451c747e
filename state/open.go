package state

import "context"

// A run in progress is stored now and then, so that a crash does not erase it. SaveRun ends that.

func openKey(task, id string) string { return taskKey(task) + "open/" + id }

// SaveOpenRun stores a run as far as it has got, and its output unless that is nil.
func (s *Store) SaveOpenRun(ctx context.Context, run Run, output []byte) error {
	return s.db.commit(ctx, append([]write{{openKey(run.Task, run.ID), encodeToFit(run)}}, outputWrites(run, output)...))
}

// CloseOpenRuns puts into a task's history the runs that its last owner never ended, each as end leaves it.
func (s *Store) CloseOpenRuns(ctx context.Context, task string, end func(*Run)) error {
	values, err := s.db.list(ctx, openKey(task, ""))
	if err != nil || len(values) == 0 {
		return err
	}
	var writes []write
	for _, value := range values {
		if run, err := decode[Run](value); err == nil {
			run.Task = task
			end(&run)
			writes = append(writes, write{runKey(task, run.ID), encodeToFit(run)})
		}
	}
	return s.db.commit(ctx, append(writes, write{key: openKey(task, "")}))
}
