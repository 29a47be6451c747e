// Package statefile parses Terraform's state, as far as Lockstep needs to understand it.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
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
		block := r.Type + "." + r.Name
		for _, instance := range r.Instances {
			address := placeOf(strings.TrimPrefix(r.Module+"."+block, ".")+indexOf(instance.Key), instance.Deposed)
			s.Objects[address] = Object{Block: block, Tainted: instance.Status == "tainted" && instance.Deposed == "", Attributes: instance.Attributes}
		}
	}
	slices.Sort(s.Types)
	s.Types = slices.Compact(s.Types)
	return s, nil
}

// indexOf spells an instance's key as Terraform does in an address.
func indexOf(key any) string {
	switch key := key.(type) {
	case string:
		return "[" + quote(key) + "]"
	case float64:
		return fmt.Sprintf("[%d]", int(key))
	}
	return ""
}

var escapeKey = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "${", "$${", "%{", "%%{")

// quote has Terraform's own escapes for a key, which are neither Go's nor hcltext's.
func quote(key string) string {
	var out strings.Builder
	for _, r := range escapeKey.Replace(key) {
		switch {
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r > 0xffff:
			fmt.Fprintf(&out, `\U%08x`, r)
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return `"` + out.String() + `"`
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

// SameOutputs takes no outputs for none.
func (s State) SameOutputs(other State) bool {
	return len(s.Outputs) <= len("null") && len(other.Outputs) <= len("null") || SameJSON(s.Outputs, other.Outputs)
}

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
