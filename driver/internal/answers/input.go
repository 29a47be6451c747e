package answers

import (
	"encoding/json"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Input is Consul's data as the run had it, without which a create in doubt could not be looked for once its instance has left.
// A nil map is a variable that the module
// is not given. The task's own variables are not kept: some never reach the state.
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
