package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the records that outlive their tasks: the audit, and the history of the instances.

// SaveAct adds to the audit.
func (s *Store) SaveAct(ctx context.Context, act state.Act) error {
	k := acts
	if act.Outcome == state.Forbidden {
		k = denials
	}
	return s.db.Commit(ctx, kv.Put(k.key(act.ID), act))
}

// Acts returns the audit, newest first.
func (s *Store) Acts(ctx context.Context) ([]state.Act, error) {
	all := []state.Act{}
	for _, k := range []kind{acts, denials} {
		found, err := loadAll[state.Act](ctx, s.db, k)
		if err != nil {
			return nil, err
		}
		all = slices.AppendSeq(all, maps.Values(found))
	}
	slices.SortFunc(all, func(a, b state.Act) int { return cmp.Compare(b.ID, a.ID) })
	return all, nil
}

// movesPerRecord keeps a record within Consul's limit.
const movesPerRecord = 1000

// SaveMoves adds to the history of the instances.
func (s *Store) SaveMoves(ctx context.Context, m state.Moves) error {
	var writes []kv.Pair
	for m.Instances = range slices.Chunk(m.Instances, movesPerRecord) {
		writes = append(writes, kv.Put(newMovesKey(), m))
	}
	return s.db.Commit(ctx, writes...)
}

func newMovesKey() string { return moves.key(uuid.Must(uuid.NewV7()).String()) }

// MoveLog is all the Moves that are kept, not yet decoded.
type MoveLog struct{ records []kv.Pair }

// MoveLog reads the history of the instances.
func (s *Store) MoveLog(ctx context.Context) (MoveLog, error) {
	records, err := s.db.List(ctx, moves.key())
	return MoveLog{records}, err
}

// With returns, oldest first, the Moves that may mention any of the texts, whatever their case. Each has its task's
// newest name. It leaves out a record that is damaged.
func (l MoveLog) With(texts ...string) []state.Moves {
	const mostSought = 20 // past which it is quicker to decode all
	sought := [][]byte{[]byte(`"renamed_from"`)}
	for _, text := range texts {
		spelled, _ := json.Marshal(strings.ToLower(text)) // a string always encodes
		sought = append(sought, spelled[1:len(spelled)-1])
	}
	decoded := wait.Map(l.records, runtime.GOMAXPROCS(0), func(record kv.Pair) (m state.Moves) {
		plain, _ := gzipped.Unpack(record.Value) // a damaged one mentions nothing
		lower := bytes.ToLower(plain)
		if len(texts) > mostSought || slices.ContainsFunc(sought, func(text []byte) bool { return bytes.Contains(lower, text) }) {
			m, _ = kv.Decode[state.Moves](plain)
		}
		return m
	})
	return withNewestNames(slices.DeleteFunc(decoded, func(m state.Moves) bool { return m.Task == "" }))
}

func withNewestNames(history []state.Moves) []state.Moves {
	newest := map[string]string{}
	for i, m := range slices.Backward(history) {
		history[i].Task = cmp.Or(newest[m.Task], m.Task)
		if m.RenamedFrom != "" {
			newest[m.RenamedFrom] = history[i].Task
		}
	}
	return history
}
