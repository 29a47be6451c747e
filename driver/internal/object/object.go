// Package object tells whether two values speak of the same object, where one
// comes from a provider in MessagePack and the other from a state in JSON.
//
// It needs no schema. Terraform and providers turn null into empty and back, so
// it compares only what is not empty.
package object

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Object is what a value says of a resource.
type Object struct {
	ID string // its id attribute, if it has one
	// Facts has "attribute=value" for each string, number and boolean that is not
	// empty, zero or false, at any depth of that attribute. They are sorted.
	Facts []string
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
	slices.Sort(o.Facts)
	o.Facts = slices.Compact(o.Facts)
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

// Attributes decodes an object of a state. One that is malformed has none.
func Attributes(text json.RawMessage) (attributes map[string]any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&attributes)
	return attributes
}

// FromMessagePack reads a provider's value. One that is malformed says nothing.
func FromMessagePack(value []byte) Object {
	decoded, _ := decode(msgpack.NewDecoder(bytes.NewReader(value)))
	attributes, _ := decoded.(map[string]any)
	return FromAttributes(attributes)
}

// decode reads as null what JSON does not have: an unknown value, and the type
// that comes with a dynamic one.
func decode(d *msgpack.Decoder) (any, error) {
	code, err := d.PeekCode()
	switch {
	case err != nil:
		return nil, err
	case msgpcode.IsExt(code), msgpcode.IsBin(code):
		return nil, d.Skip()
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

func decodeList(d *msgpack.Decoder) (values []any, err error) {
	n, err := d.DecodeArrayLen()
	for ; n > 0 && err == nil; n-- {
		var value any
		value, err = decode(d)
		values = append(values, value)
	}
	return values, err
}
