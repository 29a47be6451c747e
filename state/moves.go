package state

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Moves are what one successful apply did to a task's instances.
type Moves struct {
	Task       string     `json:"task"`
	Run        string     `json:"run"`
	Time       time.Time  `json:"time"`
	By         string     `json:"by,omitempty"` // who asked for the run
	ApprovedBy string     `json:"approved_by,omitempty"`
	Instances  []Movement `json:"instances"`
}

// Movement is what happened to one instance. Its fields are short, since there may be thousands.
type Movement struct {
	Key      string   `json:"k"`
	ID       string   `json:"i"`
	Service  string   `json:"s"`
	Node     string   `json:"n"`
	Kind     MoveKind `json:"m"`
	Endpoint string   `json:"e"`
	Was      string   `json:"w,omitempty"` // its endpoint before, if that was another
}

// MoveKind is one thing that can happen to an instance.
type MoveKind string

// The kinds of move.
const (
	Came    MoveKind = "came"
	Found   MoveKind = "found" // it is not known whether an earlier run had it
	Changed MoveKind = "changed"
	Drained MoveKind = "draining"
	Left    MoveKind = "left"
)

// movesPerRecord keeps one within Consul's limit.
const movesPerRecord = 1000

// SaveMoves stores some.
func (s *Store) SaveMoves(ctx context.Context, m Moves) error {
	var writes []write
	for m.Instances = range slices.Chunk(m.Instances, movesPerRecord) {
		writes = append(writes, write{moves.key(uuid.Must(uuid.NewV7()).String()), encode(m)})
	}
	return s.db.commit(ctx, writes)
}

// MovesWith returns, oldest first, those that may mention some text, whatever its case. It leaves out a record that is damaged.
func (s *Store) MovesWith(ctx context.Context, text string) (found []Moves, err error) {
	values, err := s.db.list(ctx, moves.prefix)
	spelled, _ := json.Marshal(strings.ToLower(text)) // a string always encodes
	for _, value := range values {
		if plain, err := unzip(value); err == nil && bytes.Contains(bytes.ToLower(plain), spelled[1:len(spelled)-1]) {
			if m, err := decode[Moves](plain); err == nil {
				found = append(found, m)
			}
		}
	}
	return found, err
}
