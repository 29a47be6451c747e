package answers

import (
	"encoding/json"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// inputPart is the most of an input in one record.
const inputPart = 128 << 10

// Input is Consul's data as the run had it. A nil map is a variable that the module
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

func unpack(packed []byte) (in Input, err error) {
	plain, err := gzipped.Unpack(packed)
	if err == nil {
		err = json.Unmarshal(plain, &in)
	}
	return in, err
}
