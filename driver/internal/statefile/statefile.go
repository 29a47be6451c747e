// Package statefile parses Terraform's state, as far as Lockstep needs to understand it.
package statefile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// State is a Terraform state. The zero value is a state that does not exist.
type State struct {
	Raw     []byte // its JSON
	Lineage string
	Serial  uint64
	Objects map[string]Object // managed ones, by address
	Types   []string          // of all its resources and data sources, sorted
	Outputs json.RawMessage
	// Encrypted means that Raw is OpenTofu's envelope, which shows only Lineage and Serial.
	Encrypted bool
	// Envelope is the encrypted form of a state that has been decrypted, or is to be kept encrypted.
	Envelope []byte
}

// Object is one instance of a resource.
type Object struct {
	Block      string // "type.name"
	Tainted    bool
	Attributes json.RawMessage
}

// Type returns the type of the object's resource.
func (o Object) Type() string {
	resourceType, _, _ := strings.Cut(o.Block, ".")
	return resourceType
}

// ID returns the object's id attribute, or "" if it has none.
func (o Object) ID() string {
	var attributes struct {
		ID any `json:"id"`
	}
	if json.Unmarshal(o.Attributes, &attributes) != nil || attributes.ID == nil {
		return ""
	}
	return fmt.Sprint(attributes.ID)
}

// Exists tells a state, even one with no objects, from none.
func (s State) Exists() bool { return len(s.Raw) > 0 }

// ForDisk is the only form in which a state may be written to a file.
func (s State) ForDisk() []byte {
	if s.Envelope != nil {
		return s.Envelope
	}
	return s.Raw
}

// Deposed returns the keys in Objects of the deposed objects, by their addresses.
func (s State) Deposed() map[string][]string {
	places := map[string][]string{}
	for place := range s.Objects {
		if address, key := CutDeposed(place); key != "" {
			places[address] = append(places[address], place)
		}
	}
	return places
}

// ConfiguredInModule reports whether the provider of a type of resource has its block in a module, and not in the root.
func (s State) ConfiguredInModule(resourceType string) bool {
	type resource struct{ Type, Provider string }
	var file struct{ Resources []resource }
	_ = json.Unmarshal(s.Raw, &file) // it has been read before
	return slices.ContainsFunc(file.Resources, func(r resource) bool { return r.Type == resourceType && strings.HasPrefix(r.Provider, "module.") })
}

// Empty returns the JSON of a new state with no objects. outputs is a JSON object.
func Empty(outputs string) []byte {
	return fmt.Appendf(nil, `{"version":4,"terraform_version":"0.13.0","serial":0,"lineage":%q,"outputs":%s,"resources":[]}`, uuid.NewString(), outputs)
}

// WithSerial returns the state's JSON with another serial.
func (s State) WithSerial(serial uint64) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(s.Raw, &fields); err != nil {
		return nil, err
	}
	fields["serial"] = strconv.AppendUint(nil, serial, 10)
	return json.Marshal(fields)
}

// Parse reads a state, which may be gzipped. Blank input is no state.
func Parse(stored []byte) (State, error) {
	raw, err := gzipped.Unpack(stored)
	if err != nil || len(bytes.TrimSpace(raw)) == 0 {
		return State{}, err
	}
	var file struct {
		Lineage    string
		Serial     uint64
		Outputs    json.RawMessage
		Encryption string `json:"encryption_version"`
		Resources  []struct {
			Module, Mode, Type, Name string
			Instances                []struct {
				Key             any `json:"index_key"`
				Status, Deposed string
				Attributes      json.RawMessage
			}
		}
	}
	if err := json.Unmarshal(raw, &file); err != nil {
		return State{}, err
	}
	s := State{Raw: raw, Lineage: file.Lineage, Serial: file.Serial, Outputs: file.Outputs, Encrypted: file.Encryption != "", Objects: map[string]Object{}}
	for _, r := range file.Resources {
		s.Types = append(s.Types, r.Type)
		if r.Mode != "managed" {
			continue
		}
		block, resource := r.Type+"."+r.Name, Address{Module: r.Module, Type: r.Type, Name: r.Name}.resource()
		for _, instance := range r.Instances {
			address := PlaceOf(resource+indexOf(instance.Key), instance.Deposed)
			s.Objects[address] = Object{Block: block, Tainted: instance.Status == "tainted" && instance.Deposed == "", Attributes: instance.Attributes}
		}
	}
	s.Types = sorted.Set(s.Types)
	return s, nil
}

// fromFields returns the state whose file has been decoded and edited.
func fromFields(file any) (State, error) {
	raw, err := json.Marshal(file)
	if err != nil {
		return State{}, err
	}
	return Parse(raw)
}

// SameJSON ignores layout. Absent is the same only as absent.
func SameJSON(a, b json.RawMessage) bool {
	if bytes.Equal(a, b) {
		return true
	}
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// SameObjects reports whether two states record the same infrastructure.
func (s State) SameObjects(other State) bool {
	for address, o := range s.Objects {
		if !SameJSON(o.Attributes, other.Objects[address].Attributes) {
			return false
		}
	}
	return len(s.Objects) == len(other.Objects)
}

// SameOutputs reports whether two states have equal outputs. Absent, null and empty ones count as equal.
func (s State) SameOutputs(other State) bool {
	return len(s.Outputs) <= len("null") && len(other.Outputs) <= len("null") || SameJSON(s.Outputs, other.Outputs)
}
