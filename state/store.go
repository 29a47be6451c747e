// Package state is what Lockstep remembers: changes made through the API, each
// task's runs and holds, and the journal of the run in progress. A single daemon
// keeps most of it in a bbolt file, and a cluster keeps all of it in Consul.
package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// ErrNotFound means that there is no such run.
var ErrNotFound = errors.New("not found")

// logChunk keeps a value, in Base64, well within Consul's limit of 512 KiB.
const logChunk = 256 << 10

// keyValues is what a Store needs of a database.
type keyValues interface {
	get(ctx context.Context, key string) ([]byte, error) // nil if absent
	keys(ctx context.Context, prefix string) ([]string, error)
	list(ctx context.Context, prefix string) ([][]byte, error)
	commit(ctx context.Context, writes []write) error // in order
	close() error
}

// write sets a key or, with no value, deletes every key that starts with it.
type write struct {
	key   string
	value []byte
}

// Store holds tasks' overrides, memories and runs. It is safe for concurrent use.
type Store struct {
	db      keyValues
	history int
	sealer  *sealer // nil but for a member of a cluster
}

const overridesPrefix = "overrides/"

// Task names and run IDs hold no slash, and each key ends in one or in a fixed
// word, so no key is the start of another's.
func overrideKey(task string) string { return overridesPrefix + task + "/override" }
func taskKey(task string) string     { return "tasks/" + task + "/" }
func memoryKey(task string) string   { return taskKey(task) + "memory" }
func markKey(task string) string     { return taskKey(task) + "mark" }
func runKey(task, id string) string  { return taskKey(task) + "runs/" + id }
func logKey(task, id string) string  { return taskKey(task) + "logs/" + id + "/" }

// Close releases the database.
func (s *Store) Close() error { return s.db.close() }

// InstanceID returns an ID that stays the same for the life of the store.
func (s *Store) InstanceID(ctx context.Context) (string, error) {
	id, err := load[string](ctx, s.db, "instance")
	if !errors.Is(err, ErrNotFound) {
		return id, err
	}
	id = "lockstep-" + uuid.NewString()
	return id, s.db.commit(ctx, []write{{"instance", encode(id)}})
}

