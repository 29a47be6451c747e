package state

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const (
	// formatVersion is in every record. A release that changes what a stored
	// field means raises it, and migrates older records in decode.
	formatVersion = 1
	// sealedFormatVersion is that of an override whose definition is sealed, which earlier releases must refuse.
	sealedFormatVersion = 2
	compressAbove       = 4 << 10
)

// record is the stored form of a value: JSON, gzipped when it is large.
type record[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func encode[T any](value T) []byte { return encodeAs(formatVersion, value) }

func encodeAs[T any](version int, value T) []byte {
	plain, err := json.Marshal(record[T]{version, value})
	if err != nil {
		panic(err) // this package's types all encode
	}
	if len(plain) <= compressAbove {
		return plain
	}
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = zip.Write(plain) // a buffer can't fail
	_ = zip.Close()
	return packed.Bytes()
}

// ErrDamaged is matched by the error for a record that no release could read.
var ErrDamaged = errors.New("the record is damaged")

func damaged(err error) error { return fmt.Errorf("%w: %w", ErrDamaged, err) }

func unzip(stored []byte) ([]byte, error) {
	if zip, err := gzip.NewReader(bytes.NewReader(stored)); err == nil {
		return io.ReadAll(zip)
	}
	return stored, nil
}

func decode[T any](stored []byte) (value T, err error) {
	if stored, err = unzip(stored); err != nil {
		return value, damaged(err)
	}
	var r record[json.RawMessage]
	if err := json.Unmarshal(stored, &r); err != nil {
		return value, damaged(err)
	}
	if r.Version == 0 {
		return value, damaged(errors.New("it has no format"))
	}
	newest := formatVersion
	if _, isOverride := any(value).(storedOverride); isOverride {
		newest = sealedFormatVersion
	}
	if r.Version < 0 || r.Version > newest {
		return value, fmt.Errorf("the record has format %d, and this release of Lockstep reads format %d", r.Version, newest)
	}
	if err := json.Unmarshal(r.Value, &value); err != nil {
		return value, damaged(err)
	}
	return value, nil
}
