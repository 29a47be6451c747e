// Package object reads an object's values, from a provider in MessagePack or
// from a state in JSON, and turns the one into the other.
//
// It needs no schema. Terraform and providers turn null into empty and back, so
// it compares only what is not empty.
package object

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// Object is what a value says of a resource.
type Object struct {
	ID, Name string // its attributes of those names, if it has them
	// Facts has "attribute=value" for each string, number and boolean that is not
	// empty, zero or false, at any depth of that attribute. They are sorted.
	Facts []string
}

// Label is what Terraform calls the object by: its ID, or else its name.
func (o Object) Label() string { return cmp.Or(o.ID, o.Name) }

// Digest is equal for objects with equal facts. It is as secret as they are.
func (o Object) Digest() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", o.Facts)))
}

// Within reports whether all that o says is also true of other.
func (o Object) Within(other Object) bool {
	return !slices.ContainsFunc(o.Facts, func(fact string) bool {
		_, found := slices.BinarySearch(other.Facts, fact)
		return !found
	})
}

// FromAttributes reads decoded JSON, whose numbers are json.Number.
func FromAttributes(attributes map[string]any) Object {
	var o Object
	for name, value := range attributes {
		o.add(name, value)
	}
	o.ID, _ = Text(attributes["id"])
	o.Name, _ = Text(attributes["name"])
	o.Facts = sorted.Set(o.Facts)
	return o
}

func (o *Object) add(attribute string, value any) {
	var inner []any
	switch value := value.(type) {
	case []any:
		inner = value
	case map[string]any:
		inner = slices.Collect(maps.Values(value))
	default:
		if text, _ := Text(value); text != "" && text != "0" && text != "false" {
			o.Facts = append(o.Facts, attribute+"="+text)
		}
	}
	for _, item := range inner {
		o.add(attribute, item)
	}
}

// Text spells a string, a number or a boolean.
func Text(value any) (text string, isScalar bool) {
	switch value := value.(type) {
	case string, json.Number, bool, int64, uint64:
		return fmt.Sprint(value), true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	}
	return "", false
}

// Decode reads JSON, and keeps numbers as they are written. It gives nil for what is not JSON.
func Decode(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// Attributes decodes an object of a state. One that is malformed has none.
func Attributes(text json.RawMessage) map[string]any {
	attributes, _ := Decode(text).(map[string]any)
	return attributes
}

// FromJSON reads an object of a state.
func FromJSON(text json.RawMessage) Object { return FromAttributes(Attributes(text)) }

// FromMessagePack reads a provider's value. One that is malformed says nothing.
func FromMessagePack(value []byte) Object {
	decoded, _ := decode(msgpack.NewDecoder(bytes.NewReader(value)))
	attributes, _ := decoded.(map[string]any)
	return FromAttributes(attributes)
}

// ToJSON returns a provider's value as a state has it, or nil if it is null or malformed. A number
// that MessagePack could only hold as a string stays one, which Terraform and providers accept.
func ToJSON(value []byte) json.RawMessage {
	decoded, err := decode(msgpack.NewDecoder(bytes.NewReader(value)))
	if err != nil || decoded == nil {
		return nil
	}
	text, _ := json.Marshal(decoded) // only an infinity fails, as it does in Terraform
	return text
}

// decode reads an unknown value as null. The only binary data is the type that comes before a dynamic value.
func decode(d *msgpack.Decoder) (any, error) {
	code, err := d.PeekCode()
	switch {
	case err != nil:
		return nil, err
	case msgpcode.IsExt(code):
		return nil, d.Skip()
	case msgpcode.IsBin(code):
		return d.DecodeBytes()
	case code == msgpcode.Double:
		number, err := d.DecodeFloat64()
		return json.Number(strconv.FormatFloat(number, 'f', -1, 64)), err
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		return decodeMap(d)
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return decodeList(d)
	}
	return d.DecodeInterfaceLoose()
}

func decodeMap(d *msgpack.Decoder) (map[string]any, error) {
	values := map[string]any{}
	n, err := d.DecodeMapLen()
	for ; n > 0 && err == nil; n-- {
		var key string
		if key, err = d.DecodeString(); err == nil {
			values[key], err = decode(d)
		}
	}
	return values, err
}

func decodeList(d *msgpack.Decoder) (any, error) {
	values := []any{}
	n, err := d.DecodeArrayLen()
	for ; n > 0 && err == nil; n-- {
		var value any
		value, err = decode(d)
		values = append(values, value)
	}
	if len(values) == 2 {
		var kind any
		if text, dynamic := values[0].([]byte); dynamic && json.Unmarshal(text, &kind) == nil {
			return map[string]any{"type": kind, "value": values[1]}, err
		}
	}
	return values, err
}
