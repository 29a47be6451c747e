package state

import (
	"context"
	"strings"
	"time"
)

// Absence is a task that has left the configuration files. Its records are kept
// for a time, in case that was a slip.
type Absence struct {
	Task  string    `json:"task"`
	Since time.Time `json:"since"`
}

func absenceKey(task string) string { return "absent/" + task + "/since" }

// SaveAbsence notes that a task has left.
func (s *Store) SaveAbsence(ctx context.Context, a Absence) error {
	return s.db.commit(ctx, []write{{absenceKey(a.Task), encode(a)}})
}

// DropAbsence undoes SaveAbsence.
func (s *Store) DropAbsence(ctx context.Context, task string) error {
	return s.db.commit(ctx, []write{{key: absenceKey(task)}})
}

// Absences lists the tasks that have left.
func (s *Store) Absences(ctx context.Context) (absences []Absence, err error) {
	values, err := s.db.list(ctx, "absent/")
	for _, value := range values {
		a, err := decode[Absence](value)
		if err != nil {
			return nil, err
		}
		absences = append(absences, a)
	}
	return absences, err
}

// Remembered names the tasks that have a memory.
func (s *Store) Remembered(ctx context.Context) (tasks []string, err error) {
	keys, err := s.db.keys(ctx, "tasks/")
	for _, key := range keys {
		if task, _, _ := strings.Cut(strings.TrimPrefix(key, "tasks/"), "/"); key == memoryKey(task) {
			tasks = append(tasks, task)
		}
	}
	return tasks, err
}
