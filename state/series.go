package state

import (
	"context"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Retention is how long the audit record and the instances' history are kept.
const Retention = 90 * 24 * time.Hour

// series is records that outlive their tasks, each under a key that begins with a version 7 UUID.
type series struct {
	prefix string
	most   int
}

var (
	acts    = series{"audit/acts/", 10_000}
	denials = series{"audit/denials/", 1_000} // apart, so that a flood of them pushes out no act
	moves   = series{"moves/", 10_000}
)

func (s series) key(id string) string { return s.prefix + id + "/record" }

// Prune drops what is past Retention, or past the most records of its kind.
func (s *Store) Prune(ctx context.Context, now time.Time) error {
	var writes []write
	for _, kind := range []series{acts, denials, moves} {
		keys, err := s.db.keys(ctx, kind.prefix)
		if err != nil {
			return err
		}
		for i, key := range keys {
			text, _, _ := strings.Cut(strings.TrimPrefix(key, kind.prefix), "/")
			id, _ := uuid.Parse(text) // any other key counts as old
			if len(keys)-i > kind.most || now.Sub(time.Unix(id.Time().UnixTime())) > Retention {
				writes = append(writes, write{key: key})
			}
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return s.db.commit(ctx, writes)
}
