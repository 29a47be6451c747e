package statefile

import (
	"encoding/json"
	"errors"
)

// ErrNoKey means that there is no state that holds a key.
var ErrNoKey = errors.New("it is not there")

// keyOutputs are those of a state that holds a key.
type keyOutputs struct {
	Key struct {
		Value     []byte `json:"value"`
		Type      string `json:"type"`
		Sensitive bool   `json:"sensitive"`
	} `json:"key"`
}

// WithKey returns a state that holds only a key, which is then as hard to read as any state.
func WithKey(key []byte) []byte {
	var outputs keyOutputs
	outputs.Key.Value, outputs.Key.Type, outputs.Key.Sensitive = key, "string", true
	text, _ := json.Marshal(outputs) // bytes always encode
	return Empty(string(text))
}

// Key undoes WithKey.
func (s State) Key() ([]byte, error) {
	var outputs keyOutputs
	if json.Unmarshal(s.Outputs, &outputs) != nil || outputs.Key.Value == nil {
		return nil, ErrNoKey
	}
	return outputs.Key.Value, nil
}
