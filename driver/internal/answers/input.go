package answers

import (
	"bytes"
	"compress/gzip"
	"encoding/json"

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
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_ = json.NewEncoder(zip).Encode(in) // its types all encode, and a buffer can't fail
	_ = zip.Close()
	return packed.Bytes()
}

func unpack(packed []byte) (in Input, err error) {
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = json.NewDecoder(zip).Decode(&in)
	}
	return in, err
}
