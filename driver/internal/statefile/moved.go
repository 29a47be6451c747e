package statefile

import (
	"encoding/json"
	"slices"
)

// A state that has moved to another backend keeps its objects, and gains one of a type that Terraform's built-in
// provider lacks. So no engine plans with it, whoever runs that, and `state rm` undoes it. It is a stored format.
const (
	movedType = "lockstep_state_was_moved"
	// MovedAddress is the address of that object, the mark.
	MovedAddress = movedType + ".mark"
)

// Move says where a state has gone.
type Move struct {
	To    string `json:"id"`    // for a person
	Place string `json:"place"` // a digest
}

// Move returns the state's mark, if it has one.
func (s State) Move() (move Move, isMarked bool) {
	mark, isMarked := s.Objects[MovedAddress]
	_ = json.Unmarshal(mark.Attributes, &move) // it is a mark whatever it says
	return move, isMarked
}

// WithMove returns the state under another serial, with a mark or, for nil, without.
func (s State) WithMove(move *Move, serial uint64) (State, error) {
	var file map[string]json.RawMessage
	var resources []json.RawMessage
	if err := json.Unmarshal(s.Raw, &file); err != nil {
		return State{}, err
	}
	if err := json.Unmarshal(file["resources"], &resources); err != nil && file["resources"] != nil {
		return State{}, err
	}
	resources = slices.DeleteFunc(resources, func(resource json.RawMessage) bool {
		var r struct{ Type string }
		return json.Unmarshal(resource, &r) == nil && r.Type == movedType
	})
	if move != nil {
		mark, _ := json.Marshal(map[string]any{ // these all encode
			"mode": "managed", "type": movedType, "name": "mark", "provider": `provider["terraform.io/builtin/terraform"]`,
			"instances": []any{map[string]any{"schema_version": 0, "attributes": move}},
		})
		resources = append(resources, mark)
	}
	file["resources"], _ = json.Marshal(append([]json.RawMessage{}, resources...))
	file["serial"], _ = json.Marshal(serial)
	return fromFields(file)
}
