package store

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// This file stores a run while it is in progress, so that a crash does not erase it.

// OutputPart is what is new of the output of a run in progress. One with no text changes nothing.
type OutputPart struct {
	Number int // from 1 on, it is added to the lower ones; 0 replaces them all
	Text   []byte
}

// Past either of these, the next OutputPart must have the whole output.
const (
	MaxOutputParts = 300
	MaxAddedOutput = 256 << 10
)

func (p OutputPart) writes(run state.Run) []kv.Pair {
	if p.Number == 0 || len(p.Text) == 0 {
		return putOutput(run, p.Text)
	}
	const afterTheWhole = 1000
	return []kv.Pair{kv.Put(logs.key(run.Task, run.ID, fmt.Sprint(afterTheWhole+p.Number)), p.Text)}
}

// SaveOpenRun stores a run as far as it has got, with the first of the moves that it is making. SaveRun ends that.
func (s *Store) SaveOpenRun(ctx context.Context, run state.Run, making state.Moves, output OutputPart) error {
	writes := append([]kv.Pair{putRun(openRuns, run)}, output.writes(run)...)
	if len(making.Instances) > 0 {
		making.Instances, making.Interrupted = making.Instances[:min(len(making.Instances), movesPerRecord)], true
		writes = append(writes, kv.Put(intended.key(run.Task, run.ID), making))
	}
	return s.db.Commit(ctx, writes...)
}

// OpenRun returns a run as SaveOpenRun has left it.
func (s *Store) OpenRun(ctx context.Context, task, id string) (state.Run, error) {
	if uuid.Validate(id) != nil {
		return state.Run{}, ErrNotFound
	}
	run, err := kv.Load[state.Run](ctx, s.db, openRuns.key(task, id))
	if err == nil && run.ID == "" {
		err = ErrNotFound
	}
	return run, err
}

// CloseOpenRuns puts into a task's history the runs that its last owner never ended.
// end edits each run, and returns the last lines of its output.
func (s *Store) CloseOpenRuns(ctx context.Context, task string, end func(*state.Run) (lastOutput []byte)) error {
	pairs, err := s.db.List(ctx, openRuns.key(task))
	if err != nil || len(pairs) == 0 {
		return err
	}
	var writes []kv.Pair
	for _, pair := range pairs {
		if kindOf(pair.Key) == intended {
			writes = append(writes, kv.Pair{Key: newMovesKey(), Value: pair.Value})
		} else if run, err := kv.Decode[state.Run](pair.Value); err == nil {
			run.Task = task
			last := OutputPart{MaxOutputParts + 1, end(&run)}
			writes = append(append(writes, putRun(runs, run)), last.writes(run)...)
		}
	}
	return s.db.Commit(ctx, append(writes, kv.Delete(openRuns.key(task)))...)
}
