// Package answers keeps what providers answer during an apply, before Terraform
// sees it, so that a run that dies loses nothing.
//
// A [Log] binds each change to its address, notes each create before it is sent,
// and writes each answer. The next run loads them, and writes them into the state.
//
// Answers are as secret as the state. They are kept beside it if that is in Consul or in
// a file, and else in Consul under a key that only the backend has.
package answers

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	unboundVersion = 1 // which has the provider's message, and neither an address nor a schema's version
	sealedVersion  = 2 // of a batch that holds another, encrypted
	formatVersion  = 3
)

// batch is the stored format: one line of a file, or of what the values in Consul add up to.
type batch struct {
	Version int               `json:"version"`
	Input   []byte            `json:"input,omitempty"` // like Moves, only in the first
	Moves   map[string]string `json:"moves,omitempty"`
	Records []record          `json:"records,omitempty"`
	Key     []byte            `json:"key,omitempty"`
	Sealed  []byte            `json:"sealed,omitempty"`
}

// record is a call, a call with its answer, or just word that Terraform has finished with one.
type record struct {
	Number int `json:"n"`
	recovery.Call
	// These are only in unboundVersion. The parts of its input are numbered from -1 down, and written in that order.
	Message []byte `json:"message,omitempty"`
	Input   []byte `json:"input,omitempty"`
}

// decode takes a batch that is cut short for one that was never written.
func decode(text []byte) (b batch, err error) {
	switch {
	case json.Unmarshal(text, &b) != nil:
		return batch{}, nil //nolint:nilerr // as above
	case b.Version == unboundVersion:
		for _, r := range b.Records {
			b.Input = append(b.Input, r.Input...)
		}
		b.Records = slices.DeleteFunc(b.Records, func(r record) bool { return r.Action != state.Create })
		for i, r := range b.Records {
			if !r.Answered.IsZero() {
				b.Records[i].Call = withAnswer(r.Call, providerhost.ParseAnswer(providerhost.Create, r.Message))
			}
		}
	case b.Version != formatVersion:
		return b, fmt.Errorf("the kept answers have format %d, and this release of Lockstep reads format %d", b.Version, formatVersion)
	}
	return b, nil
}

// merge returns what is last known of each call, in their order.
func merge(records []record) (calls []recovery.Call) {
	latest, finished := map[int]recovery.Call{}, map[int]bool{}
	for _, r := range records {
		if r.Finished {
			finished[r.Number] = true
		} else if latest[r.Number].Answered.IsZero() {
			latest[r.Number] = r.Call
		}
	}
	for _, number := range slices.Sorted(maps.Keys(latest)) {
		call := latest[number]
		call.Finished = finished[number]
		calls = append(calls, call)
	}
	return calls
}

// Input is Consul's data as the run had it, without which a create in doubt could not be looked for once its instance has left.
// A nil map is a variable that the module is not given. The task's own variables are not kept: some never reach the state.
type Input struct {
	Services   map[string]snapshot.Instance  `json:"services"`
	Catalog    map[string][]string           `json:"catalog"`
	KV         map[string]string             `json:"kv"`
	Nodes      map[string]snapshot.Node      `json:"nodes,omitzero"`
	Intentions map[string]snapshot.Intention `json:"intentions,omitzero"`
}

func (in Input) pack() []byte {
	plain, _ := json.Marshal(in) // its types all encode
	return gzipped.Pack(plain)
}

// unpack returns nil for an input that is missing or cut short.
func unpack(packed []byte) *snapshot.Snapshot {
	var in Input
	if plain, err := gzipped.Unpack(packed); err != nil || json.Unmarshal(plain, &in) != nil {
		return nil
	}
	return new(snapshot.Snapshot(in)) // which fails to compile when a variable is added
}
