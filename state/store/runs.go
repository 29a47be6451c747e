package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

func putRun(k kind, run state.Run) kv.Pair {
	return kv.Pair{Key: k.key(run.Task, run.ID), Value: encodeToFit(run, halveRun)}
}

// putOutput replaces the stored output, unless the new one is empty.
func putOutput(run state.Run, output []byte) []kv.Pair {
	if len(output) == 0 {
		return nil
	}
	return kv.Split(logs.key(run.Task, run.ID), output, kv.Encode)
}

// SaveRun stores a run with its output and the memory that results from it, and drops the task's oldest runs.
// The rest is as for SaveMemory.
func (s *Store) SaveRun(ctx context.Context, run state.Run, output []byte, memory state.Memory, with ...kv.Pair) error {
	kept, err := s.db.Keys(ctx, runs.key(run.Task))
	if err != nil {
		return err
	}
	// The output goes last: where a commit takes several transactions, a crash
	// then leaves no output without a run through which to prune it.
	writes := []kv.Pair{putRun(runs, run), kv.Delete(openRuns.key(run.Task, run.ID))}
	kept = slices.DeleteFunc(kept, func(key string) bool { return key == writes[0].Key })
	for _, key := range kept[:max(len(kept)+1-s.history, 0)] {
		writes = append(writes, kv.Delete(logs.key(run.Task, runs.nameIn(key, run.Task))), kv.Delete(key))
	}
	return s.db.Commit(ctx, slices.Concat(with, []kv.Pair{putMemory(run.Task, memory)}, writes, putOutput(run, output))...)
}

// Runs returns up to limit of a task's runs, newest first.
func (s *Store) Runs(ctx context.Context, task string, limit int) ([]state.Run, error) {
	pairs, err := s.db.List(ctx, runs.key(task))
	if err != nil {
		return nil, err
	}
	all := []state.Run{}
	for _, pair := range slices.Backward(pairs[max(len(pairs)-limit, 0):]) {
		run, err := decodeRun(task, runs.nameIn(pair.Key, task), pair.Value)
		if err != nil {
			return nil, err
		}
		all = append(all, run)
	}
	return all, nil
}

// Run returns one run.
func (s *Store) Run(ctx context.Context, task, id string) (state.Run, error) {
	if uuid.Validate(id) != nil {
		return state.Run{}, ErrNotFound
	}
	value, err := s.db.Get(ctx, runs.key(task, id))
	if err != nil {
		return state.Run{}, err
	}
	return decodeRun(task, id, value)
}

// decodeRun replaces a damaged record with a run that reports the damage.
func decodeRun(task, id string, value []byte) (state.Run, error) {
	switch run, err := kv.Decode[state.Run](value); {
	case value == nil:
		return run, ErrNotFound
	case errors.Is(err, ErrDamaged):
		lost := failure.New(failure.HostError, "reading %s: %v", runs.key(task, id), err).Advise("Nothing: only this entry of the history is lost.")
		return state.Run{ID: id, Task: task, Trigger: state.Trigger{Kind: state.TriggerRecovered}, Result: state.Interrupted, Error: lost, Attempts: []state.Attempt{}}, nil
	case err != nil:
		return run, fmt.Errorf("reading %s: %w", runs.key(task, id), err)
	default:
		return run, nil
	}
}

// IsOlderThanKept reports whether a run's ID is from before all those in a task's history, which is full.
func (s *Store) IsOlderThanKept(ctx context.Context, task, id string) (bool, error) {
	kept, err := s.db.Keys(ctx, runs.key(task))
	return uuid.Validate(id) == nil && len(kept) >= max(s.history, 1) && runs.key(task, id) < kept[0], err
}

// Output returns what is stored of what Terraform printed during a run, which need not have ended.
func (s *Store) Output(ctx context.Context, task, id string) (output []byte, err error) {
	if _, err := s.OpenRun(ctx, task, id); err != nil {
		if _, err := s.Run(ctx, task, id); err != nil {
			return nil, err
		}
	}
	parts, err := s.db.List(ctx, logs.key(task, id))
	for _, part := range parts {
		text, err := kv.Decode[[]byte](part.Value)
		if err != nil {
			return nil, fmt.Errorf("reading the output of run %s: %w", id, err)
		}
		output = append(output, text...)
	}
	return output, err
}
