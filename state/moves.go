package state

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/google/uuid"
)

// Moves are what one apply did to a task's instances.
type Moves struct {
	Task        string     `json:"task"`
	Run         string     `json:"run"`
	Time        time.Time  `json:"time"`
	By          string     `json:"by,omitempty"` // who asked for the run
	ApprovedBy  string     `json:"approved_by,omitempty"`
	Instances   []Movement `json:"instances"`
	Interrupted bool       `json:"interrupted,omitempty"` // the run was killed, so these are only what it set out to do
	// RenamedFrom marks a record with no instances, before which the task had that name.
	RenamedFrom string `json:"renamed_from,omitempty"`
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
		writes = append(writes, write{newMovesKey(), encode(m)})
	}
	return s.db.commit(ctx, writes)
}

func newMovesKey() string { return moves.key(uuid.Must(uuid.NewV7()).String()) }

// MoveLog is all the Moves that are kept, not yet decoded.
type MoveLog struct{ records [][]byte }

// MoveLog reads it.
func (s *Store) MoveLog(ctx context.Context) (MoveLog, error) {
	records, err := s.db.list(ctx, moves.prefix)
	return MoveLog{records}, err
}

// With returns, oldest first, those that may mention any of some texts, whatever their case. Each has its task's
// newest name. It leaves out a record that is damaged.
func (l MoveLog) With(texts ...string) []Moves {
	const mostSought = 20 // past which it is quicker to decode all
	sought := [][]byte{[]byte(`"renamed_from"`)}
	for _, text := range texts {
		spelled, _ := json.Marshal(strings.ToLower(text)) // a string always encodes
		sought = append(sought, spelled[1:len(spelled)-1])
	}
	decoded := make([]Moves, len(l.records))
	var decoding errgroup.Group
	decoding.SetLimit(runtime.GOMAXPROCS(0))
	for i, record := range l.records {
		decoding.Go(func() error {
			plain, _ := unzip(record) // a damaged one mentions nothing
			lower := bytes.ToLower(plain)
			if len(texts) > mostSought || slices.ContainsFunc(sought, func(text []byte) bool { return bytes.Contains(lower, text) }) {
				decoded[i], _ = decode[Moves](plain)
			}
			return nil
		})
	}
	_ = decoding.Wait()
	return withNewestNames(slices.DeleteFunc(decoded, func(m Moves) bool { return m.Task == "" }))
}

func withNewestNames(history []Moves) []Moves {
	newest := map[string]string{}
	for i, m := range slices.Backward(history) {
		history[i].Task = cmp.Or(newest[m.Task], m.Task)
		if m.RenamedFrom != "" {
			newest[m.RenamedFrom] = history[i].Task
		}
	}
	return history
}
