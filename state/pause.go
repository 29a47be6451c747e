package state

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"
)

// Pause stops the tasks that have some labels, or all, until it ends.
type Pause struct {
	Labels map[string]string `json:"labels,omitempty"`
	Reason string            `json:"reason"`
	By     string            `json:"by"`
	Since  time.Time         `json:"since"`
	Until  time.Time         `json:"until,omitzero"`
}

// Over reports whether a pause has expired.
func (p Pause) Over(now time.Time) bool { return !p.Until.IsZero() && !now.Before(p.Until) }

const pausesPrefix = "pauses/"

// pauseKey gives each choice of labels one pause.
func pauseKey(labels map[string]string) string {
	return fmt.Sprintf("%s%x/pause", pausesPrefix, sha256.Sum256(fmt.Appendf(nil, "%q", labels)))
}

// SavePause stores a pause, in place of any with the same labels.
func (s *Store) SavePause(ctx context.Context, p Pause) error {
	return s.db.commit(ctx, []write{{pauseKey(p.Labels), encode(p)}})
}

// DropPause ends the pause that has just these labels.
func (s *Store) DropPause(ctx context.Context, labels map[string]string) error {
	return s.db.commit(ctx, []write{{key: pauseKey(labels)}})
}

// Pauses lists them, expired ones too. One that can't be read pauses every task.
func (s *Store) Pauses(ctx context.Context) (pauses []Pause, err error) {
	values, err := s.db.list(ctx, pausesPrefix)
	for _, value := range values {
		p, err := decode[Pause](value)
		if err != nil {
			p = Pause{By: "somebody", Reason: "a record under " + pausesPrefix + " can't be read: " + err.Error()}
		}
		pauses = append(pauses, p)
	}
	return pauses, err
}

// DropPauses ends every pause.
func (s *Store) DropPauses(ctx context.Context) error {
	return s.db.commit(ctx, []write{{key: pausesPrefix}})
}

// AwaitPauses is AwaitOverrides for the pauses.
func (s *Store) AwaitPauses(ctx context.Context, index uint64) (uint64, error) {
	return s.await(ctx, pausesPrefix, index)
}
