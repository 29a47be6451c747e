package state

import (
	"context"
	"encoding/json"

	"github.com/zclconf/go-cty/cty"
)

// Progress is what a task shows the tasks that it depends on, and those that depend on it.
type Progress struct {
	Task string `json:"task"`
	// Instances has each that may be on the task's device, by its key. Where it
	// certainly is, and is staying, the value is its endpoint.
	Instances map[string]string `json:"instances"`
	Ready     bool              `json:"ready,omitempty"`   // the task has succeeded at some time
	Outputs   string            `json:"outputs,omitempty"` // a digest
}

const progressPrefix = "progress/"

func progressKey(task string) string { return progressPrefix + task + "/progress" }

// SaveProgress stores a task's.
func (s *Store) SaveProgress(ctx context.Context, p *Progress) error {
	return s.db.commit(ctx, []write{{progressKey(p.Task), encode(p)}})
}

// DropProgress removes a task's.
func (s *Store) DropProgress(ctx context.Context, task string) error {
	return s.db.commit(ctx, []write{{key: progressKey(task)}})
}

// AllProgress returns that of each task that has any. A damaged record counts as none.
func (s *Store) AllProgress(ctx context.Context) (map[string]*Progress, error) {
	values, err := s.db.list(ctx, progressPrefix)
	all := make(map[string]*Progress, len(values))
	for _, value := range values {
		if p, err := decode[Progress](value); err == nil {
			all[p.Task] = &p
		}
	}
	return all, err
}

// AwaitProgress is AwaitOverrides for the tasks' progress.
func (s *Store) AwaitProgress(ctx context.Context, index uint64) (uint64, error) {
	return s.await(ctx, progressPrefix, index)
}

// OutputValue is one output of a task's module.
type OutputValue struct {
	Value     json.RawMessage `json:"value,omitempty"`
	Sensitive bool            `json:"sensitive"`
	// Type is what JSON does not say of the value, such as that it is a set. It is cty.NilType if it is not known.
	Type cty.Type `json:"-"`
}