// Overrides returns what the API has done to tasks, by name.
func (s *Store) Overrides(ctx context.Context) (map[string]Override, error) {
	values, err := s.db.list(ctx, overridesPrefix)
	if err != nil {
		return nil, err
	}
	overrides := make(map[string]Override, len(values))
	for _, value := range values {
		stored, err := decode[storedOverride](value)
		if errors.Is(err, ErrDamaged) {
			return s.overridesOneByOne(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("reading a stored task: %w", err)
		}
		if overrides[stored.Name], err = s.open(ctx, stored); err != nil {
			return nil, err
		}
	}
	return overrides, nil
}

// overridesOneByOne goes by the keys, since only its key says whose a damaged record is.
func (s *Store) overridesOneByOne(ctx context.Context) (map[string]Override, error) {
	keys, err := s.db.keys(ctx, overridesPrefix)
	if err != nil {
		return nil, err
	}
	overrides := map[string]Override{}
	for _, key := range keys {
		task, _, _ := strings.Cut(strings.TrimPrefix(key, overridesPrefix), "/")
		o, err := s.Override(ctx, task)
		if err != nil {
			return nil, err
		}
		if o.Name != "" {
			overrides[task] = o
		}
	}
	return overrides, nil
}

// Override returns what the API has done to one task, which is empty if nothing.
func (s *Store) Override(ctx context.Context, task string) (Override, error) {
	stored, err := loadOrZero[storedOverride](ctx, s.db, overrideKey(task))
	if errors.Is(err, ErrDamaged) {
		return Override{Name: task, Damage: err.Error()}, nil
	}
	if err != nil {
		return Override{}, err
	}
	return s.open(ctx, stored)
}

// SaveOverride stores an override.
func (s *Store) SaveOverride(ctx context.Context, o Override) error {
	stored, err := s.toStore(ctx, o)
	if err != nil {
		return err
	}
	return s.db.commit(ctx, []write{{overrideKey(o.Name), stored.encode()}})
}

// DropOverride returns a task to what the files say.
func (s *Store) DropOverride(ctx context.Context, task string) error {
	return s.db.commit(ctx, []write{{key: overrideKey(task)}})
}

// Memory returns a task's memory, which is empty at first.
func (s *Store) Memory(ctx context.Context, task string) (Memory, error) {
	memory, err := loadOrZero[Memory](ctx, s.db, memoryKey(task))
	if err == nil && len(memory.Applied.Sources) > 0 {
		memory.Applied.Whole, err = s.loadApplied(ctx, task, memory.Applied.Digest)
	}
	return memory, err
}

// Mark returns what a cluster's members last saw of a task's state, wherever
// their backends keep it. It is nil at first.
func (s *Store) Mark(ctx context.Context, task string) (*Mark, error) {
	mark, err := loadOrZero[*Mark](ctx, s.db, markKey(task))
	if errors.Is(err, ErrDamaged) {
		return nil, nil // the ledger has one too, and the next run writes this again
	}
	return mark, err
}

// SaveMark stores that.
func (s *Store) SaveMark(ctx context.Context, task string, mark Mark) error {
	return s.db.commit(ctx, []write{{markKey(task), encode(mark)}})
}

// SaveMemory stores a task's memory.
func (s *Store) SaveMemory(ctx context.Context, task string, memory Memory) error {
	return s.db.commit(ctx, []write{{memoryKey(task), encodeToFit(memory)}})
}

// SaveRun stores a run with its output and the memory that results from it,
// and drops the task's oldest runs.
func (s *Store) SaveRun(ctx context.Context, run Run, output []byte, memory Memory) error {
	kept, err := s.db.keys(ctx, runKey(run.Task, ""))
	if err != nil {
		return err
	}
	// The output goes last: where a commit takes several transactions, a crash
	// then leaves no output without a run through which to prune it.
	writes := []write{{runKey(run.Task, run.ID), encodeToFit(run)}, {memoryKey(run.Task), encodeToFit(memory)}, {key: openKey(run.Task, run.ID)}}
	kept = slices.DeleteFunc(kept, func(key string) bool { return key == writes[0].key })
	for _, key := range kept[:max(len(kept)+1-s.history, 0)] {
		writes = append(writes, write{key: logKey(run.Task, strings.TrimPrefix(key, runKey(run.Task, "")))}, write{key: key})
	}
	return s.db.commit(ctx, append(writes, outputWrites(run, output)...))
}

func outputWrites(run Run, output []byte) (writes []write) {
	for chunk := range slices.Chunk(output, logChunk) {
		writes = append(writes, write{fmt.Sprintf("%s%02d", logKey(run.Task, run.ID), len(writes)), encode(chunk)})
	}
	return writes
}

// Runs returns up to limit of a task's runs, newest first.
func (s *Store) Runs(ctx context.Context, task string, limit int) ([]Run, error) {
	values, err := s.db.list(ctx, runKey(task, ""))
	if err != nil {
		return nil, err
	}
	runs := []Run{}
	for _, value := range slices.Backward(values[max(len(values)-limit, 0):]) {
		run, err := decode[Run](value)
		switch {
		case errors.Is(err, ErrDamaged):
			return s.runsOneByOne(ctx, task, limit)
		case err != nil:
			return nil, fmt.Errorf("reading a run of task %s: %w", task, err)
		default:
			runs = append(runs, run)
		}
	}
	return runs, nil
}

// runsOneByOne has a run that says so in the place of each that is damaged.
func (s *Store) runsOneByOne(ctx context.Context, task string, limit int) (runs []Run, err error) {
	keys, err := s.db.keys(ctx, runKey(task, ""))
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Backward(keys[max(len(keys)-limit, 0):]) {
		switch run, err := s.Run(ctx, task, strings.TrimPrefix(key, runKey(task, ""))); {
		case errors.Is(err, ErrNotFound):
		case err != nil:
			return nil, err
		default:
			runs = append(runs, run)
		}
	}
	return runs, nil
}

// Run returns one run.
func (s *Store) Run(ctx context.Context, task, id string) (Run, error) {
	if uuid.Validate(id) != nil {
		return Run{}, ErrNotFound
	}
	run, err := load[Run](ctx, s.db, runKey(task, id))
	if errors.Is(err, ErrDamaged) {
		lost := failure.New(failure.HostError, "%v", err).Advise("Nothing: only this entry of the history is lost.")
		return Run{ID: id, Task: task, Trigger: Trigger{Kind: TriggerRecovered}, Result: Interrupted, Error: lost, Attempts: []Attempt{}}, nil
	}
	return run, err
}

// Output returns what Terraform printed during a run.
func (s *Store) Output(ctx context.Context, task, id string) ([]byte, error) {
	if _, err := s.Run(ctx, task, id); err != nil {
		return nil, err
	}
	values, err := s.db.list(ctx, logKey(task, id))
	if err != nil {
		return nil, err
	}
	var output []byte
	for _, value := range values {
		chunk, err := decode[[]byte](value)
		if err != nil {
			return nil, fmt.Errorf("reading the output of run %s: %w", id, err)
		}
		output = append(output, chunk...)
	}
	return output, nil
}

// Forget drops a task's memory and runs.
func (s *Store) Forget(ctx context.Context, task string) error {
	return s.db.commit(ctx, []write{{key: taskKey(task)}, {key: absenceKey(task)}, {key: progressKey(task)}})
}

// CarryOver copies a single daemon's records into a cluster's store, once. A
// task that the cluster already knows is left as the cluster has it.
func (s *Store) CarryOver(ctx context.Context, cluster *Store) error {
	if _, err := load[bool](ctx, s.db, "carried-over"); !errors.Is(err, ErrNotFound) {
		return err
	}
	for _, prefix := range []string{overridesPrefix, "tasks/"} {
		ours, err := s.db.keys(ctx, prefix)
		if err != nil {
			return err
		}
		for _, key := range ours {
			theirs, err := cluster.db.get(ctx, key)
			if err != nil {
				return err
			}
			if theirs != nil {
				continue
			}
			value, err := s.db.get(ctx, key)
			if err != nil {
				return err
			}
			if value, err = cluster.sealRecord(ctx, key, value); err != nil {
				return err
			}
			if err := cluster.db.commit(ctx, []write{{key, value}}); err != nil {
				return err
			}
		}
	}
	return s.db.commit(ctx, []write{{"carried-over", encode(true)}})
}

func load[T any](ctx context.Context, db keyValues, key string) (value T, err error) {
	stored, err := db.get(ctx, key)
	if err != nil {
		return value, err
	}
	if stored == nil {
		return value, ErrNotFound
	}
	if value, err = decode[T](stored); err != nil {
		return value, fmt.Errorf("reading %s: %w", key, err)
	}
	return value, nil
}

func loadOrZero[T any](ctx context.Context, db keyValues, key string) (T, error) {
	value, err := load[T](ctx, db, key)
	if errors.Is(err, ErrNotFound) {
		err = nil
	}
	return value, err
}
