package providerhost

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// rawCodec passes messages through as bytes, so that the relay needs no
// generated types, and drops no field that is newer than it is.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) ([]byte, error) { return message.([]byte), nil }

func (rawCodec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = data
	return nil
}

// field is one field of a protobuf message.
type field struct {
	number  protowire.Number
	raw     []byte // with its tag
	bytes   []byte // the value of a string or a message
	integer uint64 // the value of a number, a boolean or an enum
}

type fields []field

func parseFields(message []byte) (fields, error) {
	var result fields
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil, fmt.Errorf("malformed message: %w", protowire.ParseError(length))
		}
		_, _, tag := protowire.ConsumeTag(message)
		f := field{number: number, raw: message[:length]}
		switch kind {
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(message[tag:])
		case protowire.VarintType:
			f.integer, _ = protowire.ConsumeVarint(message[tag:])
		}
		result, message = append(result, f), message[length:]
	}
	return result, nil
}

// fieldOf returns a message's field, which is zero if absent or malformed.
func fieldOf(message []byte, number protowire.Number) (found field) {
	all, _ := parseFields(message)
	for _, f := range all {
		if f.number == number {
			found = f
		}
	}
	return found
}

// fieldsOf returns each value of a repeated field. A malformed message has none.
func fieldsOf(message []byte, number protowire.Number) fields {
	all, _ := parseFields(message)
	return slices.DeleteFunc(all, func(f field) bool { return f.number != number })
}

func (all fields) encode() []byte {
	size := 0
	for _, f := range all {
		size += len(f.raw)
	}
	message := make([]byte, 0, size)
	for _, f := range all {
		message = append(message, f.raw...)
	}
	return message
}

func appendInteger(message []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), value)
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

// rewrite returns a message in which each inner message of one field has been edited.
func rewrite(message []byte, number protowire.Number, edit func([]byte) []byte) []byte {
	all, _ := parseFields(message)
	for i, f := range all {
		if f.number == number {
			all[i].raw = appendField(nil, number, edit(slices.Clone(f.bytes)))
		}
	}
	return all.encode()
}
